"""Imports the operators that work on whole axes: products, normalisations and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lockstep.onnx.common import UnsupportedError
from lockstep.onnx.importing import algebra, moves
from lockstep.onnx.importing.algebra import add, affine, multiply, subtract
from lockstep.onnx.importing.fused_attention import fused_attention
from lockstep.onnx.importing.net import Batch, Blob, fixed
from lockstep.onnx.importing.node import Importer, Node
from lockstep.onnx.importing.weights import Weight

Reducer = Callable[[Blob, Sequence[int]], Blob]  # Keeps the axes, with one element each.


def is_fixed_at(x: Blob | None, value: float) -> bool:
    """Exporters write zeros for a bias that a layer lacks, and ones for such a scale."""
    weight = x.as_weight() if x else None
    return x is None or bool(weight and not weight.is_learned and np.all(weight.array == value))


def linear(x: Blob, matrix: Blob) -> Blob:
    """The matrix is inputs x outputs, has no batch, and acts on the last axis."""
    settings: dict[str, Any] = {
        "num_output": matrix.shape[1],
        "bias_term": False,
        "weight_filler": {"type": "xavier"},
    }
    if x.axis(-1) != 1:
        settings["axis"] = x.rank - 1
    if own := moves.swap(matrix, 0, 1).as_weight():
        return x.then("InnerProduct", weights=[own], inner_product_param=settings)
    if own := matrix.as_weight():
        settings["transpose"] = True
        return x.then("InnerProduct", weights=[own], inner_product_param=settings)
    if matrix.layer.config.type == "Permute":
        return x.then("MatMul", moves.swap(matrix, 0, 1), matmul_param={"transpose_right": True})
    return x.then("MatMul", matrix)


def with_bias(x: Blob, bias: Blob | None) -> Any:
    """x + bias. If x is an InnerProduct's, a copy of that layer holds the bias."""
    if bias is None or (is_fixed_at(bias, 0) and bias.shape == x.shape[-1:]):
        return x
    layer, own = x.layer, bias.as_weight()
    is_bare = layer.config.type == "InnerProduct" and len(layer.weights) == 1
    if not is_bare or not own or bias.shape != x.shape[-1:]:
        return add(x, bias)
    settings = {field.name: value for field, value in layer.config.inner_product_param.ListFields()}
    del settings["bias_term"]
    weights = [*layer.weights, own]
    return layer.bottoms[0].then("InnerProduct", weights=weights, inner_product_param=settings)


def product(a: Blob, b: Blob) -> Blob:
    if b.rank == 1:
        return moves.squeeze(product(a, moves.unsqueeze(b, [1])), [-1])
    if a.rank == 1:
        return moves.squeeze(product(moves.unsqueeze(a, [0]), b), [-2])
    if b.rank == 2 and not b.has_batch:
        return linear(a, b)
    if a.rank == 2 and not a.has_batch:
        return moves.swap(linear(moves.swap(b, -1, -2), moves.swap(a, 0, 1)), -1, -2)
    a, b = algebra.aligned(a, b)
    a.axis(-1), b.axis(-2)
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (moves.expand(x, (*leading, 1, 1)) for x in (a, b))
    return fused_attention(a, b) or a.then("MatMul", b)


def gemm(node: Node) -> Any:
    a, b = (
        moves.swap(node.blob(i), 0, 1) if node.setting(flag) else node.blob(i)
        for i, flag in enumerate(["transA", "transB"])
    )
    y, c = affine(product(a, b), node.setting("alpha", 1)), node.optional_blob(2)
    return with_bias(y, c and affine(c, node.setting("beta", 1)))


def by_channel(values: Blob, x: Blob) -> Blob:
    return moves.reshape(values, (x.shape[x.axis(1)], *[1] * (x.rank - 2)))


def _scaled_by_channel(x: Blob, scale: Blob, bias: Blob) -> Any:
    scale, bias = by_channel(scale, x), by_channel(bias, x)
    own = [each.as_weight(x.shape[1:2]) for each in (scale, bias)]
    if all(own) and not is_fixed_at(bias, 0):
        return x.then("Scale", weights=own, scale_param={"bias_term": True})
    return _scaled_and_shifted(x, scale, bias)


def _scaled_and_shifted(x: Blob, scale: Blob, bias: Blob | None) -> Any:
    x = x if is_fixed_at(scale, 1) else multiply(x, scale)
    return x if is_fixed_at(bias, 0) else add(x, bias)


