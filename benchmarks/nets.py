"""The benchmark nets."""

from __future__ import annotations

import math

from description import (
    Activation,
    AdamW,
    BatchNorm,
    CausalAttention,
    Convolution,
    Dropout,
    Gaussian,
    GlobalAveragePooling,
    Image,
    InnerProduct,
    Layer,
    LayerNorm,
    MaxPooling,
    Net,
    PositionEmbed,
    Residual,
    Text,
    TiedEmbed,
)

RELU = Activation("ReLU")
RELU6 = Activation("ReLU6")
GPT_FILLER = Gaussian(std=0.02)


def normalized_convolution(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[Layer]:
    return [Convolution(inputs, outputs, kernel, stride, kernel // 2, groups), BatchNorm(outputs)]


def resnet_block(body: list[Layer], inputs: int, outputs: int, stride: int) -> list[Layer]:
    keeps_shape = inputs == outputs and stride == 1
    shortcut = [] if keeps_shape else normalized_convolution(inputs, outputs, 1, stride)
    return [Residual(body, shortcut), RELU]


def basic_block(inputs: int, outputs: int, stride: int) -> list[Layer]:
    body = [*normalized_convolution(inputs, outputs, 3, stride), RELU]
    body += normalized_convolution(outputs, outputs, 3)
    return resnet_block(body, inputs, outputs, stride)


def bottleneck_block(inputs: int, outputs: int, stride: int) -> list[Layer]:
    """Version 1.5, which strides in the 3x3 convolution."""
    width = outputs // 4
    body = [*normalized_convolution(inputs, width, 1), RELU]
    body += [*normalized_convolution(width, width, 3, stride), RELU]
    body += normalized_convolution(width, outputs, 1)
    return resnet_block(body, inputs, outputs, stride)


def inverted_block(inputs: int, outputs: int, stride: int, expansion: int) -> list[Layer]:
    width = inputs * expansion
    body = [*normalized_convolution(inputs, width, 1), RELU6] if expansion > 1 else []
    body += [*normalized_convolution(width, width, 3, stride, groups=width), RELU6]
    body += normalized_convolution(width, outputs, 1)
    return [Residual(body)] if inputs == outputs and stride == 1 else body


def blocks(inputs: int, stages: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Expands stages of (outputs, block count, stride) into blocks of (inputs, outputs, stride)."""
    result = []
    for outputs, count, stride in stages:
        result += [(inputs, outputs, stride)] + [(outputs, outputs, 1)] * (count - 1)
        inputs = outputs
    return result


def lenet() -> Net:
    layers: list[Layer] = [
        Convolution(1, 20, 5, bias=True, filler="xavier"),
        MaxPooling(2, stride=2),
        Convolution(20, 50, 5, bias=True, filler="xavier"),
        MaxPooling(2, stride=2),
        InnerProduct(50 * 4 * 4, 500),
        RELU,
        InnerProduct(500, 10),
    ]
    return Net("lenet", Image(1, 28, 28), classes=10, batch_size=128, layers=layers)


def resnet20() -> Net:
    layers = [*normalized_convolution(3, 16, 3), RELU]
    for block in blocks(16, [(16, 3, 1), (32, 3, 2), (64, 3, 2)]):
        layers += basic_block(*block)
    layers += [GlobalAveragePooling(), InnerProduct(64, 10)]
    return Net("resnet20", Image(3, 32, 32), classes=10, batch_size=128, layers=layers)


def resnet50() -> Net:
    layers = [*normalized_convolution(3, 64, 7, stride=2), RELU, MaxPooling(3, stride=2, pad=1)]
    for block in blocks(64, [(256, 3, 1), (512, 4, 2), (1024, 6, 2), (2048, 3, 2)]):
        layers += bottleneck_block(*block)
    layers += [GlobalAveragePooling(), InnerProduct(2048, 1000)]
    return Net("resnet50", Image(3, 224, 224), classes=1000, batch_size=32, layers=layers)


def mobilenet_v2() -> Net:
    layers = [*normalized_convolution(3, 32, 3, stride=2), RELU6]
    layers += inverted_block(32, 16, stride=1, expansion=1)
    stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for block in blocks(16, stages):
        layers += inverted_block(*block, expansion=6)
    layers += [*normalized_convolution(320, 1280, 1), RELU6]
    layers += [GlobalAveragePooling(), Dropout(0.2), InnerProduct(1280, 1000)]
    return Net("mobilenet_v2", Image(3, 224, 224), classes=1000, batch_size=32, layers=layers)


def gpt_block(width: int, heads: int, depth: int) -> list[Layer]:
    # GPT-2 scales each branch's last weights, so that the sum's variance does not grow with depth.
    output_filler = Gaussian(GPT_FILLER.std / math.sqrt(2 * depth))
    attention: list[Layer] = [
        LayerNorm(width),
        InnerProduct(width, 3 * width, GPT_FILLER, per_token=True),
        CausalAttention(heads),
        InnerProduct(width, width, output_filler, per_token=True),
    ]
    mlp: list[Layer] = [
        LayerNorm(width),
        InnerProduct(width, 4 * width, GPT_FILLER, per_token=True),
        Activation("GELU"),
        InnerProduct(4 * width, width, output_filler, per_token=True),
    ]
    return [Residual(attention), Residual(mlp)]


def gpt(
    name: str, *, depth: int, width: int, heads: int, tokens: int, vocabulary: int, batch_size: int
) -> Net:
    body: list[Layer] = [PositionEmbed(tokens, width, GPT_FILLER)]
    body += [*gpt_block(width, heads, depth) * depth, LayerNorm(width)]
    layers = [TiedEmbed(vocabulary, width, GPT_FILLER, body)]
    return Net(name, Text(tokens), vocabulary, batch_size, layers, AdamW())


def gpt2() -> Net:
    return gpt("gpt2", depth=12, width=768, heads=12, tokens=1024, vocabulary=50257, batch_size=16)


def mini_gpt() -> Net:
    """Its vocabulary is odd, as GPT-2's is, so its rows of scores are as badly aligned."""
    return gpt("mini_gpt", depth=2, width=128, heads=2, tokens=128, vocabulary=1003, batch_size=4)


IMAGE_NETS = {net.name: net for net in (lenet(), resnet20(), resnet50(), mobilenet_v2())}
NETS = IMAGE_NETS | {net.name: net for net in (gpt2(), mini_gpt())}
