"""This process as one of the ranks that mpirun has started."""

import os
import sys
from types import TracebackType

from . import _core

_known: tuple[int, int] | None = None


def rank() -> int:
    """0 without a launcher. The first call starts MPI, so all ranks must make one."""
    return _rank_and_size()[0]


def world_size() -> int:
    return _rank_and_size()[1]


def _rank_and_size() -> tuple[int, int]:
    global _known
    _known = _known or _core.rank_and_size()
    return _known


def note_place(own_rank: int, ranks: int) -> None:
    """For a job that a program runs, which Python must not start again."""
    global _known
    if ranks > 1:
        _known = own_rank, ranks


def end_job_on_uncaught_exceptions() -> None:
    """Otherwise the rank would wait for the others in MPI_Finalize, and they for it."""
    report = sys.excepthook

    def end(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            report(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(1)  # The launcher then ends the other ranks.

    if _core.is_launched() and not sys.flags.interactive and not hasattr(sys, "ps1"):
        sys.excepthook = end
