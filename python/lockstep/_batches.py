"""The batches that a script feeds to a solver's net."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from ._arrays import Array, host_floats
from ._core import Error


class Batches:
    """No generator, since an exception such as Ctrl-C would end that for good."""

    def __init__(self, batches: Iterable[Any], names: list[str]) -> None:
        self._all = batches
        self._rest = iter(batches)
        self._names = names

    def take(self) -> dict[str, Array] | None:
        """None if they have run out, and cannot start over."""
        taken = list(islice(self._rest, 1))
        if not taken:
            self._rest = iter(self._all)
            taken = list(islice(self._rest, 1))
        return self._named(taken[0]) if taken else None

    def _named(self, batch: Any) -> dict[str, Array]:
        names = self._names
        if isinstance(batch, tuple | list) and len(batch) == len(names):
            batch = dict(zip(names, batch, strict=True))
        if not isinstance(batch, Mapping) or set(batch) != set(names):
            raise Error(f"a batch must be a dict or a tuple with an array for each of {names}.")
        return {name: host_floats(values, name) for name, values in batch.items()}
