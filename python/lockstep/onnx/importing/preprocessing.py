"""Records in a net's Input layers how images are prepared for it, as the predictor's flags do."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Union

import numpy as np

from lockstep import Error
from lockstep.onnx.common import Message

ByChannel = Union[float, Sequence[float], None]
Size = Union[int, Sequence[int], None]

LONGEST_SIDE = 2**14  # The predictor's.


def _for_byte_pixels(name: str, given: ByChannel, otherwise: float) -> list[float]:
    try:
        values = np.array(otherwise if given is None else given, np.float64).ravel()
    except (TypeError, ValueError):
        values = np.array([])
    if values.size == 0 or not np.all(np.abs(values) < np.finfo(np.float32).max / 255):
        raise Error(f"{name} takes a number, or one for each channel, but is {given!r}.")
    if values.max() > 1:
        raise Error(f"{name} is for pixels from 0 to 1. Divide one for those up to 255 by 255.")
    return [255 * float(value) for value in values]


def _sides(resize: Size) -> list[int]:
    try:
        sides = [] if resize is None else list(map(operator.index, np.ravel(resize)))
    except (TypeError, ValueError):
        sides = [0]
    if resize is not None and not (
        len(sides) in (1, 2) and 0 < min(sides) <= max(sides) <= LONGEST_SIDE
    ):
        raise Error(f"resize takes the shorter side, or a height and a width, but is {resize!r}.")
    return sides


class Preprocessing:
    def __init__(self, mean: ByChannel, std: ByChannel, resize: Size) -> None:
        self._normalizes = mean is not None or std is not None
        self._mean = _for_byte_pixels("mean", mean, 0)
        self._std = _for_byte_pixels("std", std, 1)
        if min(self._std) <= 0:
            raise Error(f"std must be above 0, but is {std!r}.")
        self._sides = _sides(resize)

    def record(self, net: Message, path: str) -> None:
        """An input whose normalisation is not given is marked, so that no image is fed to it."""
        inputs = [layer for layer in net.layer if layer.type == "Input"]
        shapes = {layer.name: list(layer.input_param.shape[0].dim) for layer in inputs}
        images = [name for name, shape in shapes.items() if len(shape) == 4 and shape[1] in (1, 3)]
        if not images and (self._normalizes or self._sides):
            raise Error(
                f"{path} has no input of samples x 1 or 3 channels x height x width. Leave out "
                "mean, std and resize."
            )
        for layer in inputs:
            if layer.name in images:
                place = f'{path}: input "{layer.top[0]}"'
                self._record_normalization(layer, place, shapes[layer.name][1])
                self._record_size(layer, place, shapes[layer.name][2:])
            if not layer.transform_param.std_value:
                layer.input_param.unknown_preprocessing = True

    def _record_normalization(self, layer: Message, place: str, channels: int) -> None:
        if not self._normalizes:
            return
        if {len(self._mean), len(self._std)} - {1, channels}:
            raise Error(f"{place} has {channels} channels. Give one mean and std, or one for each.")
        layer.transform_param.rgb = True
        layer.transform_param.mean_value.extend(self._mean)
        layer.transform_param.std_value.extend(self._std)

    def _record_size(self, layer: Message, place: str, size: list[int]) -> None:
        least = [min(size)] if len(self._sides) == 1 else size
        if any(side < needed for side, needed in zip(self._sides, least)):
            raise Error(
                f"{place} is {size[0]}x{size[1]}, which cannot be cut from smaller images. Resize "
                "them to at least that."
            )
        if len(self._sides) == 1:
            layer.transform_param.resize_shorter = self._sides[0]
        elif self._sides and self._sides != size:  # The input's own size is the default.
            layer.image_data_param.new_height, layer.image_data_param.new_width = self._sides
