"""The deploy net that the exporter translates. The engine's make_deploy_net derives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lockstep import Error, _core
from lockstep.onnx.common import Array, Message, Shape, Shapes, check_names
from lockstep.onnx.exporting.sources import Source, describe_source
from lockstep.proto import caffe_pb2


class PlacedLayer(NamedTuple):
    config: Message
    line: str  # "net.prototxt:41"

    @classmethod
    def parse(cls, row: tuple[bytes, str]) -> PlacedLayer:
        return cls(caffe_pb2.LayerParameter.FromString(row[0]), row[1])


@dataclass
class DeployNet:
    file: str
    name: str
    inputs: dict[str, Source]
    layers: list[PlacedLayer]
    outputs: list[str]

    def infer_shapes(
        self, shapes: Shapes | None = None, weights: str | None = None
    ) -> list[tuple[list[Shape], list[Array]]]:
        """For each layer, the shapes of its tops and, if there are weights, its blobs."""
        given = shapes or {}
        inputs = {name: tuple(given.get(name, own.shape)) for name, own in self.inputs.items()}
        rows = [(config.SerializeToString(), line) for config, line in self.layers]
        return _core.infer_shapes(self.file, rows, inputs, weights)


def make_deploy_net(file: str, shapes: Mapping[str, Shape], outputs: Sequence[str]) -> DeployNet:
    encoded_name, rows = _core.read_test_net(file)
    try:
        net_name = encoded_name.decode()
    except UnicodeDecodeError:
        raise _not_utf8(file, encoded_name) from None
    whole = [PlacedLayer.parse(row) for row in rows]
    for layer in whole:
        _check_names(layer)
    needed, layers, chosen = _core.make_deploy_net(file, rows, list(outputs))
    if not chosen:
        raise Error(f"{file}: the TEST net computes nothing to export. Check its include rules.")
    first_tops = [top for config, _ in whole if not config.bottom for top in config.top]
    check_names(file, shapes, [*first_tops, *(name for name, _ in needed)], "input")

    inputs = {}
    for name, feeder in needed:
        given = shapes.get(name)
        if feeder:
            inputs[name] = describe_source(*PlacedLayer.parse(feeder), name, given)
        elif given:
            inputs[name] = Source(given)
        else:
            raise Error(
                f'{file}: no layer of the TEST net has a top "{name}" before it is read. Check the '
                "name and the include rules, or make it an input without any normalisation, as in "
                f"--input_shape {name}=1x3x224x224."
            )
    kept = [PlacedLayer.parse(row) for row in layers]
    return DeployNet(file, net_name or Path(file).stem, inputs, kept, list(dict.fromkeys(chosen)))


def _not_utf8(place: str, name: bytes) -> Error:
    return Error(f"{place}: the name {name!r} is not UTF-8, as ONNX needs. Change it.")


def _check_names(layer: PlacedLayer) -> None:
    config, line = layer
    for name in [config.name, config.type, *config.bottom, *config.top]:
        if isinstance(name, bytes):  # As Protobuf gives what it cannot decode.
            raise _not_utf8(line, name)
    if "" in config.top:  # ONNX reads it as a tensor that is left out.
        raise Error(f"{line}: a top has an empty name, which ONNX does not allow. Name it.")
