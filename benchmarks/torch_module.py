"""Turns a net's description into a PyTorch module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import torch
from torch import nn

from description import (
    Activation,
    BatchNorm,
    CausalAttention,
    Convolution,
    Dropout,
    Filler,
    Gaussian,
    GlobalAveragePooling,
    InnerProduct,
    Layer,
    LayerNorm,
    MaxPooling,
    PositionEmbed,
    Residual,
    TiedEmbed,
)


class ResidualModule(nn.Module):
    def __init__(self, residual: Residual) -> None:
        super().__init__()
        self.body = make_module(residual.body)
        self.shortcut = make_module(residual.shortcut)
        # A product over tokens returns a view, and writing to a view costs autograd a copy.
        self.adds_in_place = not isinstance(residual.body[-1], InnerProduct)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        body, shortcut = self.body(features), self.shortcut(features)
        return body.add_(shortcut) if self.adds_in_place else body + shortcut


class PositionEmbedModule(nn.Module):
    def __init__(self, layer: PositionEmbed) -> None:
        super().__init__()
        self.table = filled(nn.Embedding(layer.positions, layer.features), layer.filler)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.table.weight[: features.size(1)]


class CausalAttentionModule(nn.Module):
    def __init__(self, layer: CausalAttention) -> None:
        super().__init__()
        self.heads = layer.heads

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in features.chunk(3, dim=2)
        )
        heads = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return heads.transpose(1, 2).flatten(2)


class TiedEmbedModule(nn.Module):
    def __init__(self, layer: TiedEmbed) -> None:
        super().__init__()
        self.table = filled(nn.Embedding(layer.vocabulary, layer.features), layer.filler)
        self.body = make_module(layer.body)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(self.body(self.table(ids)), self.table.weight)


def filled(module: nn.Module, filler: Filler) -> nn.Module:
    """Initialises as Caffe does, whose xavier counts only the fan-in."""
    if isinstance(filler, Gaussian):
        nn.init.normal_(module.weight, std=filler.std)
    elif filler == "msra":
        nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
    else:
        nn.init.kaiming_uniform_(module.weight, nonlinearity="linear")
    if getattr(module, "bias", None) is not None:
        nn.init.zeros_(module.bias)
    return module


def make_layer(layer: Layer) -> nn.Module:
    if isinstance(layer, Convolution):
        convolution = nn.Conv2d(
            layer.inputs,
            layer.outputs,
            layer.kernel,
            stride=layer.stride,
            padding=layer.pad,
            groups=layer.groups,
            bias=layer.bias,
        )
        return filled(convolution, layer.filler)
    if isinstance(layer, InnerProduct):
        linear = filled(nn.Linear(layer.inputs, layer.outputs), layer.filler)
        return linear if layer.per_token else nn.Sequential(nn.Flatten(), linear)
    if isinstance(layer, BatchNorm):
        return nn.BatchNorm2d(layer.channels)
    if isinstance(layer, MaxPooling):
        return nn.MaxPool2d(layer.kernel, stride=layer.stride, padding=layer.pad)
    if isinstance(layer, GlobalAveragePooling):
        return nn.AdaptiveAvgPool2d(1)
    if isinstance(layer, Activation):
        if layer.function == "GELU":
            return nn.GELU(approximate="tanh")
        return {"ReLU": nn.ReLU, "ReLU6": nn.ReLU6}[layer.function](inplace=True)
    if isinstance(layer, Dropout):
        return nn.Dropout(layer.ratio)
    if isinstance(layer, LayerNorm):
        return nn.LayerNorm(layer.features)
    if isinstance(layer, PositionEmbed):
        return PositionEmbedModule(layer)
    if isinstance(layer, CausalAttention):
        return CausalAttentionModule(layer)
    if isinstance(layer, TiedEmbed):
        return TiedEmbedModule(layer)
    return ResidualModule(layer)


def make_module(layers: Sequence[Layer]) -> nn.Module:
    return nn.Sequential(*map(make_layer, layers))


def caffe_blobs(module: nn.Module) -> dict[str, torch.Tensor]:
    """Gives an image net's, under the names that LayerWriter gives the same layers."""
    counts: Counter[str] = Counter()
    blobs = {}

    def add(stem: str, *tensors: torch.Tensor) -> None:
        counts[stem] += 1
        for number, tensor in enumerate(tensors):
            blobs[f"{stem}{counts[stem]}.{number}"] = tensor.detach()

    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            add("bn", layer.running_mean, layer.running_var, torch.ones(1))
            add("scale", layer.weight, layer.bias)
        elif isinstance(layer, (nn.Conv2d, nn.Linear)):
            add("conv" if isinstance(layer, nn.Conv2d) else "ip", *layer.parameters())
    return blobs
