"""What export and import both need: names, Caffe's pooling rules, and the list of refusals."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lockstep import Error

Array = Any  # numpy.ndarray
Message = Any  # Of Protobuf.
Shape = tuple[int, ...]
Shapes = Mapping[str, Sequence[int]]

LARGEST_MESSAGE = 2**31 - 2**24  # Protobuf's limit, less some room for all but the weights.
LOWEST = float(np.finfo(np.float32).min)


class UnsupportedError(Exception):
    """A layer or an operator has no counterpart with these settings, which the text names."""


class Refusals:
    """Collects all that cannot be converted, so that one error lists it."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, what: str, place: str) -> None:
        self._places.setdefault(what, []).append(place)

    def check(self, heading: str) -> None:
        lines = [
            f"  {what}: {places[0]}" + (f" and {len(places) - 1} more" if places[1:] else "")
            for what, places in sorted(self._places.items())
        ]
        if lines:
            remedy = "Replace them, or name earlier outputs with --blobs."
            raise Error("\n".join([heading, *lines, remedy]))


class Names:
    """Hands out each name once."""

    def __init__(self, reserved: Collection[str] = ()) -> None:
        self._uses = dict.fromkeys(reserved, 0)

    def take(self, stem: str) -> str:
        name = stem
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 0
        return name


def check_names(file: str, asked: Collection[str], known: Collection[str], noun: str) -> None:
    for name in asked:
        if name not in known:
            some = ", ".join(list(known)[-8:])
            raise Error(f'{file} has no {noun} "{name}". Among those that it has are: {some}.')


def checked_shapes(shapes: Shapes | None) -> dict[str, Shape]:
    checked = {name: tuple(map(int, shape)) for name, shape in (shapes or {}).items()}
    for name, shape in checked.items():
        if min(shape, default=0) < 1:
            raise Error(f'input_shapes gives "{name}" the shape {shape}. Sizes must be at least 1.')
    return checked


class PoolingAxis(NamedTuple):
    """Where the windows of a pooling lie along one axis."""

    inputs: int
    outputs: int
    size: int
    stride: int
    pad: int  # Before the first input.

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the last input."""
        return (self.outputs - 1) * self.stride + self.size - self.pad - self.inputs

    def covered(self, before: int, after: int) -> Array:
        """For each window, how much of it lies on the inputs or on this much padding."""
        starts = np.arange(self.outputs) * self.stride - self.pad
        ends = np.minimum(starts + self.size, self.inputs + after)
        return np.maximum(ends - np.maximum(starts, -before), 1)


def outer_product(factors: Sequence[Array]) -> Array:
    return np.prod(np.meshgrid(*factors, indexing="ij"), axis=0)
