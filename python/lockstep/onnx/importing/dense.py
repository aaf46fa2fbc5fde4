"""Imports the operators that work on whole axes: products, normalisations and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lockstep.onnx.common import LOWEST, Array, UnsupportedError
from lockstep.onnx.importing import algebra, moves
from lockstep.onnx.importing.algebra import add, affine, multiply, subtract
from lockstep.onnx.importing.net import Batch, Blob
from lockstep.onnx.importing.node import Importer, Node

Reducer = Callable[[Blob, Sequence[int]], Blob]  # Keeps the axes, with one element each.


def linear(x: Blob, weights: Array, *bias: Array, frozen: bool = False) -> Blob:
    """The weights are outputs x inputs, and act on the last axis."""
    settings: dict[str, Any] = {"num_output": len(weights), "weight_filler": {"type": "xavier"}}
    if x.axis(-1) != 1:
        settings["axis"] = x.rank - 1
    if not bias:
        settings["bias_term"] = False
    return x.then(
        "InnerProduct", arrays=[weights, *bias], frozen=frozen, inner_product_param=settings
    )


def _product(a: Any, b: Any) -> Blob:
    if not isinstance(a, Blob):
        if a.ndim != 2:
            raise UnsupportedError("with a constant that is not a matrix")
        return moves.swap(linear(moves.swap(b, -1, -2), a), -1, -2)
    if not isinstance(b, Blob):
        if b.ndim > 2:
            raise UnsupportedError("with a constant that is not a matrix")
        return linear(a, b.T) if b.ndim == 2 else moves.squeeze(linear(a, b[None]), [-1])
    a, b = algebra.aligned(a, b)
    a.axis(-1), b.axis(-2)
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return moves.expand(a, (*leading, 1, 1)).then("MatMul", moves.expand(b, (*leading, 1, 1)))


def gemm(node: Node) -> Any:
    a, b = node.inputs[:2]
    c = node.inputs[2] if node.inputs[2:] else None
    a, b = (
        (moves.swap(x, 0, 1) if isinstance(x, Blob) else x.T) if node.setting(flag) else x
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    alpha, beta = node.setting("alpha", 1), node.setting("beta", 1)
    if isinstance(b, np.ndarray) and isinstance(c, np.ndarray) and c.shape == b.shape[1:]:
        return linear(a, b.T * alpha, c * beta)
    y = affine(_product(a, b), alpha)
    return y if c is None else add(y, multiply(c, beta))


def _scaled_by_channel(x: Blob, scale: Array, bias: Array) -> Blob:
    return x.then("Scale", arrays=[scale, bias], scale_param={"bias_term": True})


def batch_normalization(node: Node) -> Blob:
    if not node.setting("spatial", 1):
        raise UnsupportedError("with statistics for each position")
    scale, bias, mean, variance = (node.constant(i).astype(np.float64) for i in range(1, 5))
    decay = node.setting("momentum", 0.9)
    # Caffe keeps sums and their weight, which tends to 1 / (1 - decay). Starting near that, the
    # statistics move on as ONNX's would, and a power of two leaves them exact.
    weight = 2.0 ** -round(math.log2(max(1 - decay, 1e-4)))
    y = node.x.then(
        "BatchNorm",
        arrays=[mean * weight, variance * weight, [weight]],
        batch_norm_param={"eps": node.setting("epsilon", 1e-5), "moving_average_fraction": decay},
    )
    return _scaled_by_channel(y, scale, bias)


def _layer_norm(node: Node, x: Blob, axis: int, blobs: Sequence[Array] = ()) -> Blob:
    axis = min(map(x.axis, range(axis % x.rank, x.rank)))
    arrays = [np.broadcast_to(blob, (1,) * axis + x.shape[axis:]) for blob in blobs or (1, 0)]
    return x.then(
        "LayerNorm",
        arrays=[array.reshape(x.shape[axis:]) for array in arrays],
        frozen=not blobs,
        layer_norm_param={"axis": axis, "eps": node.setting("epsilon", 1e-5)},
    )


def layer_normalization(node: Node) -> Blob:
    bias = node.constant(2)
    blobs = [node.constant(1), 0 if bias is None else bias]
    y = _layer_norm(node, node.x, node.setting("axis", -1), blobs)
    if bias is None:
        y.layer.config.param.add()
        y.layer.config.param.add(lr_mult=0, decay_mult=0)
    return y


def group_normalization(node: Node) -> Blob:
    """InstanceNormalization has a group for each channel."""
    x = node.x
    samples, channels = x.shape[:2]
    groups = node.setting("num_groups", channels)
    grouped = moves.reshape(x, (samples, groups, math.prod(x.shape[1:]) // groups))
    y = moves.reshape(_layer_norm(node, grouped, 2), x.shape)
    scale, bias = (node.constant(i).repeat(channels // node.constant(i).size) for i in (1, 2))
    if not x.net.reads_weights and np.all(scale == 1) and not np.any(bias):
        return y  # As PyTorch writes a norm that learns nothing.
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
    y = reduce_rows(moves.permute(x, kept + axes), len(kept))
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
        x = multiply(affine(is_less, -1, 1), earliness, frozen=True)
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


def _by_head(node: Node, index: int) -> Blob:
    """Gives samples x heads x tokens x features."""
    x = node.inputs[index]
    if not isinstance(x, Blob):
        raise UnsupportedError("of a constant")
    if x.rank == 4:
        return x
    heads = node.setting("kv_num_heads" if index else "q_num_heads")
    return moves.swap(moves.reshape_axis(x, 2, heads, x.shape[2] // heads), 1, 2)


def attention(node: Node) -> Blob:
    mask, *cache = node.inputs[3:] or [None]
    if any(x is not None for x in cache) or node.setting("softcap"):
        raise UnsupportedError("with a cache or a softcap")
    if max(node.setting(f"{side}_window_size", -1) for side in ("left", "right")) >= 0:
        raise UnsupportedError("with a window")
    query, *pair = (_by_head(node, index) for index in range(3))
    key, value = (moves.repeat(x, 1, query.shape[1] // x.shape[1]) for x in pair)
    scale = node.setting("scale", query.shape[3] ** -0.5)
    scores = affine(_product(query, moves.swap(key, 2, 3)), scale)
    if mask is not None:
        if mask.shape[-1] != key.shape[2]:
            raise UnsupportedError("with a mask that is shorter than the keys")
        mask = multiply(subtract(1, mask), LOWEST) if node.is_integer[3] else mask
        scores = add(scores, mask, frozen=True)
    if node.setting("is_causal"):
        scores = add(scores, np.triu(np.full(scores.shape[2:], LOWEST), 1), frozen=True)
    y = _product(scores.then("Softmax", softmax_param={"axis": 3}), value)
    if node.x.rank == 4:
        return y
    return moves.reshape(moves.swap(y, 1, 2), (*node.x.shape[:2], y.shape[1] * y.shape[3]))


OPERATORS: dict[str, Importer] = {
    "Gemm": gemm,
    "MatMul": lambda node: _product(*node.inputs),
    "Attention": attention,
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
