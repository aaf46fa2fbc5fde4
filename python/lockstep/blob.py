"""Caffe's Blob: values and their gradients, as writable arrays."""

import math
import operator
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ._arrays import Array, Shape, host_floats
from ._core import Error


class Blob(ABC):
    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def _view(self, diff: bool) -> Array: ...

    @abstractmethod
    def _resize(self, shape: Shape) -> None: ...

    @property
    def data(self) -> Array:
        return self._view(False)

    @data.setter
    def data(self, values: Any) -> None:
        self._view(False)[...] = host_floats(values, "data")

    @property
    def diff(self) -> Array:
        return self._view(True)

    @diff.setter
    def diff(self, values: Any) -> None:
        self._view(True)[...] = host_floats(values, "diff")

    def reshape(self, *dims: int) -> None:
        """Keeps the values if the count is unchanged. A new shape detaches earlier views."""
        shape = tuple(map(operator.index, dims))
        if any(dim < 0 for dim in shape):
            raise Error(f"a blob cannot have the shape {shape}. Give every extent.")
        if shape != self.shape:
            self._resize(shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def num(self) -> int:
        return self._extent(0)

    @property
    def channels(self) -> int:
        return self._extent(1)

    @property
    def height(self) -> int:
        return self._extent(2)

    @property
    def width(self) -> int:
        return self._extent(3)

    def _extent(self, axis: int) -> int:
        return (*self.shape, 1, 1, 1, 1)[axis]

    def __repr__(self) -> str:
        return f"<Blob {self.shape}>"


class HostBlob(Blob):
    """A bottom, top or parameter of a Python layer."""

    def __init__(self, shape: Shape = (0,)) -> None:
        self._arrays = [np.zeros(shape, np.float32), np.zeros(shape, np.float32)]

    @property
    def shape(self) -> Shape:
        return tuple(self._arrays[0].shape)

    def _view(self, diff: bool) -> Array:
        return self._arrays[diff][...]

    def _resize(self, shape: Shape) -> None:
        self._arrays = [
            array.reshape(shape) if array.size == math.prod(shape) else np.zeros(shape, np.float32)
            for array in self._arrays
        ]
