"""Imports Attention, and the guard that PyTorch puts behind a softmax whose rows may be hidden."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from lockstep.onnx.common import LOWEST, UnsupportedError
from lockstep.onnx.importing import moves
from lockstep.onnx.importing.algebra import add, affine, clipped, select
from lockstep.onnx.importing.dense import largest, product
from lockstep.onnx.importing.net import Blob
from lockstep.onnx.importing.node import Importer, Node

MAKE_SCORES = {"Convolution", "InnerProduct", "MatMul", "Softmax", "Attention"}


def _may_hide_rows(scores: Blob) -> bool:
    """Whether a mask since the last product can leave a row with nothing but -inf."""
    pending, seen = [scores.layer], set()
    while pending:
        layer = pending.pop()
        if layer not in seen and layer.config.type not in MAKE_SCORES:
            if layer.may_hide_rows:
                return True
            seen.add(layer)
            pending += [bottom.layer for bottom in layer.bottoms]
    return False


def guarded(softmax: Blob, for_hidden_rows: Any) -> Blob:
    """A row of -inf has a softmax of NaN, but an even one here, where masks are finite."""
    [scores], config = softmax.layer.bottoms, softmax.layer.config
    if not _may_hide_rows(scores):
        return softmax
    scores = clipped(scores, LOWEST, -LOWEST)
    most = largest(scores, [config.softmax_param.axis])
    is_open = most.then("Threshold", threshold_param={"threshold": LOWEST / 2})
    return select(
        is_open, scores.then("Softmax", softmax_param=config.softmax_param), for_hidden_rows
    )


def _by_head(node: Node, index: int) -> Blob:
    """Gives samples x heads x tokens x features."""
    x = node.blob(index)
    if x.rank == 4:
        return x
    heads = node.setting("kv_num_heads" if index else "q_num_heads")
    return moves.swap(moves.reshape_axis(x, 2, heads, x.shape[2] // heads), 1, 2)


def _masked(node: Node, scores: Blob, mask: Any) -> Blob:
    if mask.shape[-1] != scores.shape[3]:
        raise UnsupportedError("with a mask that is shorter than the keys")
    if node.types[3] == TensorProto.BOOL:
        node.net.may_hide_rows = isinstance(mask, Blob) or not mask.any(-1).all()
        return select(mask, scores, LOWEST)
    masked: Blob = add(scores, mask)
    return masked


def attention(node: Node) -> Blob:
    mask, *cache = node.inputs[3:] or [None]
    if any(x is not None for x in cache) or node.setting("softcap"):
        raise UnsupportedError("with a cache or a softcap")
    if max(node.setting(f"{side}_window_size", -1) for side in ("left", "right")) >= 0:
        raise UnsupportedError("with a window")
    query, *pair = (_by_head(node, index) for index in range(3))
    key, value = (moves.repeat(x, 1, query.shape[1] // x.shape[1]) for x in pair)
    scale = node.setting("scale", query.shape[3] ** -0.5)
    scores = affine(product(query, moves.swap(key, 2, 3)), scale)
    if mask is not None:
        scores = _masked(node, scores, mask)
    if node.setting("is_causal"):
        scores = add(scores, np.triu(np.full(scores.shape[2:], LOWEST), 1))
    y = product(guarded(scores.then("Softmax", softmax_param={"axis": 3}), 0), value)
    if node.x.rank == 4:
        return y
    return moves.reshape(moves.swap(y, 1, 2), (*y.shape[::2], y.shape[1] * y.shape[3]))


OPERATORS: dict[str, Importer] = {"Attention": attention}
