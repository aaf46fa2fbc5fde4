"""The blobs and parameters of a net, whose memory is on its device."""

import math
from typing import Any

import numpy as np

from ._arrays import Array, Shape
from ._core import Error
from ._mirror import Mirrors
from .blob import Blob


class NetBlob(Blob):
    def __init__(self, net: Mirrors, name: str) -> None:
        self._net = net
        self._name = name

    @property
    def shape(self) -> Shape:
        with self._net.lock:
            return self._net.core.shape(self._name)

    def _view(self, diff: bool) -> Array:
        with self._net.lock:
            return self._net.of_blob(self._name, diff).view()

    def _resize(self, shape: Shape) -> None:
        keeps = math.prod(shape) == self.count
        self.assign(self.data.reshape(shape) if keeps else np.zeros(shape, np.float32))

    def assign(self, values: Array) -> None:
        """Replaces the values and the shape, without fetching the old ones."""
        with self._net.lock:
            if values.shape != self.shape:
                self._net.of_blob(self._name, True).forget()
            self._net.core.write_blob(self._name, False, values)
            self._net.of_blob(self._name, False).pull()


class ParameterBlob(Blob):
    def __init__(self, net: Mirrors, layer: int, blob: int, shape: Shape) -> None:
        self._net = net
        self._place = layer, blob
        self._shape = shape

    @property
    def shape(self) -> Shape:
        return self._shape

    def _view(self, diff: bool) -> Array:
        with self._net.lock:
            return self._net.of_parameter(*self._place, diff).view().reshape(self._shape)

    def _resize(self, shape: Shape) -> None:
        raise Error(f"a parameter of {self._shape} cannot become {shape}. Change the net's file.")


class ParameterBlobs(list[ParameterBlob]):
    def __setitem__(self, index: Any, value: Any) -> None:
        raise Error("a layer keeps its blobs. Write to their `data`, or use share_with.")