def _with_running_statistics(node: Node) -> Blob:
    decay = node.setting("momentum", 0.9)
    settings = {"eps": node.setting("epsilon", 1e-5), "moving_average_fraction": decay}
    if node.is_frozen or not node.x.has_batch:
        settings["use_global_stats"] = True
    # Caffe keeps sums and their weight. At 1 / (1 - decay) that stays, and they move as ONNX's.
    weight = 1 if "use_global_stats" in settings else 1 / max(1 - decay, 1e-6)
    factor = np.float32(1) / np.float32(weight)  # As the layer rounds it, so that this cancels.
    sums = (np.float64(node.constant(i)) / factor for i in (3, 4))
    # A norm that is applied twice has one set of statistics.
    names = (f"{node.proto.input[3]}/{own}" for own in ("mean", "variance", "weight"))
    weights = [fixed(array, name) for array, name in zip([*sums, [weight]], names)]
    return node.x.then("BatchNorm", weights=weights, batch_norm_param=settings)


def batch_normalization(node: Node) -> Any:
    if not node.setting("spatial", 1):
        raise UnsupportedError("with statistics for each position")
    x = node.x
    if not x.has_batch and (node.setting("training_mode") or len(node.proto.output) > 1):
        y = moves.swap(_layer_norm(node, moves.swap(x, 0, 1), 1), 0, 1)  # It standardises weights.
    elif any(isinstance(each, Blob) for each in node.inputs[3:]):
        mean, variance = (by_channel(node.blob(i), x) for i in (3, 4))
        y = multiply(subtract(x, mean), affine(variance, 1, node.setting("epsilon", 1e-5), -0.5))
    else:
        y = _with_running_statistics(node)
    return _scaled_by_channel(y, node.blob(1), node.blob(2))


def _layer_norm(node: Node, x: Blob, axis: int, weights: Sequence[Weight] = ()) -> Blob:
    axis = min(map(x.axis, range(axis % x.rank, x.rank)))
    neutral = [fixed(np.full(x.shape[axis:], value)) for value in (1, 0)]
    return x.then(
        "LayerNorm",
        weights=[*weights, *neutral[len(weights) :]],
        layer_norm_param={"axis": axis, "eps": node.setting("epsilon", 1e-5)},
    )


def layer_normalization(node: Node) -> Any:
    x, axis = node.x, node.setting("axis", -1)
    scale, bias = node.blob(1), node.optional_blob(2)
    features, given = x.shape[axis:], [scale, bias] if bias else [scale]
    fitting = (each for each in given if math.prod(each.shape) == math.prod(features))
    own = [weight for each in fitting if (weight := each.as_weight(features))]
    if len(own) == len(given):
        return _layer_norm(node, x, axis, own)
    return _scaled_and_shifted(_layer_norm(node, x, axis), scale, bias)


