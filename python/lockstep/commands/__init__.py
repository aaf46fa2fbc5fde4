"""Fine-tunes and runs pretrained models, and converts between formats."""

from __future__ import annotations

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import lockstep
from lockstep import _core
from lockstep._files import printable
from lockstep.commands import convert, model_commands


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lockstep", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    model_commands.add_commands(command)
    convert.add_commands(command)
    for each in (parser, *commands.choices.values()):
        each.add_argument("--version", action="version", version=f"Lockstep {lockstep.__version__}")
    return parser


def fail(message: str) -> NoReturn:
    """The message is printed once, however many ranks have it."""
    message = printable(message)
    if _core.is_launched() and lockstep.world_size() > 1:
        _core.fail_job(message)
    sys.exit(f"error: {message}")


def main(arguments: Sequence[str] | None = None) -> None:
    options = make_parser().parse_args(arguments)
    warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
    try:
        options.run(options)
        print(end="", flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
    except (lockstep.Error, OSError) as error:
        fail(str(error))
    except ModuleNotFoundError as error:
        needed = "onnx" if options.command in ("export", "import") else "'lockstep[models]'"
        fail(f"{error}. Install it: pip install {needed}")
    except KeyboardInterrupt:
        sys.exit(130)
