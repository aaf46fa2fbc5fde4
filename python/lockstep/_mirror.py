"""Keeping the arrays that a script sees in step with a net's memory."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from . import _core
from ._arrays import Array


class Mirror:
    """A host copy, made when it is asked for and kept up to date while any view of it lives."""

    def __init__(self, read: Callable[[], Array], write: Callable[[Array], None]) -> None:
        self._read = read
        self._write = write
        self._array: Array | None = None
        self._viewed: Callable[[], Array | None] = lambda: None
        self._may_differ = False
        self.is_old = False  # Set from a call's start until pull(), which Ctrl-C may prevent.

    def view(self) -> Array:
        if self.is_old:
            self.pull()
        if self._array is None:
            self._array = self._read()
        viewed = self._viewed()
        if viewed is None:
            # Its own base is not an array, so NumPy makes it the base of all its views.
            viewed = np.asarray(self._array.data)
            self._viewed = weakref.ref(viewed)
        self._may_differ = True
        return viewed[...]

    def push(self) -> None:
        if self.is_old:
            self.pull()
        elif self._may_differ and self._array is not None:
            self._write(self._array)
        self._may_differ = self._viewed() is not None

    def pull(self) -> None:
        """Updates the host copy after the net's memory has changed."""
        try:
            values = None if self._viewed() is None else self._read()
        except _core.Error:
            self.forget()
            raise
        if self._array is None or values is None or values.shape != self._array.shape:
            self.forget()
        else:
            self._array[...] = values
            self.is_old = False

    def forget(self) -> None:
        self._array, self._viewed = None, lambda: None
        self._may_differ = self.is_old = False


class Mirrors:
    """One net's mirrors. They refer to nothing that a script holds, so nets are freed at once."""

    def __init__(self, core: _core.Net) -> None:
        self.core = core
        self.lock = threading.RLock()
        self._owners: list[Mirrors] = []
        self._blobs: dict[tuple[bool, str], Mirror] = {}
        self._parameters: dict[tuple[bool, int], Mirror] = {}  # By address: layers share blobs.
        self._find_parameters()

    def _find_parameters(self) -> None:
        self._addresses = {
            (layer, blob): address
            for layer, (*_, blobs) in enumerate(self.core.layers())
            for blob, (address, _) in enumerate(blobs)
        }
        self._users = {address: user for user, address in self._addresses.items()}

    def note_owner(self, owner: "Mirrors") -> None:
        """Records that the core net now shares some weights with the net of `owner`."""
        newest = [owner, *owner._owners]
        self._owners = [net for net in self._owners if net not in newest] + newest
        self.lock = owner.lock
        self._find_parameters()
        self._parameters = {k: m for k, m in self._parameters.items() if k[1] in self._users}

    def of_blob(self, name: str, diff: bool) -> Mirror:
        if (diff, name) not in self._blobs:
            self._blobs[diff, name] = Mirror(
                partial(self.core.read_blob, name, diff), partial(self.core.write_blob, name, diff)
            )
        return self._blobs[diff, name]

    def of_parameter(self, layer: int, blob: int, diff: bool) -> Mirror:
        address = self._addresses[layer, blob]
        owners = [] if diff else [net for net in self._owners if address in net._users]
        owner = owners[-1] if owners else self
        if (diff, address) not in owner._parameters:
            user = (*owner._users[address], diff)
            owner._parameters[diff, address] = Mirror(
                partial(owner.core.read_parameter, *user),
                partial(owner.core.write_parameter, *user),
            )
        return owner._parameters[diff, address]

    def all(self) -> list[Mirror]:
        """Values come before gradients, whose shapes follow theirs."""
        blobs = [self._blobs[key] for key in sorted(self._blobs)]
        return [m for net in (self, *self._owners) for m in net._parameters.values()] + blobs


@contextmanager
def synchronized(*nets: Mirrors) -> Iterator[None]:
    """Surrounds a call that reads or changes the memory of nets that share a lock."""
    with nets[0].lock:
        _push(nets)
        try:
            yield
        finally:
            faults = _pull(nets)
        if faults:
            raise faults[0]


@contextmanager
def between_passes(*nets: Mirrors) -> Iterator[None]:
    """Surrounds the script's own code, when a synchronized() call runs it between passes."""
    if faults := _pull(nets):
        raise faults[0]
    try:
        yield
    finally:
        _push(nets)


def _push(nets: tuple[Mirrors, ...]) -> None:
    mirrors = _distinct(nets)
    for mirror in mirrors:
        mirror.push()
    for net in nets:
        net.core.exchange_layer_blobs()
    for mirror in mirrors:
        mirror.is_old = True


def _pull(nets: tuple[Mirrors, ...]) -> list[_core.Error]:
    """Refreshes all mirrors and returns the errors, so one bad blob leaves no other view stale."""
    faults = []
    pulls = [net.core.exchange_layer_blobs for net in nets] + [m.pull for m in _distinct(nets)]
    for pull in pulls:
        try:
            pull()
        except _core.Error as fault:
            faults.append(fault)
    return faults


def _distinct(nets: tuple[Mirrors, ...]) -> list[Mirror]:
    return list(dict.fromkeys(mirror for net in nets for mirror in net.all()))
