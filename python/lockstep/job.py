"""This process as one of the ranks that mpirun has started."""

import os
import sys
from types import TracebackType

from . import _core

_known: tuple[int, int] | None = None


def rank() -> int:
    """This process's rank, or 0 alone. The first call starts MPI, so all ranks must call it."""
    return _rank_and_size()[0]


def world_size() -> int:
    return _rank_and_size()[1]


def _rank_and_size() -> tuple[int, int]:
    global _known
    _known = _known or _core.rank_and_size()
    return _known


def note_place(own_rank: int, ranks: int) -> None:
    """Records the rank within a program such as `trainer`, which has already started the job."""
    global _known
    if ranks > 1:
        _known = own_rank, ranks


def end_job_on_uncaught_exceptions() -> None:
    """Without this, a failed rank would wait in MPI_Finalize while the others wait for it."""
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
