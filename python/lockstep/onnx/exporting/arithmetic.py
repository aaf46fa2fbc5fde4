"""Exports the layers that compute on elements, channels or whole axes."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from lockstep.onnx.common import Message, UnsupportedError
from lockstep.onnx.exporting.graph import END, FLOAT, INT64, Exporter, Layer, Value
from lockstep.proto import caffe_pb2


def _trains(config: Message) -> bool:
    return bool(config.HasField("phase") and config.phase == caffe_pb2.TRAIN)


def is_random(config: Message) -> bool:
    pooling, eltwise = config.pooling_param, config.eltwise_param
    return _trains(config) and (
        config.type == "Dropout"
        or pooling.pool == pooling.STOCHASTIC
        or config.spp_param.pool == pooling.STOCHASTIC
        or eltwise.operation == eltwise.STOCHASTIC_SUM
    )


def along(axis: int, whole: Value, part: Any) -> Value:
    """Lines an array or a blob up with the axes of `whole` from `axis` on."""
    if not isinstance(part, Value):
        ones = (1,) * (whole.rank - axis % whole.rank - part.ndim)
        return whole.graph.constant(part.reshape(part.shape + ones))
    if part.rank == 0:
        return part
    return part.unsqueeze(range(part.rank, whole.rank - axis % whole.rank))


def mean_of(x: Value, axes: list[int]) -> Value:
    return x.op("ReduceMean", axes=axes) if axes else x


def relu(layer: Layer) -> Value:
    slope = layer.config.relu_param.negative_slope
    return layer.x.op("LeakyRelu", alpha=slope) if slope else layer.x.op("Relu")


def relu6(layer: Layer) -> Value:
    if layer.config.relu_param.negative_slope:
        return relu(layer).op("Clip", None, 6)
    return layer.x.op("Clip", 0, 6)


def dropout(layer: Layer) -> Value:
    config = layer.config.dropout_param
    return layer.x if config.scale_train else layer.x.op("Mul", 1 - config.dropout_ratio)


def gelu(layer: Layer) -> Value:
    x = layer.x
    if layer.config.gelu_param.approximate:
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1) * 0.5
    return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5


def _scaled_and_shifted(layer: Layer, config: Message) -> Value:
    return layer.x * float(config.scale) + float(config.shift)


def power(layer: Layer) -> Value:
    config = layer.config.power_param
    x = _scaled_and_shifted(layer, config)
    return x if config.power == 1 else x.op("Pow", config.power)


def _log_of_base(config: Message) -> float:
    return 1 if config.base == -1 else math.log(config.base)


def exp(layer: Layer) -> Value:
    config = layer.config.exp_param
    return (_scaled_and_shifted(layer, config) * _log_of_base(config)).op("Exp")


def log(layer: Layer) -> Value:
    config = layer.config.log_param
    return _scaled_and_shifted(layer, config).op("Log") / _log_of_base(config)


def threshold(layer: Layer) -> Value:
    return layer.x.op("Greater", layer.config.threshold_param.threshold).op("Cast", to=FLOAT)


def clip(layer: Layer) -> Value:
    return layer.x.op("Clip", layer.config.clip_param.min, layer.config.clip_param.max)


def scale(layer: Layer) -> Value:
    config, x = layer.config.scale_param, layer.x
    y = x * along(config.axis, x, [*layer.bottoms, *layer.blobs][1])
    return y + along(config.axis, x, layer.blobs[-1]) if config.bias_term else y


def bias(layer: Layer) -> Value:
    return layer.x + along(layer.config.bias_param.axis, layer.x, [*layer.bottoms, *layer.blobs][1])


def axpy(layer: Layer) -> Value:
    a, x, y = layer.bottoms
    return x * (a if a.rank == x.rank else a.reshape([*a.dims[:2]] + [1] * (x.rank - 2))) + y


def eltwise(layer: Layer) -> Value:
    config = layer.config.eltwise_param
    if config.operation == config.MAX:
        return layer.graph.op("Max", *layer.bottoms)
    if config.operation == config.PROD:
        return reduce(Value.__mul__, layer.bottoms)
    weights = config.coeff or [1] * len(layer.bottoms)
    return reduce(Value.__add__, map(Value.__mul__, layer.bottoms, weights))


def inner_product(layer: Layer) -> Value:
    config, x = layer.config.inner_product_param, layer.x
    axis = config.axis % x.rank
    weights, *biases = layer.blobs
    if config.HasField("lora"):
        *biases, down, up = biases
        scale = config.lora.alpha / config.lora.rank if config.lora.HasField("alpha") else 1
        weights = weights + scale * (down.T @ up.T if config.transpose else up @ down)
    if axis == 1:
        rows = x if x.rank == 2 else x.op("Flatten")
        return rows.op("Gemm", weights, *biases, transB=int(not config.transpose))
    if axis < x.rank - 1:
        x = x.reshape([*x.dims[:axis], math.prod(x.extents[axis:])])
    y = x.op("MatMul", weights if config.transpose else weights.T)
    return y.op("Add", *biases) if biases else y


def matmul(layer: Layer) -> Value:
    config = layer.config.matmul_param
    left, right = (
        x.op("Transpose", perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]) if turned else x
        for x, turned in zip(layer.bottoms, (config.transpose_left, config.transpose_right))
    )
    return left @ right


def embed(layer: Layer) -> Value:
    y = layer.graph.op("Gather", layer.blobs[0], layer.x.op("Cast", to=INT64))
    return y + layer.blobs[1] if layer.config.embed_param.bias_term else y


def _normalized(layer: Layer, blobs: list[Any], epsilon: float) -> Value:
    """The blobs are the slope, the bias, the mean and the variance."""
    x = layer.x if layer.x.rank > 1 else layer.x.unsqueeze([1])
    slope, shift, mean, variance = (blob.ravel() for blob in blobs)
    if uses_batch_statistics(layer.config):
        axes = [0, *range(2, layer.x.rank)]
        centered = x - mean_of(x, axes)
        y = centered / (mean_of(centered * centered, axes) + epsilon).op("Sqrt")
        y = y * along(1, layer.x, slope) + along(1, layer.x, shift)
    else:
        y = x.op("BatchNormalization", slope, shift, mean, variance, epsilon=epsilon)
    return y if layer.x.rank > 1 else layer.as_top(y)


def uses_batch_statistics(config: Message) -> bool:
    """Whether it is a batch norm that does so even in a test."""
    if config.type == "BatchNorm" and config.batch_norm_param.HasField("use_global_stats"):
        return not config.batch_norm_param.use_global_stats
    is_frozen = config.bn_param.use_global_stats or (config.type == "BN" and config.bn_param.frozen)
    return config.type in ("BatchNorm", "BN", "SyncBN") and _trains(config) and not is_frozen


def batch_norm(layer: Layer) -> Value:
    means, variances, weight, *affine = layer.blobs
    factor = 1 / weight if weight.item() else 0
    affine = affine or [np.ones_like(means), np.zeros_like(means)]
    blobs = [*affine, means * factor, variances * factor]
    return _normalized(layer, blobs, layer.config.batch_norm_param.eps)


def fork_batch_norm(layer: Layer) -> Value:
    return _normalized(layer, layer.blobs, layer.config.bn_param.eps)


def layer_norm(layer: Layer) -> Value:
    config = layer.config.layer_norm_param
    return layer.x.op("LayerNormalization", *layer.blobs, axis=config.axis, epsilon=config.eps)


def rms_norm(layer: Layer) -> Value:
    (scale,) = layer.blobs
    heads = layer.x.reshape([*layer.x.dims[:-1], layer.x.extents[-1] // len(scale), len(scale)])
    size = (mean_of(heads * heads, [-1]) + float(layer.config.rms_norm_param.eps)).op("Sqrt")
    return layer.as_top(heads / size * scale)


def mvn(layer: Layer) -> Value:
    config = layer.config.mvn_param
    axes = list(range(1 if config.across_channels else 2, layer.x.rank))
    centered = layer.x - mean_of(layer.x, axes)
    if not config.normalize_variance:
        return centered
    return centered / (mean_of(centered * centered, axes).op("Sqrt") + float(config.eps))


def normalize(layer: Layer) -> Value:
    config, x = layer.config.norm_param, layer.x
    if layer.config.HasField("norm_param"):
        axes = list(range(1, x.rank)) if config.across_spatial else [1]
        norm = (x.op("ReduceSumSquare", axes=axes) + float(config.eps)).op("Sqrt")
        return x / norm * along(1, x, layer.blobs[0])
    length = x.op("ReduceL2", axes=list(range(1, x.rank))) if x.rank > 1 else x.op("Abs")
    return (x / length).unsqueeze(range(x.rank, 4))


def _reduced(x: Value, axes: list[int], config: Message, keep: bool = False) -> Value:
    if config.operation == config.SUM:
        return x.op("ReduceSum", axes, keepdims=keep)
    if config.operation == config.TOPK:
        x = x.graph.ops("TopK", 2, x, [config.k], axis=axes[0])[0]
    kinds = {config.ASUM: "ReduceL1", config.SUMSQ: "ReduceSumSquare"}
    return x.op(kinds.get(config.operation, "ReduceMean"), axes=axes, keepdims=keep)


def reduction(layer: Layer) -> Value:
    config, x = layer.config.reduction_param, layer.x
    return _reduced(x, list(range(config.axis % x.rank, x.rank)), config) * float(config.coeff)


def batch_reduction(layer: Layer) -> Value:
    config, x = layer.config.batch_reduction_param, layer.x
    axis = config.reduction_param.axis % x.rank
    if config.pos:
        size = x.extents[axis]
        merged = x.reshape([*x.dims[:axis], size * size, *x.dims[axis + 2 :]])
        x = merged.op("Gather", list(range(0, size * size, size + 1)), axis=axis)
    if list(config.level) in ([], [1]):
        return _reduced(x, [axis], config.reduction_param)
    runs = x.graph.ops("Split", len(config.level), x, [n * n for n in config.level], axis=axis)
    results = (_reduced(run, [axis], config.reduction_param, keep=True) for run in runs)
    return x.graph.op("Concat", *results, axis=axis)


def arg_max(layer: Layer) -> Value:
    config, x = layer.config.argmax_param, layer.x
    if config.HasField("axis"):
        axis = config.axis % x.rank
        count = x.extents[axis]
    else:
        axis, count = 1, math.prod(x.extents[1:])
        x = x.op("Flatten")
    if axis in layer.x.shape.symbols:
        raise UnsupportedError("along the batch axis")
    if config.top_k == 1 and not config.out_max_val:
        y = x.op("ArgMax", axis=axis, select_last_index=1).op("Cast", to=FLOAT)
    else:
        # Caffe ranks the later of equal elements first, and ONNX the earlier.
        backwards = x.op("Slice", [-1], [-END], [axis], [-1])
        values, places = x.graph.ops("TopK", 2, backwards, [config.top_k], axis=axis)
        if config.out_max_val and config.HasField("axis"):
            return values
        y = x.graph.op("Sub", count - 1, places.op("Cast", to=FLOAT))
        y = y.op("Concat", values, axis=1) if config.out_max_val else y
    return y if config.HasField("axis") else layer.as_top(y)


LAYERS: dict[str, Exporter] = {
    "ReLU": relu,
    "ReLU6": relu6,
    "PReLU": lambda layer: layer.x.op("PRelu", along(1, layer.x, layer.blobs[0])),
    "ELU": lambda layer: layer.x.op("Elu", alpha=layer.config.elu_param.alpha),
    "GELU": gelu,
    "Swish": lambda layer: layer.x * (layer.x * layer.config.swish_param.beta).op("Sigmoid"),
    "Sigmoid": lambda layer: layer.x.op("Sigmoid"),
    "TanH": lambda layer: layer.x.op("Tanh"),
    "BNLL": lambda layer: layer.x.op("Softplus"),
    "Softmax": lambda layer: layer.x.op("Softmax", axis=layer.config.softmax_param.axis),
    "Dropout": dropout,
    "Power": power,
    "Exp": exp,
    "Log": log,
    "AbsVal": lambda layer: layer.x.op("Abs"),
    "Threshold": threshold,
    "Clip": clip,
    "Where": lambda layer: layer.x.op("Greater", 0).op("Where", *layer.bottoms[1:]),
    "Scale": scale,
    "Bias": bias,
    "Axpy": axpy,
    "Eltwise": eltwise,
    "InnerProduct": inner_product,
    "MatMul": matmul,
    "Embed": embed,
    "BatchNorm": batch_norm,
    "BN": fork_batch_norm,
    "SyncBN": fork_batch_norm,
    "LayerNorm": layer_norm,
    "RMSNorm": rms_norm,
    "MVN": mvn,
    "Normalize": normalize,
    "Reduction": reduction,
    "BatchReduction": batch_reduction,
    "ArgMax": arg_max,
}
