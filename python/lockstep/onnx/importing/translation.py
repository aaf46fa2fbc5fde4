"""Follows the nodes in order: folds those of constants, and turns the others into layers."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lockstep import Error
from lockstep.onnx.common import Array, Message, Refusals, UnsupportedError
from lockstep.onnx.importing import dense, elementwise, shaping, windows
from lockstep.onnx.importing.model_file import STANDARD_DOMAINS, ModelFile, names_read_by
from lockstep.onnx.importing.net import Blob, Net
from lockstep.onnx.importing.node import Node

IMPORTERS = {**dense.OPERATORS, **elementwise.OPERATORS, **shaping.OPERATORS, **windows.OPERATORS}
GIVE_INTEGERS = {"ArgMax", "Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual"}
# What NumPy raises for a damaged model, whose shapes ONNX's checker does not look at.
MISFITS = (ArithmeticError, LookupError, MemoryError, RuntimeError, TypeError, ValueError)
NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Loop", "Scan", "If")


class Unknown(Enum):
    """What follows an unsupported node, where even its shape cannot be told."""

    BLOB = auto()
    CONSTANT = auto()


class Imported(NamedTuple):
    net: Message
    arrays: list[list[Array]]  # Of each layer.
    guessed_batch: bool


def translate(file: ModelFile) -> Imported:
    """Follows a free batch at two sizes. With 1, a Reshape would not show where it goes."""
    if not file.has_free_batch:
        return Translation(file).finish()
    try:
        first, second = (Translation(file, batch).finish() for batch in (2, 3))
        pairs = zip(chain(*first.arrays), chain(*second.arrays))
        if first.net != second.net or not all(np.array_equal(a, b) for a, b in pairs):
            raise Error(f"{file.path} computes with the size of its batch, so no net serves all.")
    except Error as error:
        try:
            Translation(file).finish()
        except Error:
            raise error from None
        flags = (f"--input_shape {x}={'x'.join(map(str, n))}" for x, n in file.shapes.items())
        raise Error(
            f"{error}\nIf the model is meant for one sample at a time, give {' '.join(flags)}."
        ) from None
    return first


class Translation:
    def __init__(self, file: ModelFile, batch_factor: int = 1) -> None:
        traced = {name: (batch_factor * n, *rest) for name, (n, *rest) in file.shapes.items()}
        self.file = file
        self.net = Net(math.gcd(*(shape[0] for shape in traced.values())))
        self._refusals = Refusals()
        self._stranded: list[Blob] = []  # What unsupported nodes read.
        self._readers = Counter([*file.outputs, *(x for n in file.nodes for x in names_read_by(n))])
        self._values: dict[str, Any] = {"": None}
        self._origins: dict[str, str] = {}  # For a constant, the weights that it was made of.
        self._integers = set()
        for name, declared in file.inputs.items():
            self._values[name] = self.net.input(name, file.shapes[name], traced[name])
            if declared.type.tensor_type.elem_type not in elementwise.FLOAT_TYPES:
                self._integers.add(name)
        self._follow(file.nodes, [x for x in file.weights.values() if x.name in file.read])

    def finish(self) -> Imported:
        outputs = {name: self._values[name] for name in self.file.outputs}
        for name, value in outputs.items():
            if isinstance(value, np.ndarray):
                self._refusals.add("An output that is a constant", f'"{name}"')
        blobs = [value for value in outputs.values() if isinstance(value, Blob)]
        for layer in self.net.needed_by(blobs + self._stranded):
            if layer.obstacle:
                self._refusals.add(layer.obstacle, layer.place)
        self._refusals.check(f"{self.file.path}: these operators cannot be imported.")
        net, arrays = self.net.finish(Path(self.file.path).stem, outputs)
        return Imported(net, arrays, self.net.guessed_batch)

    def _follow(self, nodes: list[Message], weights: list[Message]) -> None:
        for tensor in weights:
            try:
                self._values[tensor.name] = numpy_helper.to_array(tensor)
            except MISFITS as error:
                raise Error(f'{self.file.path}: "{tensor.name}" is damaged: {error}.') from error
            self._origins[tensor.name] = tensor.name
        for proto in nodes:
            self.net.place = f'"{proto.name or proto.output[0]}"'
            node = Node(
                proto,
                self.file.opset,
                [self._values[name] for name in proto.input],
                [not name or self._is_integer(name) for name in proto.input],
                [self._readers[name] == 1 for name in proto.input],
            )
            try:
                results = self._translate(node)
                if any(self._readers[name] for name in proto.output[len(results) :]):
                    raise UnsupportedError("whose further outputs are read")
            except UnsupportedError as error:
                kind = f"{proto.domain}.{proto.op_type}".lstrip(".")
                self._refusals.add(f"{kind} {error}".rstrip(), self.net.place)
                self._stranded += [x for x in node.inputs if isinstance(x, Blob)]
                results = self._stand_ins(node)
            except MISFITS as error:
                raise Error(
                    f"{self.file.path}: node {self.net.place} ({proto.op_type}) does not fit its "
                    f"inputs: {error}. Check that ONNX Runtime runs the model."
                ) from error
            self._values.update((name, x) for name, x in zip(proto.output, results) if name)

    def _is_integer(self, name: str) -> bool:
        value = self._values[name]
        return (
            value.dtype.kind in "biu" if isinstance(value, np.ndarray) else name in self._integers
        )

    def _translate(self, node: Node) -> list[Any]:
        proto, kind = node.proto, node.proto.op_type
        if proto.domain not in STANDARD_DOMAINS:
            raise UnsupportedError
        if not self.file.schema_of(proto):
            raise UnsupportedError(f"that onnx {onnx.__version__} lacks in opset {node.opset}")
        if kind in ("Shape", "Size"):
            return [_measured(node)]
        if kind == "If" and isinstance(node.inputs[0], np.ndarray):
            branch = node.setting("then_branch" if node.inputs[0] else "else_branch")
            self._follow(branch.node, branch.initializer)
            return [self._values[output.name] for output in branch.output]
        if kind == "CastLike" and isinstance(node.inputs[1], Blob):
            node.inputs[1] = np.zeros(1, np.int64 if node.is_integer[1] else "f")

        origins = [self._origins[name] for name in proto.input if name in self._origins]
        is_known = not any(isinstance(x, Unknown) for x in node.inputs)
        is_computed = any(isinstance(x, Blob) or x is Unknown.BLOB for x in node.inputs)
        if not is_computed and not kind.startswith(NEVER_FOLDED):
            self._origins.update((name, origin) for name in proto.output for origin in origins[:1])
            return _folded(node) if is_known else [Unknown.CONSTANT] * len(proto.output)
        if kind not in IMPORTERS:
            raise UnsupportedError
        if not is_known:
            self._stranded += [x for x in node.inputs if isinstance(x, Blob)]
            return [Unknown.BLOB] * len(proto.output)

        # PyTorch names weights after their modules, as "layer1.0.conv1.weight".
        modules = [name.rpartition(".")[0] for name in origins if "." in name and name[0] != "/"]
        self.net.stem = next(filter(None, [*modules, proto.name.lstrip("/"), proto.output[0]]))
        self.net.reads_weights = bool(origins)
        made = IMPORTERS[kind](node)
        results = made if isinstance(made, list) else [made]
        to = node.setting("to", TensorProto.INT64 if all(node.is_integer) else TensorProto.FLOAT)
        if kind in GIVE_INTEGERS or to not in elementwise.FLOAT_TYPES:
            self._integers.update(proto.output)
        return list(results)

    def _stand_ins(self, node: Node) -> list[Any]:
        """Has ONNX tell a refused node's shapes, so that later nodes can be judged as well."""
        proto, types = node.proto, {}
        given = {name: x for name, x in zip(proto.input, node.inputs) if hasattr(x, "shape")}
        data = {n: numpy_helper.from_array(x) for n, x in given.items() if not isinstance(x, Blob)}
        with suppress(Exception):  # Any failure only leaves the shapes unknown.
            for name, x in given.items():
                of_blob = TensorProto.INT64 if name in self._integers else TensorProto.FLOAT
                number = data[name].data_type if name in data else of_blob
                types[name] = helper.make_tensor_type_proto(number, x.shape)
            schema = self.file.schema_of(proto)
            types = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        bottoms = [x for x in node.inputs if isinstance(x, Blob)]
        shapes = (
            tuple(dim.dim_value for dim in types[name].tensor_type.shape.dim)
            if name in types
            else ()
            for name in proto.output
        )
        return [
            self.net.stand_in("", "", bottoms, shape) if shape and all(shape) else Unknown.BLOB
            for shape in shapes
        ]


