"""The batches that a script gives to a net."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import length_hint
from typing import Any

import numpy as np

from ._arrays import Array, host_floats
from ._core import Error, Net


class Batches:
    """Iterates over a solver's fed batches. It is no generator, which Ctrl-C would end for good."""

    def __init__(self, batches: Iterable[Any], names: list[str], net: Net) -> None:
        self._all = batches
        self._rest = iter(batches)
        self._can_start_over = self._rest is not batches
        self._taken = 0  # Batches since the iterable last started over.
        self._names = names
        self._net = net  # The net stores the position, for snapshots.

    def take(self) -> dict[str, Array] | None:
        """Returns the next batch, or None if the batches have run out and cannot start over."""
        wanted, length = self._net.fed_place()
        # If the list's length has changed, the saved position refers to other batches.
        if (
            self._can_start_over
            and wanted != self._taken
            and (not wanted or length == self._length())
        ):
            self._seek(wanted)
        taken = list(islice(self._rest, 1))
        if not taken:
            self._seek(0)
            taken = list(islice(self._rest, 1))
        self._taken += len(taken)
        self._net.set_fed_place(self._taken if self._can_start_over else 0, self._length())
        return self._named(taken[0]) if taken else None

    def _length(self) -> int:
        return length_hint(self._all, -1)

    def _seek(self, place: int) -> None:
        self._rest = islice(self._all, place, None)
        self._taken = place

    def _named(self, batch: Any) -> dict[str, Array]:
        names = self._names
        if isinstance(batch, tuple | list) and len(batch) == len(names):
            batch = dict(zip(names, batch, strict=True))
        if not isinstance(batch, Mapping) or set(batch) != set(names):
            raise Error(f"a batch must be a dict or a tuple with an array for each of {names}.")
        return {name: host_floats(values, name) for name, values in batch.items()}


class Split:
    """Splits arrays into batches of one size. With `fills`, zeros pad the last, as in Caffe."""

    def __init__(self, arrays: Mapping[str, Any], size: int, fills: bool) -> None:
        self._arrays = {name: host_floats(values, name) for name, values in arrays.items()}
        counts = {array.shape[:1] for array in self._arrays.values()}
        if len(counts) != 1 or counts & {(), (0,)}:
            raise Error("give arrays that all have the same number of samples.")
        self._count: int = counts.pop()[0]
        self._size = size
        self._fills = fills

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for first in range(0, self._count, self._size):
            yield {name: self._filled(array[first:]) for name, array in self._arrays.items()}

    def _filled(self, rows: Array) -> Array:
        if not self._fills:
            return rows[: self._size]
        batch = np.zeros((self._size, *rows.shape[1:]), np.float32)
        batch[: len(rows)] = rows[: self._size]
        return batch

    def join(self, results: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
        """Joins the results without their padding, and copies each before it asks for the next."""
        parts: dict[str, list[Array]] = {}
        for number, result in enumerate(results):
            left = self._count - number * self._size
            for name, values in result.items():
                is_filled = self._fills and values.shape[:1] == (self._size,)
                kept = values[:left] if is_filled else values
                parts.setdefault(name, []).append(np.array(kept, ndmin=1))
        return {name: np.concatenate(pieces) for name, pieces in parts.items()}
