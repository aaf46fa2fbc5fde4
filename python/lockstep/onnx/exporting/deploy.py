"""Makes a deploy net of any net: data layers become inputs, and losses and metrics go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lockstep import Error
from lockstep._core import outline_net, read_deploy_net
from lockstep.onnx.common import Array, Message, Shape, Shapes, check_names
from lockstep.onnx.exporting.sources import Source, describe_source, is_label, is_source
from lockstep.proto import caffe_pb2

SINKS = {"Accuracy", "MeanIoU", "Silence", "HDF5Output"}


class PlacedLayer(NamedTuple):
    config: Message
    line: str  # "net.prototxt:41"


@dataclass
class DeployNet:
    file: str
    name: str
    inputs: dict[str, Source]
    layers: list[PlacedLayer]
    outputs: list[str]

    def outline(
        self, shapes: Shapes | None = None, weights: str | None = None
    ) -> list[tuple[list[Shape], list[Array]]]:
        """For each layer, the shapes of its tops and, if there are weights, its blobs."""
        net = caffe_pb2.NetParameter()
        for name, source in self.inputs.items():
            feed = net.layer.add(name=name + " (input)", type="Input", top=[name])
            feed.input_param.shape.add(dim=(shapes or {}).get(name, source.shape))
        net.layer.extend(layer.config for layer in self.layers)
        lines = [self.file] * len(self.inputs) + [layer.line for layer in self.layers]
        layers = outline_net(net.SerializeToString(), self.file, lines, weights)
        return layers[len(self.inputs) :]


def make_deploy_net(file: str, shapes: Mapping[str, Shape], outputs: Sequence[str]) -> DeployNet:
    encoded, lines = read_deploy_net(file)
    net = caffe_pb2.NetParameter.FromString(encoded)
    layers = [PlacedLayer(*pair) for pair in zip(net.layer, lines)]
    _check_text(file, [net.name])
    for config, line in layers:
        _check_text(line, [config.name, config.type, *config.bottom, *config.top])
        if "" in config.top:  # ONNX reads it as a tensor that is left out.
            raise Error(f"{line}: a top has an empty name, which ONNX does not allow. Name it.")
    is_fed = any(is_source(layer.config) and layer.config.type != "DummyData" for layer in layers)
    sources = [
        layer
        for layer in layers
        if is_source(layer.config) and not (is_fed and _is_constant(layer.config))
    ]
    feeders = {top: layer for layer in sources for top in layer.config.top}
    others = [layer for layer in layers if layer not in sources]

    if outputs:
        tops = dict.fromkeys(top for layer in layers for top in layer.config.top)
        check_names(file, outputs, tops, "blob")
    else:
        others, outputs = _without_losses(others, feeders)
    if not outputs:
        raise Error(f"{file}: the TEST net computes nothing to export. Check its include rules.")
    kept, needed = _needed_by(outputs, others)
    check_names(file, shapes, [*feeders, *needed], "input")

    inputs = {}
    for name in [name for name in dict.fromkeys([*feeders, *needed]) if name in needed]:
        given = shapes.get(name)
        if name in feeders:
            inputs[name] = describe_source(*feeders[name], name, given)
        elif given:
            inputs[name] = Source(given)
        else:
            raise Error(
                f'{file}: no layer of the TEST net has a top "{name}" before it is read. Check the '
                "name and the include rules, or make it an input without any normalisation, as in "
                f"--input_shape {name}=1x3x224x224."
            )
    return DeployNet(file, net.name or Path(file).stem, inputs, kept, list(dict.fromkeys(outputs)))


def _check_text(place: str, names: Sequence[str | bytes]) -> None:
    for name in names:
        if isinstance(name, bytes):  # As Protobuf gives what it cannot decode.
            raise Error(f"{place}: the name {name!r} is not UTF-8, as ONNX needs. Change it.")


def _is_constant(config: Message) -> bool:
    fillers = config.dummy_data_param.data_filler
    return config.type == "DummyData" and all(filler.type == "constant" for filler in fillers)


def _without_losses(
    layers: list[PlacedLayer], feeders: dict[str, PlacedLayer]
) -> tuple[list[PlacedLayer], list[str]]:
    """Also gives the outputs: the predictions that were judged, and the tops that nothing reads."""
    labels = {name for name, layer in feeders.items() if is_label(layer.config, name)}
    verdicts: set[str] = set()
    outputs: dict[str, bool] = {}  # Whether it stays one even if a later layer reads it.
    kept = []
    for i, layer in enumerate(layers):
        config = layer.config
        bottoms = list(config.bottom)
        for name in bottoms:
            if not outputs.get(name):
                outputs.pop(name, None)
        if verdicts.intersection(bottoms):
            verdicts.update(config.top)
        elif _judges(config, layers[i + 1 :]):
            verdicts.update(config.top)
            computed = [name for name in bottoms if name not in feeders and name not in labels]
            count = {"Silence": 0, "ContrastiveLoss": 2}.get(config.type, 1)
            outputs.update(dict.fromkeys(computed[:count], True))
        else:
            kept.append(layer)
            if bottoms and labels.issuperset(bottoms):
                labels.update(config.top)
            else:
                outputs.update({name: outputs.get(name, False) for name in config.top})
    return kept, list(outputs)


def _judges(config: Message, later: list[PlacedLayer]) -> bool:
    if config.type in SINKS or config.type.endswith("Loss"):
        return True
    return any(config.loss_weight) and not any(
        top in layer.config.bottom for layer in later for top in config.top
    )


def _needed_by(
    outputs: Sequence[str], layers: list[PlacedLayer]
) -> tuple[list[PlacedLayer], list[str]]:
    """The layers that the outputs depend on, and the blobs that none of those makes."""
    needed = set(outputs)
    kept = []
    for layer in reversed(layers):
        if needed.intersection(layer.config.top):
            needed = needed.difference(layer.config.top).union(layer.config.bottom)
            kept.append(layer)
    return kept[::-1], sorted(needed)
