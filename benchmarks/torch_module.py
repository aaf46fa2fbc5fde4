"""Turns a net's description into a PyTorch module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import torch
from torch import nn

from description import (
    Activation,
    BatchNorm,
    Convolution,
    Dropout,
    Filler,
    GlobalAveragePooling,
    InnerProduct,
    Layer,
    MaxPooling,
    Residual,
)


class ResidualModule(nn.Module):
    def __init__(self, residual: Residual) -> None:
        super().__init__()
        self.body = make_module(residual.body)
        self.shortcut = make_module(residual.shortcut)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.body(features).add_(self.shortcut(features))


def filled(module: nn.Module, filler: Filler) -> nn.Module:
    """Initialises as Caffe does, whose xavier counts only the fan-in."""
    if filler == "msra":
        nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
    else:
        nn.init.kaiming_uniform_(module.weight, nonlinearity="linear")
    if module.bias is not None:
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
            dilation=layer.dilation,
            groups=layer.groups,
            bias=layer.bias,
        )
        return filled(convolution, layer.filler)
    if isinstance(layer, InnerProduct):
        linear = nn.Linear(layer.inputs, layer.outputs)
        return nn.Sequential(nn.Flatten(), filled(linear, layer.filler))
    if isinstance(layer, BatchNorm):
        return nn.BatchNorm2d(layer.channels)
    if isinstance(layer, MaxPooling):
        return nn.MaxPool2d(layer.kernel, stride=layer.stride, padding=layer.pad)
    if isinstance(layer, GlobalAveragePooling):
        return nn.AdaptiveAvgPool2d(1)
    if isinstance(layer, Activation):
        return {"ReLU": nn.ReLU, "ReLU6": nn.ReLU6}[layer.function](inplace=True)
    if isinstance(layer, Dropout):
        return nn.Dropout(layer.ratio)
    return ResidualModule(layer)


def make_module(layers: Sequence[Layer]) -> nn.Module:
    return nn.Sequential(*map(make_layer, layers))


def caffe_blobs(module: nn.Module) -> dict[str, torch.Tensor]:
    """Under the names that LayerWriter gives the same layers."""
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
