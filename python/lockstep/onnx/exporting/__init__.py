"""From a prototxt and its weights to an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import helper
from onnx.external_data_helper import set_external_data

import lockstep
from lockstep._arrays import FilePath, name_list
from lockstep._core import fork_of_type
from lockstep._files import check_output, staged
from lockstep.onnx.common import LARGEST_MESSAGE, Refusals, Shapes, UnsupportedError, checked_shapes
from lockstep.onnx.exporting import arithmetic, routing, sequences, windows
from lockstep.onnx.exporting.deploy import DeployNet, make_deploy_net
from lockstep.onnx.exporting.free_axes import find_free_axes
from lockstep.onnx.exporting.graph import Graph, Layer, Value

OPSET = 17
IR_VERSION = 8  # That of the opset, so that runtimes of its age take the file.
LARGEST_INLINE = 1024  # Bytes. Runtimes look for shapes and axes only in the model itself.
EXPORTERS = {**arithmetic.LAYERS, **routing.LAYERS, **sequences.LAYERS, **windows.LAYERS}


def export_model(
    model: FilePath,
    weights: FilePath | None,
    output: FilePath,
    *,
    input_shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
) -> None:
    """Writes the TEST phase of a deploy or training net as ONNX, with a free batch axis.

    `input_shapes` include the batch axis, and replace those of the file. `outputs` name blobs; by
    default they are those that only losses and metrics read, or no layer.
    Raises lockstep.Error, and then writes nothing.
    """
    check_output(output, [model, weights] if weights else [model])
    path = Path(output)
    net = make_deploy_net(os.fspath(model), checked_shapes(input_shapes), name_list(outputs))
    graph = _convert(net, os.fspath(weights or ""))
    result = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="Lockstep",
        producer_version=lockstep.__version__,
    )
    constants = result.graph.initializer
    if sum(len(tensor.raw_data) for tensor in constants) > LARGEST_MESSAGE:
        for tensor in constants:
            if len(tensor.raw_data) > LARGEST_INLINE:
                set_external_data(tensor, path.name + ".data")
    with staged(path) as stand_in:
        onnx.save(result, stand_in, "protobuf")


def _convert(net: DeployNet, weights: str) -> onnx.GraphProto:
    heading = f"{net.file}: these layers cannot be exported to ONNX."
    refusals = Refusals()
    places = [f'"{layer.config.name}" ({layer.line})' for layer in net.layers]
    for layer, place in zip(net.layers, places):
        if layer.config.type not in EXPORTERS:
            fork = fork_of_type(layer.config.type)
            refusals.add(layer.config.type + (f" from {fork}" if fork else ""), place)
        elif arithmetic.is_random(layer.config):
            refusals.add(f"{layer.config.type} that draws random numbers", place)
    refusals.check(heading)

    outline = net.infer_shapes(weights=weights)
    for layer, place, (tops, _) in zip(net.layers, places, outline):
        if arithmetic.uses_batch_statistics(layer.config) and tops[0][0] > 1:
            mixes = "whose use_global_stats or phase makes a sample depend on its batch"
            refusals.add(f"{layer.config.type} {mixes}", place)
    refusals.check(heading)
    input_shapes, top_shapes = find_free_axes(net, [shapes for shapes, _ in outline])
    graph = Graph({*net.inputs, *(top for layer in net.layers for top in layer.config.top)})
    blobs = {}
    for name, source in net.inputs.items():
        graph.scope = name + "_normalization"
        x = graph.input(name, input_shapes[name], source.description)
        blobs[name] = ((x - source.mean) * source.scale).shaped(x.shape)

    for layer, place, shapes, (_, arrays) in zip(net.layers, places, top_shapes, outline):
        config = layer.config
        graph.scope = config.name or config.type
        bottoms = [blobs[name] for name in config.bottom]
        try:
            made = EXPORTERS[config.type](Layer(graph, config, bottoms, arrays, shapes, layer.line))
        except UnsupportedError as error:
            refusals.add(f"{config.type} {error}", place)
            made = [Value(graph, "")] * len(shapes)
        for name, top, shape in zip(config.top, made if isinstance(made, list) else [made], shapes):
            blobs[name] = top.shaped(shape)
    refusals.check(heading)
    return graph.finish(net.name, blobs, net.outputs)
