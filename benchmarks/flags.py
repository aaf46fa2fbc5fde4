"""The flags that several scripts have, with their checks."""

from __future__ import annotations

import argparse
import importlib.util
import math
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

import zoo

TOP = Path(__file__).resolve().parents[1]


def make_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(count, text.split(","))))


def duration(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be positive and finite")
    return float(text)


def add_rounds(parser: argparse.ArgumentParser, rounds: int, seconds: float = 0) -> None:
    parser.add_argument(
        "--rounds", type=count, default=rounds, help="measurements behind each median"
    )
    if seconds:
        parser.add_argument(
            "--seconds", type=duration, default=seconds, help="length of a measurement"
        )


def add_nets(
    parser: argparse.ArgumentParser,
    default: Collection[str],
    others: Collection[str] = (),
    takes_zoo: bool = False,
) -> None:
    known = list(dict.fromkeys([*default, *others]))
    choices = ", ".join(known + [f"{library}/MODEL" for library in zoo.LIBRARIES if takes_zoo])

    def is_known(name: str) -> bool:
        return name in known or (takes_zoo and bool(zoo.library_of(name)))

    def names(text: str) -> list[str]:
        chosen = list(dict.fromkeys(text.split(",")))
        if unknown := ", ".join(name for name in chosen if not is_known(name)):
            raise argparse.ArgumentTypeError(f"no net {unknown}; choose from {choices}")
        return chosen

    description = f"nets to time, with commas between them: any of {choices}"
    parser.add_argument("--nets", type=names, default=",".join(default), help=description)


def add_program(parser: argparse.ArgumentParser, name: str) -> None:
    def program(path: str) -> str:
        if not shutil.which(path):
            raise argparse.ArgumentTypeError(f"no program at {path}; run make, or name another")
        return path

    default = str(TOP / "bin" / name)
    parser.add_argument(f"--{name}", type=program, default=default, help=f"Lockstep's {name}")


def add_json(parser: argparse.ArgumentParser) -> None:
    def output(text: str) -> Path:
        if not Path(text).parent.is_dir():
            raise argparse.ArgumentTypeError(f"the folder {Path(text).parent} does not exist")
        return Path(text)

    parser.add_argument("--json", type=output, help="also write every measurement to this file")


def add_work(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work", type=Path, default=TOP / "build/models", help="keeps the models")


def require_packages(parser: argparse.ArgumentParser, *names: str) -> None:
    if missing := [name for name in names if not importlib.util.find_spec(name)]:
        parser.error(f"{sys.executable} lacks {', '.join(missing)}; install what is missing")


def require_zoo(parser: argparse.ArgumentParser, nets: Collection[str]) -> None:
    """Requires what makes, exports and imports the models of timm and torchvision among these."""
    if libraries := sorted(set(filter(None, map(zoo.library_of, nets)))):
        require_packages(parser, *libraries, "torch", "onnxscript", "lockstep")
