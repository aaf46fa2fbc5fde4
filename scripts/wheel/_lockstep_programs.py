"""The wheel's commands. They lie outside the package so as to start before it is imported."""

import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn


def lockstep() -> None:
    """During the imports, Ctrl-C ends the process without a traceback."""
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    from lockstep.commands import main

    signal.signal(signal.SIGINT, handler)
    main()


def __getattr__(name: str) -> Callable[[], NoReturn]:
    """Returns a function that turns this process into the program, so that signals reach it."""
    program = os.path.join(os.path.dirname(__file__), "lockstep", "bin", name)
    if not os.path.isfile(program):
        raise AttributeError(f"{program} is missing. Install Lockstep again.")

    def become_program() -> NoReturn:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)  # For Python layers.
        os.execv(program, sys.argv)

    return become_program
