"""Hands the lock on a snapshot prefix from this process's earlier solvers to a later one."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._core import Error

_idle: "weakref.WeakSet[Any]" = weakref.WeakSet()
_lock = threading.RLock()


def release_prefixes() -> None:
    with _lock:
        for solver in _idle:
            solver._core.release_prefix()


def note_idle(solver: Any) -> None:
    with _lock:
        _idle.add(solver)


def is_idle(solver: Any) -> bool:
    return solver in _idle


@contextmanager
def turn_of(solver: Any) -> Iterator[None]:
    if not is_idle(solver):
        raise Error("a solver cannot be called from one of its own layers or batches.")
    try:
        with _lock:
            _idle.discard(solver)
            release_prefixes()
        yield
    finally:
        note_idle(solver)
