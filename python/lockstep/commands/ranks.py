"""How the ranks of a command share its work. All of them make each call together."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TypeVar

import lockstep
from lockstep import _core
from lockstep._files import printable

T = TypeVar("T")


def all_gather(own: T) -> list[T]:
    return [pickle.loads(each) for each in _core.all_gather(pickle.dumps(own))]


def on_root(work: Callable[[], T]) -> T:
    """Only rank 0 does the work, and all get its result."""
    results = _core.all_gather(pickle.dumps(work()) if lockstep.rank() == 0 else b"")
    result: T = pickle.loads(results[0])
    return result


def warn(message: str) -> None:
    _core.warn(printable(message))


def log(message: str) -> None:
    _core.log(printable(message))
