"""Any model of timm, through PyTorch and the ONNX import, with its tensors' names kept."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lockstep import Error
from lockstep.models.checkpoint import Checkpoint, Tensors
from lockstep.models.config import read_json
from lockstep.models.image_model import TimmModel
from lockstep.models.net_writer import HEAD_FILLER
from lockstep.models.network import NEW, Message, Network, module_of
from lockstep.proto import caffe_pb2

if TYPE_CHECKING:
    from lockstep.onnx.importing.translation import Imported


class ImportedTimmModel(TimmModel):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        if not all(map(find_spec, ("timm", "onnx"))):
            raise self.config.unsupported(
                "architecture",
                "Of timm's models only the plain ResNets are built in. For this one, run: pip "
                "install timm onnx",
            )
        heads = self.pretrained.values.get("classifier") or "head"
        self.heads = (heads,) if isinstance(heads, str) else tuple(heads)
        has_batch_norm = any(name.endswith(".running_mean") for name in checkpoint.shapes)
        self.learning_rate = 1e-3 if has_batch_norm else 1e-4

    def classifier(self, new_outputs: int | None = None, training: bool = False) -> Network:
        if not new_outputs:
            self.require_head()
        network = self._imported(new_outputs, training)
        if new_outputs:
            self._renew_heads(network)
        return network

    def image_embedder(self) -> Network:
        return self._imported(0, training=False)

    def _imported(self, classes: int | None, training: bool) -> Network:
        from lockstep.onnx.importing.learning import Learning
        from lockstep.onnx.importing.model_file import ModelFile
        from lockstep.onnx.importing.translation import IMPORTERS, translate

        prepared = self.preprocessing()
        with tempfile.TemporaryDirectory(prefix="lockstep-") as scratch:
            path = Path(scratch, "timm.onnx")
            flags = [f"--side={prepared.size[0]}", *["--training"] * training]
            self._export(path, flags if classes is None else [*flags, f"--classes={classes}"])
            parameters = set(read_json(path.with_suffix(".json"), list))
            try:
                file = ModelFile(str(path), {}, [])
                learned = [name for name in file.weights if name in parameters]
                frozen = [name for name in file.weights if name not in parameters]
                frozen = [name for name in frozen if not name.endswith(".running_mean")]
                imported = translate(file, Learning(file, IMPORTERS, frozen, learned))
            except Error as error:
                reason = str(error).removeprefix(f"{path}: ")
                raise self.config.unsupported(
                    "architecture", f"Its import fails: {reason}"
                ) from None
        network = _with_source_names(imported, self.checkpoint.tensors())
        network.net.name = self.config.get("architecture", "")
        network.net.layer[0].MergeFrom(caffe_pb2.LayerParameter(transform_param=prepared.transform))
        return network

    def _export(self, path: Path, flags: list[str]) -> None:
        program = [sys.executable, "-m", "lockstep.models.timm_export"]
        run = subprocess.run(
            [*program, *flags, self.checkpoint.folder, path],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if run.returncode:
            lines = [line for line in run.stderr.splitlines() if line[:1].isalpha()]
            reason = next((line for line in lines[::-1] if "Error" in line), f"{run.returncode}")
            raise self.config.unsupported("architecture", f"PyTorch cannot export it: {reason}")

    def _renew_heads(self, network: Network) -> None:
        assert isinstance(network.weights, dict)
        matrices = {f"{head}.weight" for head in self.heads}
        layers = [x for x in network.net.layer if x.param and x.param[0].name in matrices]
        if not layers:
            raise self.pretrained.unsupported("classifier", "The net has no such layer.")
        for layer in layers:
            product = layer.convolution_param if layer.type == "Convolution" else None
            (product or layer.inner_product_param).weight_filler.CopyFrom(
                caffe_pb2.FillerParameter(**HEAD_FILLER)
            )
        for layer in network.net.layer:
            for spec in layer.param:
                if module_of(spec.name) in self.heads:
                    network.weights.pop(spec.name, None)
                    spec.name = NEW + spec.name


def _with_source_names(imported: Imported, source: Tensors) -> Network:
    """Names each blob after its tensor, which it then holds in the order of the source."""
    tensors: Tensors = {}
    for layer, weights, arrays in zip(imported.net.layer, imported.weights, imported.arrays):
        for number, (weight, array) in enumerate(zip(weights, arrays)):
            spec = layer.param[number] if number < len(layer.param) else layer.param.add()
            spec.name = weight.name or f"{layer.name}.{number}"
            if array is not weight.array:  # The import has turned it into Caffe's order.
                layer.inner_product_param.transpose = True
            tensors.setdefault(spec.name, np.array(weight.array, order="C"))
    layers = list(imported.net.layer)
    for norm in [layer for layer in layers if layer.type == "BatchNorm"]:
        readers = [layer for layer in layers if norm.top[0] in layer.bottom]
        is_pair = len(readers) == 1 and readers[0].type == "Scale" and len(readers[0].param) == 2
        if _become_bn(norm, readers[0] if is_pair else None, tensors, source) and is_pair:
            layers.remove(readers[0])
    return Network(caffe_pb2.NetParameter(layer=layers), tensors)


def _become_bn(norm: Message, scale: Message | None, tensors: Tensors, source: Tensors) -> bool:
    """Caffe's BatchNorm keeps sums of statistics, whereas BN holds PyTorch's four tensors."""
    mean = norm.param[0].name.removesuffix("/mean")
    statistics = [mean, mean.removesuffix("mean") + "var"]
    if not all(name in source for name in statistics):
        return False  # It standardises weights, and has no running statistics.
    for spec in norm.param:
        tensors.pop(spec.name, None)
    tensors |= {name: source[name] for name in statistics}  # The export has moved them.
    del norm.param[:]
    if scale:
        norm.param.extend(scale.param)
        norm.top[0] = scale.top[0]
    for number, fill in () if scale else enumerate((np.ones_like, np.zeros_like)):
        tensors[norm.param.add(name=f"{norm.name}.{number}", lr_mult=0).name] = fill(source[mean])
    norm.param.extend(caffe_pb2.ParamSpec(name=name) for name in statistics)
    old = norm.batch_norm_param
    settings = {"eps": old.eps, "momentum": old.moving_average_fraction, "engine": "CUDNN"}
    settings["use_global_stats"] = old.use_global_stats or None
    norm.bn_param.CopyFrom(caffe_pb2.BNParameter(**settings))
    norm.ClearField("batch_norm_param")
    norm.type = "BN"
    return True
