"""From an ONNX file to a prototxt and its weights."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from lockstep import Error
from lockstep._arrays import FilePath, name_list
from lockstep._core import infer_shapes
from lockstep._files import check_output, staged
from lockstep.io import array_to_blobproto
from lockstep.onnx.common import LARGEST_MESSAGE, Array, Message, Shapes, checked_shapes
from lockstep.onnx.importing.learning import Learning
from lockstep.onnx.importing.model_file import ModelFile
from lockstep.onnx.importing.preprocessing import ByChannel, Preprocessing, Size
from lockstep.onnx.importing.translation import IMPORTERS, translate
from lockstep.proto import caffe_pb2


def import_model(
    model: FilePath,
    output: FilePath,
    *,
    input_shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    mean: ByChannel = None,
    std: ByChannel = None,
    resize: Size = None,
    frozen: Sequence[str] | None = None,
    learned: Sequence[str] | None = None,
) -> tuple[Path, Path]:
    """Writes `output`.prototxt and `output`.caffemodel, and gives their paths.

    `input_shapes` include the batch axis, and are needed where the file leaves another axis free.
    `outputs` name tensors of the graph, in place of its own outputs.
    `mean` and `std` are for RGB pixels from 0 to 1, and `resize` is the shorter side, or the height
    and the width. The predictor prepares images by them.
    `frozen` and `learned` are names of weights, with * for any text. They overrule the file.
    Raises lockstep.Error, and then writes nothing.
    """
    net_path, weights_path = _paths_for(os.fspath(output))
    for path in (net_path, weights_path):
        check_output(path, [model])
    preprocessing = Preprocessing(mean, std, resize)
    file = ModelFile(os.fspath(model), checked_shapes(input_shapes), name_list(outputs))
    learning = Learning(file, IMPORTERS, name_list(frozen), name_list(learned))
    net, _, arrays, *_ = translate(file, learning)
    preprocessing.record(net, file.path)
    if sum(array.nbytes for own in arrays for array in own) > LARGEST_MESSAGE:
        raise Error(f"{file.path}: the weights take more than the 2 GiB that a .caffemodel holds.")

    with staged(net_path) as stand_in:
        weights = stand_in.with_name(weights_path.name)
        weights.write_bytes(_weights_of(net, arrays).SerializeToString())
        stand_in.write_text(text_format.MessageToString(net, as_utf8=True), encoding="utf-8")
        # A damaged model may have weights that do not fit its shapes.
        rows = [(layer.SerializeToString(), file.path) for layer in net.layer]
        infer_shapes(file.path, rows, {}, str(weights))
    if folded := learning.folded_weights():
        warnings.warn(
            f'PyTorch has folded parameters into "{folded[0]}" of {file.path}. The outputs are the '
            "same, but to train those, export with optimize=False or do_constant_folding=False.",
            stacklevel=2,
        )
    return net_path, weights_path


def _paths_for(output: str) -> tuple[Path, Path]:
    if os.path.basename(output) in ("", ".", ".."):
        raise Error(f'"{output}" is a folder. Add a name, as in {Path(output, "net")}.')
    stem, suffix = os.path.splitext(output)
    if suffix.lower() == ".prototxt":
        return Path(output), Path(stem + ".caffemodel")
    if suffix.lower() == ".caffemodel":
        return Path(stem + ".prototxt"), Path(output)
    return Path(output + ".prototxt"), Path(output + ".caffemodel")


def _weights_of(net: Message, arrays: list[list[Array]]) -> Message:
    weights = caffe_pb2.NetParameter(name=net.name, layer=net.layer)
    for layer, own in zip(weights.layer, arrays):
        layer.blobs.extend(map(array_to_blobproto, own))
    return weights
