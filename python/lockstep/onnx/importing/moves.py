"""Reshapes, cuts and repeats blobs in layers that serve any batch size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lockstep.onnx.common import Shape, UnsupportedError
from lockstep.onnx.importing.net import NO_BATCH, Batch, Blob

MOST_RUNS = 256  # Each takes a layer.


def replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def _batch_after_reshape(x: Blob, shape: Shape) -> Batch:
    outer = math.prod(x.shape[: x.batch.axis]) * x.batch.outer
    through = outer * x.net.batch_size
    places = [
        Batch(axis, outer // before)
        for axis in range(len(shape))
        if outer % (before := math.prod(shape[:axis])) == 0 and before * shape[axis] % through == 0
    ]
    if not places:
        raise UnsupportedError("that spreads the samples over several axes")
    # Only a batch of 1 leaves a choice. It likes an axis of its own, and does not join features.
    # Each choice keeps the samples apart, but a later operator along that axis is then refused.
    if len(places) == 1 or outer == 1:
        return places[0]
    alone = [place for place in places if shape[place.axis] == 1]
    return (alone or [place for place in places if place.axis < len(shape) - 1][::-1])[0]


def reshape(x: Blob, shape: Sequence[int], batch: Batch | None = None) -> Blob:
    shape = tuple(shape)
    if math.prod(shape) != math.prod(x.shape):
        raise ValueError(f"{x.shape} cannot become {shape}")
    batch = batch if x.has_batch else NO_BATCH
    if shape == x.shape and batch in (None, x.batch):
        return x
    batch = batch or _batch_after_reshape(x, shape)
    if x.layer.config.type == "Reshape":
        return reshape(x.layer.bottoms[0], shape, batch)
    dims = shape
    if x.has_batch:
        stays = batch.axis == x.batch.axis and shape[batch.axis] == x.shape[batch.axis]
        dims = replaced(shape, batch.axis, 0 if stays else -1)
    return x.then("Reshape", batch=batch, reshape_param={"shape": {"dim": dims}})


def reshape_axis(x: Blob, axis: int, *extents: int) -> Blob:
    """Puts none, one or several axes in the place of one that is not the batch axis."""
    moved = len(extents) - 1 if x.axis(axis) < x.batch.axis else 0
    return reshape(x, replaced(x.shape, axis, *extents), Batch(x.batch.axis + moved, x.batch.outer))


def unsqueeze(x: Blob, axes: Sequence[int]) -> Blob:
    rank = x.rank + len(axes)
    kept = sorted(set(range(rank)) - {range(rank)[axis] for axis in axes})
    shape = [x.shape[kept.index(axis)] if axis in kept else 1 for axis in range(rank)]
    return reshape(x, shape, Batch(kept[x.batch.axis], x.batch.outer) if x.has_batch else None)


def squeeze(x: Blob, axes: Sequence[int]) -> Blob:
    for axis in sorted(map(x.axis, axes), reverse=True):
        x = reshape_axis(x, axis)
    return x


def permute(x: Blob, order: Sequence[int]) -> Blob:
    order = [int(axis) for axis in order]
    if order == list(range(x.rank)):
        return x
    if x.layer.config.type == "Permute":
        earlier = x.layer.config.permute_param.order
        return permute(x.layer.bottoms[0], [earlier[axis] for axis in order])
    batch = Batch(order.index(x.batch.axis), x.batch.outer) if x.has_batch else NO_BATCH
    return x.then("Permute", batch=batch, permute_param={"order": order})


def swap(x: Blob, first: int, second: int) -> Blob:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def tile(x: Blob, axis: int, count: int) -> Blob:
    return x if count == 1 else x.then("Tile", tile_param={"axis": x.axis(axis), "tiles": count})


def repeat(x: Blob, axis: int, count: int) -> Blob:
    """Repeats each element in turn, where `tile` repeats the whole axis."""
    copies = tile(unsqueeze(x, [axis + 1]), axis + 1, count)
    return reshape(copies, replaced(x.shape, axis, x.shape[axis] * count), x.batch)


def expand(x: Blob, shape: Sequence[int]) -> Blob:
    x = unsqueeze(x, range(len(shape) - x.rank))
    for axis, extent in enumerate(np.broadcast_shapes(x.shape, tuple(shape))):
        x = tile(x, axis, extent // x.shape[axis])
    return x


def split(x: Blob, axis: int, sizes: Sequence[int]) -> list[Blob]:
    if len(sizes) == 1:
        return [x]
    settings = {"axis": x.axis(axis), "slice_point": np.cumsum(sizes[:-1]).tolist()}
    return x.net.add("Slice", [x], tops=len(sizes), slice_param=settings)


def cut(x: Blob, axis: int, start: int, end: int) -> Blob:
    config = x.layer.config
    is_tiled = config.type == "Tile" and config.tile_param.axis == axis
    if is_tiled and (start, end) == (0, x.layer.bottoms[0].shape[axis]):
        return x.layer.bottoms[0]
    sizes = [size for size in (start, end - start, x.shape[axis] - end) if size]
    return split(x, axis, sizes)[1 if start else 0]


def concat(parts: Sequence[Blob], axis: int) -> Blob:
    first, *others = parts
    if any(part.batch != first.batch for part in others):
        raise UnsupportedError("of tensors whose batch axes differ")
    return (
        first.then("Concat", *others, concat_param={"axis": first.axis(axis)}) if others else first
    )


def take(x: Blob, axis: int, indices: Sequence[int]) -> Blob:
    """Picks along an axis by indices that are not negative."""
    count, steps = len(indices), np.diff(indices)
    if count == 0:
        raise UnsupportedError("with an empty result")
    if count > 2 and (step := int(steps[0])) > 1 and np.all(steps == step):
        start = min(indices[0], x.shape[axis] - count * step)
        if start < 0:
            return concat([take(x, axis, indices[:-1]), take(x, axis, indices[-1:])], axis)
        groups = reshape_axis(cut(x, axis, start, start + count * step), axis, count, step)
        return squeeze(take(groups, axis + 1, [indices[0] - start]), [axis + 1])
    runs = np.split(np.array(indices), np.flatnonzero(steps != 1) + 1)
    if len(runs) > MOST_RUNS:
        raise UnsupportedError(f"of more than {MOST_RUNS} separate parts")
    return concat([cut(x, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)