def group_normalization(node: Node) -> Any:
    """InstanceNormalization has a group for each channel."""
    x = node.x
    samples, channels = x.shape[:2]
    groups = node.setting("num_groups", channels)
    grouped = moves.reshape(x, (samples, groups, math.prod(x.shape[1:]) // groups))
    y = moves.reshape(_layer_norm(node, grouped, 2), x.shape, x.batch)
    scale, bias = (moves.repeat(node.blob(i), 0, channels // node.blob(i).shape[0]) for i in (1, 2))
    return _scaled_by_channel(y, scale, bias)


def rms_normalization(node: Node) -> Any:
    x = node.x
    axes = range(node.setting("axis", -1) % x.rank, x.rank)
    count = math.prod(x.shape[axis] for axis in axes)
    factor = affine(reducer("SUMSQ")(x, axes), 1 / count, node.setting("epsilon", 1e-5), -0.5)
    return multiply(multiply(x, factor), node.inputs[1])


def lp_normalization(node: Node) -> Any:
    x, order = node.x, node.setting("p", 2)
    total = reducer("SUMSQ" if order == 2 else "ASUM")(x, [node.setting("axis", -1)])
    return multiply(x, affine(total, shift=float(np.finfo(np.float32).tiny), power=-1 / order))


def _by_rows(x: Blob, axes: Sequence[int], reduce_rows: Callable[[Blob, int], Blob]) -> Blob:
    axes = sorted(map(x.axis, axes))
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = moves.permute(x, kept + axes)
    # A Reduction from axis 0 on would sum over the ranks, which all have the same weights.
    y = reduce_rows(rows, len(kept)) if kept else reduce_rows(moves.unsqueeze(rows, [0]), 1)
    return moves.reshape(y, [1 if i in axes else n for i, n in enumerate(x.shape)], x.batch)


def _is_spatial(x: Blob, axes: Sequence[int]) -> bool:
    return 3 <= x.rank <= 5 and sorted(map(x.axis, axes)) == list(range(2, x.rank))


def global_pooling(x: Blob, method: str) -> Blob:
    return x.then("Pooling", pooling_param={"pool": method, "global_pooling": True})


def reducer(operation: str) -> Reducer:
    def rows(x: Blob, first: int) -> Blob:
        return x.then("Reduction", reduction_param={"operation": operation, "axis": first})

    return lambda x, axes: _by_rows(x, axes, rows)


def mean(x: Blob, axes: Sequence[int]) -> Blob:
    return global_pooling(x, "AVE") if _is_spatial(x, axes) else reducer("MEAN")(x, axes)


def largest(x: Blob, axes: Sequence[int]) -> Blob:
    def rows(x: Blob, first: int) -> Blob:
        shape = (math.prod(x.shape[:first]), 1, math.prod(x.shape[first:]))
        outer = math.prod(x.shape[: x.batch.axis]) * x.batch.outer
        return global_pooling(moves.reshape(x, shape, Batch(0, outer)), "MAX")

    return global_pooling(x, "MAX") if _is_spatial(x, axes) else _by_rows(x, axes, rows)


def log_sum_exp(x: Blob, axes: Sequence[int]) -> Any:
    most = largest(x, axes)
    return add(reducer("SUM")(subtract(x, most).then("Exp"), axes).then("Log"), most)


def reduction(reduce: Reducer) -> Importer:
    def importer(node: Node) -> Blob:
        axes = node.setting("axes", index=1)
        if not axes and node.setting("noop_with_empty_axes"):
            raise UnsupportedError("over no axis")
        axes = np.ravel(axes).tolist() if axes not in (None, []) else range(node.x.rank)
        y = reduce(node.x, axes)
        return y if node.setting("keepdims", 1) else moves.squeeze(y, axes)

    return importer


def arg_max(node: Node) -> Blob:
    x = node.x
    axis = x.axis(node.setting("axis", 0))
    if not node.setting("select_last_index"):  # Caffe takes the last of equal elements.
        is_less = algebra.is_positive(subtract(largest(x, [axis]), x))
        earliness = np.arange(x.shape[axis], 0, -1).reshape(-1, *[1] * (x.rank - axis - 1))
        x = multiply(affine(is_less, -1, 1), earliness)
    y = x.then("ArgMax", argmax_param={"axis": axis})
    return y if node.setting("keepdims", 1) else moves.squeeze(y, [axis])


def _softmax_axes(node: Node) -> list[int]:
    x = node.x
    if node.opset >= 13:
        return [x.axis(node.setting("axis", -1))]
    return list(map(x.axis, range(node.setting("axis", 1) % x.rank, x.rank)))


def softmax(node: Node) -> Blob:
    x, (axis, *later) = node.x, _softmax_axes(node)
    rows = moves.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])), x.batch) if later else x
    return moves.reshape(rows.then("Softmax", softmax_param={"axis": axis}), x.shape, x.batch)


OPERATORS: dict[str, Importer] = {
    "Gemm": gemm,
    "MatMul": lambda node: product(node.blob(0), node.blob(1)),
    "BatchNormalization": batch_normalization,
    "LayerNormalization": layer_normalization,
    "InstanceNormalization": group_normalization,
    "GroupNormalization": group_normalization,
    "RMSNormalization": rms_normalization,
    "LpNormalization": lp_normalization,
    "GlobalAveragePool": lambda node: mean(node.x, range(2, node.x.rank)),
    "GlobalMaxPool": lambda node: largest(node.x, range(2, node.x.rank)),
    "ReduceMean": reduction(mean),
    "ReduceSum": reduction(reducer("SUM")),
    "ReduceSumSquare": reduction(reducer("SUMSQ")),
    "ReduceL1": reduction(reducer("ASUM")),
    "ReduceL2": reduction(lambda x, axes: affine(reducer("SUMSQ")(x, axes), power=0.5)),
    "ReduceMax": reduction(largest),
    "ReduceMin": reduction(lambda x, axes: affine(largest(affine(x, -1), axes), -1)),
    "ReduceLogSumExp": reduction(log_sum_exp),
    "ArgMax": arg_max,
    "Softmax": softmax,
    "LogSoftmax": lambda node: subtract(node.x, log_sum_exp(node.x, _softmax_axes(node))),
}
