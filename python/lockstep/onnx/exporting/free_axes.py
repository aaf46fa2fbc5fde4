"""Finds the axes that follow the batch, by asking for the net's shapes with larger inputs."""

from __future__ import annotations

import warnings

from lockstep import Error
from lockstep.onnx.common import Names, Shape
from lockstep.onnx.exporting.arithmetic import uses_batch_statistics
from lockstep.onnx.exporting.deploy import DeployNet
from lockstep.onnx.exporting.graph import FreeShape

Axes = dict[str, int]  # One of each of some inputs, which grow together.
TopShapes = list[list[Shape]]


def find_free_axes(
    net: DeployNet, tops: TopShapes
) -> tuple[dict[str, FreeShape], list[list[FreeShape]]]:
    """Gives the shapes of the inputs and of each layer's tops, with their symbols."""
    inputs = {name: source.shape for name, source in net.inputs.items()}
    input_symbols: dict[str, dict[int, str]] = {name: {} for name in inputs}
    top_symbols: list[list[dict[int, str]]] = [[{} for _ in shapes] for shapes in tops]
    names = Names()
    obstacles = {}
    for stem, axes in _candidates(net, tops):
        fixed = {name: axis for name, axis in axes.items() if axis not in input_symbols[name]}
        if not fixed:
            continue
        try:
            grown = net.infer_shapes({name: _doubled(inputs[name], i) for name, i in axes.items()})
            if stem == "batch":
                first = {name for name, axis in axes.items() if axis == 0}
                _require_separate_samples(net, first, tops, [shapes for shapes, _ in grown])
        except Error as error:
            obstacles.update(dict.fromkeys(fixed, error))
            continue
        symbol = names.take(stem)
        for name, axis in fixed.items():
            input_symbols[name][axis] = symbol
            extent = inputs[name][axis]
        for before, (after, _), symbols in zip(tops, grown, top_symbols):
            for old, new, own in zip(before, after, symbols):
                for i in (i for i in range(len(old)) if old[i] != new[i]):
                    is_same = (old[i], new[i]) == (extent, 2 * extent) and i not in own
                    own[i] = symbol if is_same else ""

    for name, obstacle in obstacles.items():
        if not input_symbols[name]:
            warnings.warn(f'"{name}" keeps its batch size. With another, {obstacle}', stacklevel=4)
    return (
        {name: FreeShape(shape, input_symbols[name]) for name, shape in inputs.items()},
        [list(map(FreeShape, shapes, symbols)) for shapes, symbols in zip(tops, top_symbols)],
    )


def _require_separate_samples(
    net: DeployNet, inputs: set[str], tops: TopShapes, grown_tops: TopShapes
) -> None:
    """Raises Error at a layer that takes a larger batch of these inputs, but mixes its samples."""
    sizes = {net.inputs[name].shape[:1] for name in inputs}
    batched = set(inputs)  # The blobs whose first axis is the batch and nothing else.
    for (config, line), shapes, grown in zip(net.layers, tops, grown_tops):
        if batched.intersection(config.bottom[:1]):
            place, settings = f'{line}: layer "{config.name}"', config.reshape_param
            if uses_batch_statistics(config):
                raise Error(f"{place} would use the statistics of its batch.")
            if settings.axis == 0 and (first := max(settings.shape.dim[:1], default=0)) > 0:
                raise Error(f"{place} sets the first axis to {first}. Write 0 there.")
        batched.difference_update(config.top)
        for top, old, new in zip(config.top, shapes, grown):
            if old[:1] in sizes and old[:1] != new[:1]:
                batched.add(top)


def _doubled(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :])


def _candidates(net: DeployNet, tops: TopShapes) -> list[tuple[str, Axes]]:
    """Each input's first axis by itself, as for images and regions, and then several together."""
    shapes = {name: source.shape for name, source in net.inputs.items() if source.shape}
    for layer, outputs in zip(net.layers, tops):
        if layer.config.type in ("RNN", "LSTM"):
            steps, streams = outputs[0][:2]
            timed = [name for name, shape in shapes.items() if shape[:2] == (steps, streams)]
            states = [name for name, shape in shapes.items() if shape[:2] == (1, streams)]
            fixed = [name for name, shape in shapes.items() if shape[0] == streams]
            # With one step, the first states look like sequences.
            sequences = [name for name in timed if name not in layer.config.bottom[2:]]
            return [
                ("steps", dict.fromkeys(sequences, 0)),
                ("batch", {**dict.fromkeys(fixed, 0), **dict.fromkeys(timed + states, 1)}),
            ]
    return [*(("batch", {name: 0}) for name in shapes), ("batch", dict.fromkeys(shapes, 0))]
