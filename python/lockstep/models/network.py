"""A net together with its weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from safetensors.numpy import save

from lockstep._arrays import FilePath
from lockstep._files import write_file
from lockstep.models.checkpoint import Tensors

Message = Any  # Of caffe_pb2.

NEW = "new."  # Starts the name of a tensor that the checkpoint does not give.


def module_of(tensor: str) -> str:
    """As the checkpoint names it: "fc" for "fc.weight", and for "new.fc.weight"."""
    return tensor.removeprefix(NEW).rpartition(".")[0]


def net_text(net: Message) -> str:
    """The prototxt, with a line for each layer."""
    style = {"as_one_line": True, "as_utf8": True, "use_short_repeated_primitives": True}
    layers = (f"layer {{ {text_format.MessageToString(layer, **style)} }}\n" for layer in net.layer)
    return "".join([text_format.MessageToString(type(net)(name=net.name), as_utf8=True), *layers])


@dataclass
class Network:
    """The first layer is the input, and has any preprocessing. The last layer gives the output.

    Each `param` block names a tensor of `weights`, which is a folder or else the tensors.
    """

    net: Message
    weights: Path | Tensors

    @property
    def input(self) -> str:
        return str(self.net.layer[0].top[0])

    @property
    def output(self) -> str:
        return str(self.net.layer[-1].top[0])

    @property
    def transform(self) -> Message:
        """How images are prepared, as a TransformationParameter."""
        return self.net.layer[0].transform_param

    @property
    def tensor_names(self) -> list[str]:
        return list(dict.fromkeys(spec.name for layer in self.net.layer for spec in layer.param))

    @property
    def trained_tensor_names(self) -> list[str]:
        """Running statistics are among them, unless they are fixed."""
        names = []
        for layer in self.net.layer:
            specs = layer.param[:2] if layer.bn_param.use_global_stats else layer.param
            names += [spec.name for spec in specs if spec.lr_mult]
        return list(dict.fromkeys(names))

    @property
    def trains_batch_norm(self) -> bool:
        return any(x.type == "BN" and not x.bn_param.use_global_stats for x in self.net.layer)

    def rename_output(self, name: str) -> None:
        self.net.layer[-1].top[0] = name

    def freeze(self, tensors: Collection[str]) -> None:
        """A batch norm that has any of these tensors also keeps its statistics."""
        for layer in self.net.layer:
            for spec in layer.param:
                if spec.name in tensors:
                    spec.lr_mult = 0
                    if layer.type == "BN":
                        layer.bn_param.use_global_stats = True

    def store_frozen_as(self, types: Mapping[str, str]) -> None:
        """Keeps frozen tensors in the 16 bits that `types` gives them, as safetensors does."""
        for layer in self.net.layer:
            for spec in layer.param:
                storage = {"BF16": spec.BF16, "F16": spec.FP16}.get(types.get(spec.name, ""))
                if storage and not spec.lr_mult:
                    spec.storage = storage

    def write(self, prototxt: FilePath) -> Path:
        """Returns the path of the weights. Those that no folder has go beside the prototxt."""
        write_file(Path(prototxt), net_text(self.net))
        if isinstance(self.weights, Path):
            return self.weights
        path = Path(prototxt).with_suffix(".safetensors")
        write_file(path, save(self.weights))
        return path
