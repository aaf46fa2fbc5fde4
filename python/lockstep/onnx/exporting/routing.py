"""Exports the layers that reshape, join, cut and hand on blobs."""

from __future__ import annotations

import numpy as np

from lockstep.onnx.exporting.graph import END, INT64, Exporter, Extent, Layer, Value


def concat(layer: Layer) -> Value:
    config = layer.config.concat_param
    axis = config.concat_dim if config.HasField("concat_dim") else config.axis
    return layer.graph.op("Concat", *layer.bottoms, axis=axis)


def slice_(layer: Layer) -> list[Value]:
    config = layer.config.slice_param
    axis = config.slice_dim if config.HasField("slice_dim") else config.axis
    if not config.slice_point:
        return layer.graph.ops("Split", len(layer.tops), layer.x, axis=axis)
    points = [0, *config.slice_point, END]
    return [layer.x.slice(axis, start, end) for start, end in zip(points, points[1:])]


def flatten(layer: Layer) -> Value:
    config, x = layer.config.flatten_param, layer.x
    first, end = config.axis % x.rank, config.end_axis % x.rank + 1
    if (first, end) == (1, x.rank):
        return x.op("Flatten")
    merged = -1 if first in layer.tops[0].symbols else layer.tops[0].extents[first]
    return x.reshape([*x.dims[:first], merged, *x.dims[end:]])


def reshape(layer: Layer) -> Value:
    config, x, top = layer.config.reshape_param, layer.x, layer.tops[0]
    first = config.axis if config.axis >= 0 else x.rank + config.axis + 1
    end = x.rank if config.num_axes == -1 else first + config.num_axes
    middle = [dim or x.dims[first + i] for i, dim in enumerate(config.shape.dim)]
    dims = [*x.dims[:first], *middle, *x.dims[end:]]
    return x.reshape([dim if i in top.symbols else top.extents[i] for i, dim in enumerate(dims)])


def permute(layer: Layer) -> Value:
    order = list(layer.config.permute_param.order)
    return layer.x.op("Transpose", perm=order + [i for i in range(layer.x.rank) if i not in order])


def shuffle_channel(layer: Layer) -> Value:
    channels = np.arange(layer.x.extents[1]).reshape(layer.config.shuffle_channel_param.group, -1)
    return layer.x.op("Gather", channels.T.ravel().tolist(), axis=1)


def tile(layer: Layer) -> Value:
    repeats = [1] * layer.x.rank
    repeats[layer.config.tile_param.axis] = layer.config.tile_param.tiles
    return layer.x.op("Tile", repeats)


def crop(layer: Layer) -> Value:
    config, (x, model) = layer.config.crop_param, layer.bottoms
    axes = range(config.axis % x.rank, x.rank)
    for axis, offset in zip(axes, np.resize(config.offset or 0, len(axes)).tolist()):
        size = model.dims[axis]
        if isinstance(size, Extent):
            x = x.slice(axis, offset, x.graph.dims([size]).op("Add", [offset]))
        else:
            x = x.slice(axis, offset, offset + size)
    return x


def dummy_data(layer: Layer) -> list[Value]:
    """Only constants come here: other fillers make inputs."""
    fillers = layer.config.dummy_data_param.data_filler
    values = np.resize([filler.value for filler in fillers] or 0, len(layer.tops))
    return [layer.graph.op("Expand", x, list(top.extents)) for x, top in zip(values, layer.tops)]


LAYERS: dict[str, Exporter] = {
    "Concat": concat,
    "Slice": slice_,
    "Split": lambda layer: [layer.x] * len(layer.tops),
    "Flatten": flatten,
    "Reshape": reshape,
    "Permute": permute,
    "ShuffleChannel": shuffle_channel,
    "Tile": tile,
    "Crop": crop,
    "BatchReindex": lambda layer: layer.x.op("Gather", layer.bottoms[1].op("Cast", to=INT64)),
    "Gather": lambda layer: layer.bottoms,
    "Scatter": lambda layer: layer.bottoms,
    "Parameter": lambda layer: layer.graph.constant(layer.blobs[0]),
    "DummyData": dummy_data,
}
