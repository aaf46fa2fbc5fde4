"""The types of flags, and the flags that choose a device."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from lockstep import Error, _core

AddCommand = Callable[[str, str], argparse.ArgumentParser]  # From a name and a purpose.
Number = TypeVar("Number", int, float)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def at_least(least: Number) -> Callable[[str], Number]:
    """The type of a flag that takes a number like `least`."""

    def number(text: str) -> Number:
        value = type(least)(text)
        if not least <= value < 2**31:
            raise argparse.ArgumentTypeError(f"it must be from {least} to {2**31 - 1}, not {text}")
        return value

    return number


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    device = parser.add_argument_group("the device").add_argument
    device("--cpu", action="store_true", help="run on the CPU, even if there is a GPU")
    device("--gpu", metavar="0,1", help="the GPUs of the ranks, or all")
    device(
        "--precision",
        type=str.upper,
        choices=["FP32", "TF32", "BF16", "FP16"],
        help="by default TF32 on a GPU, and else FP32; language models train in BF16 on a GPU",
    )


@dataclass(frozen=True)
class Device:
    uses_gpu: bool | None  # None takes GPUs if there are any.
    gpus: list[int]
    precision: str | None
    shard: str | None  # Only finetune has it.

    @property
    def request(self) -> _core.DeviceRequest:
        return _core.DeviceRequest(self.uses_gpu, self.gpus)

    @classmethod
    def from_flags(cls, options: argparse.Namespace) -> Device:
        how = options.precision, (getattr(options, "shard", None) or "").upper() or None
        if options.gpu is None:
            return cls(False if options.cpu else None, [], *how)
        if options.cpu:
            raise Error("give --cpu or --gpu, not both.")
        if not re.fullmatch(r"all| *\d{1,6}( *, *\d{1,6})* *", options.gpu):
            raise Error(f'--gpu takes numbers such as 0,1, or all, but is "{options.gpu}".')
        return cls(True, list(map(int, re.findall(r"\d+", options.gpu))), *how)
