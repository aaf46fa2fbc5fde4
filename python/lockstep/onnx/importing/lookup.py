"""Imports the operators that pick by index. A table of weights stays that table."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep.onnx.common import Array, UnsupportedError
from lockstep.onnx.importing import algebra, moves, pytorch
from lockstep.onnx.importing.elementwise import TRUNCATION, detached
from lockstep.onnx.importing.folding import folded
from lockstep.onnx.importing.net import Batch, Blob, Net, fixed
from lockstep.onnx.importing.node import Importer, Node


def _fixed_indices(net: Net, places: Array) -> Blob:
    """They are stored as a vector, which keeps its 32 bits in any precision."""
    return moves.reshape(net.parameter(fixed(np.ravel(places))), np.shape(places))


def _rows_of(table: Blob, indices: Blob) -> Blob:
    """Looks up a table that has no batch."""
    width = math.prod(table.shape[1:])
    if indices.has_batch and (own := table.as_weight((table.shape[0], width))):
        settings = {"input_dim": table.shape[0], "num_output": width, "bias_term": False}
        rows = indices.then("Embed", weights=[own], embed_param=settings)
    else:
        outer = math.prod(indices.shape[: indices.batch.axis]) * indices.batch.outer
        listed = moves.reshape(indices, [math.prod(indices.shape)], Batch(0, outer))
        rows = table.then("BatchReindex", listed)
    return moves.reshape(rows, indices.shape + table.shape[1:], indices.batch)


def _looked_up(node: Node, axis: int) -> Blob:
    table, indices = node.x, node.inputs[1]
    if not isinstance(indices, Blob):
        indices = _fixed_indices(node.net, np.arange(table.shape[axis])[indices])
    elif indices.layer.config.type == TRUNCATION:
        [indices] = indices.layer.bottoms
    others = [i for i in range(table.rank) if i != axis]
    rows = _rows_of(moves.permute(table, [axis, *others]), indices)
    if (padding := pytorch.padding_index(node.proto)) is not None:
        is_word = moves.unsqueeze(algebra.affine(indices, shift=-padding).then("AbsVal"), [-1])
        rows = algebra.select(is_word, rows, detached(rows))
    end = indices.rank + axis
    return moves.permute(
        rows, [*range(indices.rank, end), *range(indices.rank), *range(end, rows.rank)]
    )


def gather(node: Node) -> Blob:
    data = node.x
    axis = range(data.rank)[node.setting("axis", 0)]
    if not data.has_batch:
        return _looked_up(node, axis)
    indices = np.arange(data.shape[axis])[node.constant(1)]
    picked = moves.take(data, axis, np.ravel(indices).tolist())
    if axis == data.batch.axis and indices.ndim > 0:  # All of it, or take would have refused.
        return moves.reshape(picked, moves.replaced(data.shape, axis, *indices.shape))
    return moves.reshape_axis(picked, axis, *indices.shape)


def rearranged_weights(node: Node) -> Any:
    """Learns what the operator picks by giving it the elements' places, counted from 1."""
    x, count = node.x, math.prod(node.x.shape)
    if x.has_batch:
        raise UnsupportedError("other than of weights")
    settings = map(node.constant, range(1, len(node.inputs)))
    [places] = folded(replace(node, inputs=[np.arange(1, count + 1).reshape(x.shape), *settings]))
    indices = _fixed_indices(node.net, np.maximum(places - 1, 0))
    return algebra.multiply(_rows_of(moves.reshape(x, [count]), indices), places > 0)


OPERATORS: dict[str, Importer] = {
    "Gather": gather,
    **dict.fromkeys(["GatherElements", "GatherND", "Trilu"], rearranged_weights),
}
