"""Makes a script's solvers write a snapshot before a signal ends the script.

The handlers take only signals that still have their default effect, and keep that effect for a
process without solvers. Python runs them in the main thread, during a solver's call or between
two.
"""

import os
import signal
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from . import _core

if TYPE_CHECKING:
    from .solver import Solver

_DEFAULTS: dict[int, tuple[object, ...]] = {
    signal.SIGINT: (signal.default_int_handler,),
    signal.SIGHUP: (signal.SIG_DFL,),
    signal.SIGTERM: (signal.SIG_DFL,),
    # The launcher starts its ranks with this one ignored.
    signal.SIGUSR1: (signal.SIG_DFL, signal.SIG_IGN),
    signal.SIGUSR2: (signal.SIG_DFL,),
}
# How long a rank between two calls waits for its script to reach the next, before it breaks in. The
# other ranks may be waiting for it in an exchange of the script's own.
_SECONDS_FOR_THE_NEXT_CALL = 3

# Each solver with the process that made it. The most recently used solver comes last.
_solvers: "weakref.WeakKeyDictionary[Solver, int]" = weakref.WeakKeyDictionary()
_open_calls = 0  # The main thread's unfinished solver calls.
_pending: int | None = None
_deadline: float | None = None


@contextmanager
def deferring_signals(solver: "Solver") -> Iterator[None]:
    """Surrounds a solver's call, which a signal ends only after a whole iteration."""
    global _open_calls
    _solvers[solver] = _solvers.pop(solver, os.getpid())
    if not _is_main_thread():
        yield
        return
    for number, defaults in _DEFAULTS.items():
        if signal.getsignal(number) in defaults:
            signal.signal(number, _handle)
    _open_calls += 1
    try:
        yield
    finally:
        _open_calls -= 1
    if _pending is not None and not _open_calls:  # The signal came too late for this call.
        _respond(_pending)


def end_script(number: int) -> NoReturn:
    """Raises the signal's exception, once all solvers of this process have saved their work."""
    global _open_calls, _pending, _deadline
    solvers = _own_solvers() if _is_main_thread() else []
    # A snapshot of an earlier solver of the same prefix would make its run the one to resume.
    latest = {solver._core.prefix(): solver for solver in solvers}.values()
    _open_calls += bool(solvers)
    try:
        for solver in latest:
            solver._core.take_signal(number)
            solver._save_on_request()
    finally:
        _open_calls -= bool(solvers)
        for solver in solvers:
            solver._core.withdraw_stop()
        if _is_main_thread():
            _pending = _deadline = None
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    status = _core.stop_status(all(solver._core.is_resumable() for solver in latest))
    raise SystemExit(128 + number if status is None else status)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _own_solvers() -> list["Solver"]:
    """The solvers that this process made. A forked process, such as a data loader's, has none."""
    return [solver for solver, process in list(_solvers.items()) if process == os.getpid()]


def _handle(number: int, _frame: FrameType | None) -> None:
    global _pending
    if number == signal.SIGINT == _pending and _open_calls and _deadline is None:
        _pending = None
        raise KeyboardInterrupt  # A second Ctrl-C, for a script that is stuck on a batch.
    for solver in _own_solvers():
        solver._core.take_signal(number)
    if number == signal.SIGUSR1:
        return
    if not _own_solvers() and number != signal.SIGINT:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    _pending = number
    if not _open_calls:
        _respond(number)


def _respond(number: int) -> None:
    """Acts on a signal between two calls."""
    global _deadline
    needs_other_ranks = any(
        solver._core.rank_count() > 1 and solver._core.has_unsaved_work()
        for solver in _own_solvers()
    )
    if not needs_other_ranks or (_deadline is not None and time.monotonic() >= _deadline):
        end_script(number)
    if _deadline is None:
        _deadline = time.monotonic() + _SECONDS_FOR_THE_NEXT_CALL
        reminder = threading.Timer(_SECONDS_FOR_THE_NEXT_CALL, _remind)
        reminder.daemon = True
        reminder.start()


def _remind() -> None:
    if _pending is not None:
        signal.pthread_kill(threading.main_thread().ident or 0, _pending)
