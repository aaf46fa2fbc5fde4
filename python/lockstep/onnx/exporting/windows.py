"""Exports the layers that slide a window over maps."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lockstep.onnx.common import LOWEST, Message, PoolingAxis, UnsupportedError, outer_product
from lockstep.onnx.exporting.graph import FLOAT, Exporter, Layer, Value
from lockstep.proto import caffe_pb2

Pooling = caffe_pb2.PoolingParameter


def per_axis(config: Message, field: str, axes: int, otherwise: int) -> list[int]:
    sides = [field.removesuffix("_size") + side for side in ("_h", "_w")]
    if any(config.HasField(side) for side in sides):
        return [getattr(config, side) for side in sides]
    listed = list(getattr(config, field)) or [otherwise]
    return listed * axes if len(listed) == 1 else listed


def _convolved(layer: Layer, x: Value, kind: str, arrays: list[Message], groups: int) -> Value:
    config = layer.config.convolution_param
    axis = config.axis % x.rank
    axes = x.rank - axis - 1
    is_plain = axis == 1 and axes > 0
    if not is_plain:  # The axes before the channels act as one, and ONNX needs one after them.
        x = x.reshape([-1, *x.extents[axis:]] + [1] * (axes == 0))
    weights = arrays[0]
    if not axes:
        weights = weights.unsqueeze([2]) if isinstance(weights, Value) else weights[..., None]
    y = x.op(
        kind,
        weights,
        *arrays[1:],
        group=groups,
        kernel_shape=per_axis(config, "kernel_size", axes, 1) or [1],
        strides=per_axis(config, "stride", axes, 1) or [1],
        pads=(per_axis(config, "pad", axes, 0) or [0]) * 2,
        dilations=per_axis(config, "dilation", axes, 1) or [1],
    )
    return y if is_plain else layer.as_top(y)


def convolution(layer: Layer) -> list[Value]:
    config = layer.config.convolution_param
    kind = "ConvTranspose" if layer.config.type == "Deconvolution" else "Conv"
    is_depthwise = layer.config.type in ("ConvolutionDepthwise", "DepthwiseConvolution")
    groups = layer.x.extents[config.axis] if is_depthwise else config.group
    if len(layer.bottoms) == 2 and len(layer.tops) == 1:
        return [_convolved(layer, layer.x, kind, [layer.bottoms[1], *layer.blobs], groups)]
    return [_convolved(layer, x, kind, layer.blobs, groups) for x in layer.bottoms]


def im2col(layer: Layer) -> Value:
    """A convolution whose filters each pick one element of the window."""
    config, x = layer.config.convolution_param, layer.x
    size = per_axis(config, "kernel_size", x.rank - config.axis % x.rank - 1, 1)
    channels = x.extents[config.axis]
    filters = np.tile(np.eye(math.prod(size)), (channels, 1)).reshape(-1, 1, *size)
    return _convolved(layer, x, "Conv", [filters], channels)


def _slide(x: Value, axes: list[PoolingAxis], kind: str, count: int = 1) -> list[Value]:
    """Pads in place of ceil_mode, whose last window depends on the runtime and its version."""
    is_max = kind == "MaxPool"
    before = [axis.pad for axis in axes]
    after = [a.pad if 0 <= a.pad - a.overhang < a.stride else max(a.overhang, 0) for a in axes]
    if any(axis.overhang >= axis.size for axis in axes):  # ONNX Runtime refuses an empty window.
        if count > 1:
            raise UnsupportedError("with positions from a window that lies outside its bottom")
        x = x.op("Pad", [0, 0, *before, 0, 0, *after], LOWEST if is_max else 0)
        before = after = [0] * len(axes)
    return x.graph.ops(
        kind,
        count,
        x,
        kernel_shape=[axis.size for axis in axes],
        strides=[axis.stride for axis in axes],
        pads=before + after,
        count_include_pad=None if is_max else 1,
    )


def _pooled(x: Value, axes: list[PoolingAxis], method: int, tops: int = 1) -> list[Value]:
    if method == Pooling.MAX:
        y, *places = _slide(x, axes, "MaxPool", tops)
        area = math.prod(axis.inputs for axis in axes)  # ONNX counts through the whole batch.
        return [y, *(place.op("Mod", [area]).op("Cast", to=FLOAT) for place in places)]
    [mean] = _slide(x, axes, "AveragePool")
    if method == Pooling.STOCHASTIC:
        tiny = np.finfo(np.float32).tiny
        return [_slide(x * x, axes, "AveragePool")[0] / (mean + tiny)]
    # Caffe's average counts the padding, but not what hangs over it.
    factors = outer_product([axis.size / axis.covered(axis.pad, axis.pad) for axis in axes])
    return [mean if np.all(factors == 1) else mean * factors]


def pooling(layer: Layer) -> list[Value]:
    config, x = layer.config.pooling_param, layer.x
    if config.global_pooling and config.pool != Pooling.STOCHASTIC and len(layer.tops) == 1:
        return [x.op("GlobalMaxPool" if config.pool == Pooling.MAX else "GlobalAveragePool")]
    inputs, outputs = x.extents[2:], layer.tops[0].extents[2:]
    size = inputs if config.global_pooling else per_axis(config, "kernel_size", len(inputs), 1)
    stride = per_axis(config, "stride", len(inputs), 1)
    pad = per_axis(config, "pad", len(inputs), 0)
    axes = list(map(PoolingAxis, inputs, outputs, size, stride, pad))
    return _pooled(x, axes, config.pool, len(layer.tops))


def spp(layer: Layer) -> Value:
    config, x = layer.config.spp_param, layer.x
    levels = []
    for bins in (2**level for level in range(config.pyramid_height)):
        axes = []
        for inputs in x.extents[2:]:
            size = math.ceil(inputs / bins)
            pad = (size * bins - inputs + 1) // 2
            axes.append(PoolingAxis(inputs, math.ceil((inputs + pad) / size), size, size, pad))
        levels += _pooled(x, axes, config.pool)
    if len(levels) == 1:
        return levels[0]
    return layer.graph.op("Concat", *(level.op("Flatten") for level in levels), axis=1)


def roi_pooling(layer: Layer) -> Value:
    config, (x, regions) = layer.config.roi_pooling_param, layer.bottoms
    return x.op(
        "MaxRoiPool",
        regions if regions.rank == 2 else regions.op("Flatten"),
        pooled_shape=[config.pooled_h, config.pooled_w],
        spatial_scale=config.spatial_scale,
    )


def lrn(layer: Layer) -> Value:
    config, x = layer.config.lrn_param, layer.x
    size = config.local_size

    def divided(local_mean: Callable[[Value], Value], offset: float) -> Value:
        return x * (local_mean(x * x) * float(config.alpha) + offset).op("Pow", -config.beta)

    if config.norm_region == config.WITHIN_CHANNEL:
        axes = [PoolingAxis(extent, extent, size, 1, size // 2) for extent in x.extents[2:]]
        return divided(lambda y: _slide(y, axes, "AveragePool")[0], 1)
    if x.rank == 4 and min(config.alpha, config.beta) > 0:  # All that ONNX Runtime takes.
        return x.op("LRN", size=size, alpha=config.alpha, beta=config.beta, bias=config.k)
    channels, area = x.extents[1], math.prod(x.extents[2:])
    axes = [PoolingAxis(channels, channels, size, 1, size // 2), PoolingAxis(area, area, 1, 1, 0)]
    return divided(
        lambda y: layer.as_top(_slide(y.reshape([-1, 1, channels, area]), axes, "AveragePool")[0]),
        config.k,
    )


def interp(layer: Layer) -> Value:
    config, x = layer.config.interp_param, layer.x
    if config.pad_beg or config.pad_end:
        ends = [extent + config.pad_end for extent in x.extents[2:]]
        x = x.op("Slice", [-config.pad_beg] * 2, ends, [2, 3])
    return x.op(
        "Resize",
        None,
        None,
        x.graph.dims([*layer.x.dims[:2], *layer.tops[0].extents[2:]]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )


def upsample(layer: Layer) -> Value:
    sides = zip(layer.tops[0].extents[2:], layer.x.extents[2:])
    return layer.x.op(
        "Resize",
        None,
        np.array([1, 1, *(after // before for after, before in sides)]),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


LAYERS: dict[str, Exporter] = {
    "Convolution": convolution,
    "ConvolutionDepthwise": convolution,
    "DepthwiseConvolution": convolution,
    "Deconvolution": convolution,
    "Im2col": im2col,
    "Pooling": pooling,
    "SPP": spp,
    "ROIPooling": roi_pooling,
    "LRN": lrn,
    "Interp": interp,
    "Upsample": upsample,
}
