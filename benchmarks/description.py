"""The terms in which a net is described once, for both the prototxt and the PyTorch module."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Union


@dataclass(frozen=True)
class Gaussian:
    std: float


Shape = tuple[int, ...]
Filler = Union[Literal["msra", "xavier"], Gaussian]


@dataclass(frozen=True)
class Convolution:
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    pad: int = 0
    groups: int = 1
    bias: bool = False
    filler: Filler = "msra"


@dataclass(frozen=True)
class InnerProduct:
    inputs: int
    outputs: int
    filler: Filler = "xavier"
    per_token: bool = False  # Projects the last axis, and not the whole sample.


@dataclass(frozen=True)
class BatchNorm:
    """Includes the learned scale and bias."""

    channels: int


@dataclass(frozen=True)
class MaxPooling:
    """Rounds the output size down."""

    kernel: int
    stride: int
    pad: int = 0


@dataclass(frozen=True)
class GlobalAveragePooling:
    pass


@dataclass(frozen=True)
class Activation:
    function: Literal["ReLU", "ReLU6", "GELU"]  # GELU takes the formula with tanh.


@dataclass(frozen=True)
class Dropout:
    ratio: float


@dataclass(frozen=True)
class LayerNorm:
    features: int


@dataclass(frozen=True)
class PositionEmbed:
    positions: int
    features: int
    filler: Filler


@dataclass(frozen=True)
class CausalAttention:
    """Its input's features are the query, the key and the value in turn."""

    heads: int


@dataclass(frozen=True)
class TiedEmbed:
    """body(table[ids]) times the transposed table, which gives a score for each word."""

    vocabulary: int
    features: int
    filler: Filler
    body: Sequence[Layer]


@dataclass(frozen=True)
class Residual:
    """body(x) + shortcut(x). An empty shortcut is the identity."""

    body: Sequence[Layer]
    shortcut: Sequence[Layer] = ()


Layer = Union[
    Convolution,
    InnerProduct,
    BatchNorm,
    MaxPooling,
    GlobalAveragePooling,
    Activation,
    Dropout,
    LayerNorm,
    PositionEmbed,
    CausalAttention,
    TiedEmbed,
    Residual,
]


@dataclass(frozen=True)
class Image:
    """A sample of values from -1 to 1, with one label."""

    channels: int
    height: int
    width: int

    @property
    def shape(self) -> Shape:
        return (self.channels, self.height, self.width)

    @property
    def label_shape(self) -> Shape:
        return ()


@dataclass(frozen=True)
class Text:
    """A sample of token ids, with a label for each. Both are among the net's classes."""

    tokens: int

    @property
    def shape(self) -> Shape:
        return (self.tokens,)

    @property
    def label_shape(self) -> Shape:
        return (self.tokens,)


@dataclass(frozen=True)
class SGD:
    learning_rate: float = 0.01
    momentum: float = 0.9
    weight_decay: float = 1e-4


@dataclass(frozen=True)
class AdamW:
    """The defaults are those of examples/transformers/solver.prototxt."""

    learning_rate: float = 1e-4
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.01
    max_gradient_norm: float = 1


@dataclass(frozen=True)
class Net:
    """A classifier of images or of tokens, trained with softmax cross-entropy."""

    name: str
    sample: Image | Text
    classes: int
    batch_size: int  # Over all ranks.
    layers: Sequence[Layer]
    optimizer: SGD | AdamW = SGD()
    imported: Path | None = None  # A prototxt beside its weights, which takes the layers' place.

    @property
    def rate_unit(self) -> str:
        return "tokens/s" if isinstance(self.sample, Text) else "images/s"

    def cut_to(self, tokens: int | None) -> Net:
        """Shortens a text's samples, and keeps the parameters."""
        if tokens and isinstance(self.sample, Text):
            return replace(self, sample=Text(min(tokens, self.sample.tokens)))
        return self

    def rate(self, steps_per_second: float) -> float:
        """Converts to `rate_unit`."""
        per_sample = self.sample.tokens if isinstance(self.sample, Text) else 1
        return steps_per_second * self.batch_size * per_sample


def parameter_count(layers: Sequence[Layer]) -> int:
    """Counts learned values, which leaves out batch norm's running statistics."""
    count = 0
    for layer in layers:
        if isinstance(layer, Convolution):
            fan_in = layer.inputs // layer.groups * layer.kernel**2
            count += (fan_in + layer.bias) * layer.outputs
        elif isinstance(layer, InnerProduct):
            count += (layer.inputs + 1) * layer.outputs
        elif isinstance(layer, BatchNorm):
            count += 2 * layer.channels
        elif isinstance(layer, LayerNorm):
            count += 2 * layer.features
        elif isinstance(layer, PositionEmbed):
            count += layer.positions * layer.features
        elif isinstance(layer, TiedEmbed):
            count += layer.vocabulary * layer.features + parameter_count(layer.body)
        elif isinstance(layer, Residual):
            count += parameter_count([*layer.body, *layer.shortcut])
    return count


def forward_flops(net: Net) -> float:
    """Counts one sample's multiplications and additions in convolutions and products."""
    shape = (net.sample.tokens, 1) if isinstance(net.sample, Text) else net.sample.shape
    return 2 * _multiply_adds(net.layers, shape)[0]


def _multiply_adds(layers: Sequence[Layer], shape: Shape) -> tuple[float, Shape]:
    """Also gives the resulting shape: channels, height and width, or tokens and features."""
    count = 0.0
    for layer in layers:
        if isinstance(layer, Convolution):
            shape = (layer.outputs, *_positions(shape, layer.kernel, layer.stride, layer.pad))
            count += math.prod(shape) * layer.inputs / layer.groups * layer.kernel**2
        elif isinstance(layer, MaxPooling):
            shape = (shape[0], *_positions(shape, layer.kernel, layer.stride, layer.pad))
        elif isinstance(layer, GlobalAveragePooling):
            shape = (shape[0], 1, 1)
        elif isinstance(layer, InnerProduct):
            shape = (shape[0] if layer.per_token else 1, layer.outputs)
            count += math.prod(shape) * layer.inputs
        elif isinstance(layer, CausalAttention):  # Two products, with half of the keys hidden.
            shape = (shape[0], shape[1] // 3)
            count += shape[0] * math.prod(shape)
        elif isinstance(layer, TiedEmbed):
            count += _multiply_adds(layer.body, (shape[0], layer.features))[0]
            shape = (shape[0], layer.vocabulary)
            count += math.prod(shape) * layer.features
        elif isinstance(layer, Residual):
            shortcut, _ = _multiply_adds(layer.shortcut, shape)
            body, shape = _multiply_adds(layer.body, shape)
            count += shortcut + body
    return count, shape


def _positions(shape: Shape, window: int, stride: int, pad: int) -> list[int]:
    return [(side + 2 * pad - window) // stride + 1 for side in shape[1:]]
