"""Imports the operators that reshape, join and cut."""

from __future__ import annotations

import math

import numpy as np

from lockstep.onnx.importing import algebra, moves
from lockstep.onnx.importing.net import Blob
from lockstep.onnx.importing.node import Importer, Node
from lockstep.onnx.importing.places import simplified


def reshape(node: Node) -> Blob:
    x = node.x
    shape = [size or x.shape[axis] for axis, size in enumerate(node.setting("shape", index=1))]
    rest = math.prod(x.shape) // abs(math.prod(shape))
    return moves.reshape(x, [rest if size == -1 else size for size in shape])


def flatten(node: Node) -> Blob:
    axis, shape = node.setting("axis", 1), node.x.shape
    return moves.reshape(node.x, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def squeeze(node: Node) -> Blob:
    x = node.x
    ones = [axis for axis in range(x.rank) if x.shape[axis] == 1 and axis != x.batch.axis]
    return moves.squeeze(x, node.setting("axes", ones, 1))


def transpose(node: Node) -> Blob:
    return simplified(moves.permute(node.x, node.setting("perm", range(node.x.rank)[::-1])))


def concat(node: Node) -> Blob:
    like = max((x for x in node.inputs if isinstance(x, Blob)), key=lambda x: x.has_batch)
    parts = [
        x if isinstance(x, Blob) and x.has_batch == like.has_batch else algebra.as_blob(x, like)
        for x in node.inputs
        if math.prod(x.shape)
    ]
    return moves.concat(parts, node.setting("axis"))


def split(node: Node) -> list[Blob]:
    axis, count = node.setting("axis", 0), len(node.proto.output)
    extent = node.x.shape[axis]
    each = math.ceil(extent / count)
    even = [each] * (count - 1) + [extent - each * (count - 1)]
    return moves.split(node.x, axis, node.setting("split", even, 1))


def split_to_sequence(node: Node) -> Blob:
    """Gives a stand-in, whose bottoms are the parts."""
    x, axis, sizes = node.x, node.setting("axis", 0), node.setting("", 1, 1)
    if isinstance(sizes, int):
        sizes = np.diff([*range(0, x.shape[axis], sizes), x.shape[axis]]).tolist()
    parts = moves.split(x, axis, sizes)
    if node.constant(1) is None and not node.setting("keepdims", 1):
        parts = [moves.squeeze(part, [axis]) for part in parts]
    return x.net.stand_in("", "SplitToSequence, other than for a SequenceAt", parts, x.shape)


def slice_(node: Node) -> Blob:
    x, starts, ends = node.x, node.setting("starts", index=1), node.setting("ends", index=2)
    axes, steps = node.setting("axes", range(len(ends)), 3), node.setting("", [1] * len(ends), 4)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        x = moves.take(x, axis % x.rank, range(x.shape[axis])[start:end:step])
    return x


def tile(node: Node) -> Blob:
    x = node.x
    for axis, count in enumerate(node.setting("repeats", index=1)):
        x = moves.tile(x, axis, count)
    return x


def pad(node: Node) -> Blob:
    x, pads, mode = node.x, node.setting("pads", index=1), node.setting("mode", "constant")
    axes = node.setting("axes", range(x.rank), 3)
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        axis %= x.rank
        x = moves.cut(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        margins = max(before, 0), max(after, 0)
        if mode == "constant":
            x = algebra.pad(x, axis, *margins, np.asarray(node.setting("value", 0, 2)).item())
        else:
            x = moves.take(x, axis, np.pad(np.arange(x.shape[axis]), margins, mode).tolist())
    return x


def depth_to_space(node: Node) -> Blob:
    size, (samples, channels, height, width) = node.setting("blocksize"), node.x.shape
    depth = channels // size**2
    if node.setting("mode") == "CRD":
        y = moves.permute(moves.reshape_axis(node.x, 1, depth, size, size), (0, 1, 4, 2, 5, 3))
    else:
        y = moves.permute(moves.reshape_axis(node.x, 1, size, size, depth), (0, 3, 4, 1, 5, 2))
    return moves.reshape(y, (samples, depth, height * size, width * size))


def space_to_depth(node: Node) -> Blob:
    size, (samples, channels, height, width) = node.setting("blocksize"), node.x.shape
    y = moves.reshape(node.x, (samples, channels, height // size, size, width // size, size))
    order = (0, 1, 3, 5, 2, 4) if node.setting("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    shape = (samples, channels * size**2, height // size, width // size)
    return moves.reshape(moves.permute(y, order), shape)


OPERATORS: dict[str, Importer] = {
    "Reshape": reshape,
    "Flatten": flatten,
    "Squeeze": squeeze,
    "Unsqueeze": lambda node: moves.unsqueeze(node.x, np.ravel(node.setting("axes", index=1))),
    "Transpose": transpose,
    "Concat": concat,
    "Split": split,
    "SplitToSequence": split_to_sequence,
    "SequenceAt": lambda node: node.x.layer.bottoms[node.constant(1).item()],
    "Slice": slice_,
    "Expand": lambda node: moves.expand(node.x, node.setting("shape", index=1)),
    "Tile": tile,
    "Pad": pad,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
}