def _folded(node: Node) -> list[Array]:
    proto, opset = node.proto, node.opset
    if proto.op_type == "Identity":
        return node.inputs
    if proto.op_type == "Constant" and node.setting("value") is not None:
        return [numpy_helper.to_array(node.setting("value"))]
    if proto.op_type == "BatchNormalization" and opset < 14:
        # It standardises weights. The evaluator does not see that further outputs mean training.
        mode = {"epsilon": node.setting("epsilon"), "training_mode": int(len(proto.output) > 1)}
        proto, opset = helper.make_node(proto.op_type, proto.input, proto.output[:1], **mode), 14
    # Given a bare node, the evaluator would ignore the opset.
    feeds = {name: x for name, x in zip(proto.input, node.inputs) if name}
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names]
        for names in (feeds, proto.output)
    )
    graph = helper.make_graph([proto], "", inputs, outputs)
    try:
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    except NotImplementedError as error:
        raise UnsupportedError from error
    return [x if isinstance(x, list) else np.asarray(x) for x in results]


def _measured(node: Node) -> Any:
    if isinstance(node.inputs[0], Unknown):
        return Unknown.CONSTANT
    shape = node.inputs[0].shape
    if node.proto.op_type == "Size":
        return np.array(math.prod(shape), np.int64)
    return np.array(shape[node.setting("start") : node.setting("end")], np.int64)
