"""Follows the nodes in order: folds those of fixed constants, and turns the others into layers.

Learned weights are blobs without a batch. What the model computes from them, the net computes on
each pass, and the gradient reaches the one weight that the model has.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lockstep import Error
from lockstep.onnx.common import Array, Message, Refusals, UnsupportedError
from lockstep.onnx.importing import attention, dense, elementwise, lookup, moves, shaping, windows
from lockstep.onnx.importing.algebra import for_any_batch
from lockstep.onnx.importing.element_types import (
    FLOAT_TYPES,
    HALF_TYPES,
    differs_in_floats,
    result_type,
    type_name,
    type_of,
)
from lockstep.onnx.importing.folding import Unknown, folded, measured
from lockstep.onnx.importing.learning import Learning
from lockstep.onnx.importing.model_file import MISFITS, STANDARD_DOMAINS, ModelFile, names_read_by
from lockstep.onnx.importing.net import Blob, Net, fixed
from lockstep.onnx.importing.node import Node
from lockstep.onnx.importing.weights import Weight
from lockstep.proto import caffe_pb2

FAMILIES = attention, dense, elementwise, lookup, shaping, windows
IMPORTERS = {kind: x for family in FAMILIES for kind, x in family.OPERATORS.items()}
NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Loop", "Scan", "If")


class Imported(NamedTuple):
    net: Message
    weights: list[list[Weight]]  # Of each layer.
    arrays: list[list[Array]]  # Those weights as the layers hold them.
    # What the samples meet: the layers that they pass, and the values of those layers' constants.
    sample_layers: list[Message]
    sample_constants: list[Array]

    def computes_as(self, other: Imported) -> bool:
        pairs = zip(self.sample_constants, other.sample_constants)
        return self.sample_layers == other.sample_layers and all(np.array_equal(*x) for x in pairs)


def translate(file: ModelFile, learning: Learning) -> Imported:
    """Follows a free batch at two sizes. With 1, a Reshape would not show where it goes."""
    if not file.has_free_batch:
        return Translation(file, learning).finish()
    try:
        first, second = (Translation(file, learning, batch).finish() for batch in (2, 3))
        if not first.computes_as(second):
            raise Error(f"{file.path} computes with the size of its batch, so no net serves all.")
    except Error as error:
        try:
            Translation(file, learning).finish()
        except Error:
            raise error from None
        flags = (f"--input_shape {x}={'x'.join(map(str, n))}" for x, n in file.shapes.items())
        raise Error(
            f"{error}\nIf the model is meant for one sample at a time, give {' '.join(flags)}."
        ) from None
    return first


class Translation:
    def __init__(self, file: ModelFile, learning: Learning, batch_factor: int = 1) -> None:
        traced = {name: (batch_factor * n, *rest) for name, (n, *rest) in file.shapes.items()}
        self.file = file
        self.net = Net(math.gcd(*(shape[0] for shape in traced.values())))
        self._learning = learning
        self._refusals = Refusals()
        self._stranded: list[Blob] = []  # What unsupported nodes read.
        self._readers = Counter([*file.outputs, *(x for n in file.nodes for x in names_read_by(n))])
        self._values: dict[str, Any] = {"": None}
        self._origins: dict[str, str] = {}  # For a constant, the weights that it was made of.
        self._initial: dict[str, Any] = {}  # For a blob without a batch, its value before training.
        self._types: dict[str, int] = {}  # Of the blobs.
        self._sample_constants: list[Array] = []
        self._computes_in_half = False
        self._roundings: list[str] = []  # The places of the Casts to 16 bits.
        for name, declared in file.inputs.items():
            self._types[name] = declared.type.tensor_type.elem_type
            self.net.may_hide_rows = self._types[name] in FLOAT_TYPES
            self._values[name] = self.net.input(name, file.shapes[name], traced[name])
        self.net.may_hide_rows = False
        for name, array in file.weights.items():
            self._add_weight(name, array, name in learning.weights)
        self._follow(file.nodes)

    def finish(self) -> Imported:
        outputs = {name: self._values[name] for name in self.file.outputs}
        for name, value in outputs.items():
            if isinstance(value, np.ndarray) or name in self._initial:
                self._refusals.add("An output that is a constant", f'"{name}"')
        blobs = [value for value in outputs.values() if isinstance(value, Blob)]
        for layer in self.net.needed_by(blobs + self._stranded):
            if layer.obstacle:
                self._refusals.add(layer.obstacle, layer.place)
        # In a model of 16-bit arithmetic, Casts only choose a precision, which a net leaves open.
        for place in [] if self._computes_in_half else self._roundings:
            self._refusals.add("Cast to 16 bits, in a model that computes in more", place)
        self._refusals.check(f"{self.file.path}: these operators cannot be imported.")
        layers, arrays = self.net.finish(outputs)
        net = caffe_pb2.NetParameter(
            name=Path(self.file.path).stem, layer=[x.config for x in layers]
        )
        passed = [layer for layer in layers if layer.tops and layer.tops[0].has_batch]
        held = [weight.array for x in passed for weight in x.weights if not weight.is_learned]
        weights = [layer.weights for layer in layers]
        return Imported(
            net, weights, arrays, [x.config for x in passed], held + self._sample_constants
        )

    def _add_weight(self, name: str, array: Array, is_learned: bool) -> None:
        self._origins[name] = name
        self._values[name] = array
        # One with NaN stays an array, so that the operator that reads it is refused.
        if is_learned and not np.isnan(array).any():
            self._initial[name], self._types[name] = array, type_of(array)
            self._values[name] = self.net.parameter(fixed(array, name)._replace(is_learned=True))

    def _follow(self, nodes: Sequence[Message]) -> None:
        for proto in nodes:
            self.net.place = f'"{proto.name or proto.output[0]}"'
            node = Node(
                self.net,
                proto,
                self.file.opset,
                [self._values[name] for name in proto.input],
                [self._type_of(name) for name in proto.input],
                [self._readers[name] == 1 for name in proto.input],
                self._learning.is_frozen(proto),
            )
            try:
                results = self._translate(replace(node, inputs=list(node.inputs)))
                if any(self._readers[name] for name in proto.output[len(results) :]):
                    raise UnsupportedError("whose further outputs are read")
            except UnsupportedError as error:
                self._refuse(node, str(error))
                results = self._stand_ins(node)
            except MISFITS as error:
                raise Error(
                    f"{self.file.path}: node {self.net.place} ({proto.op_type}) does not fit its "
                    f"inputs: {error}. Check that ONNX Runtime runs the model."
                ) from error
            self._values.update((name, x) for name, x in zip(proto.output, results) if name)

    def _refuse(self, node: Node, reason: str) -> None:
        proto = node.proto
        kind = f"{proto.domain}.{proto.op_type} {reason}".lstrip(".").rstrip()
        blobs = [x for x in node.inputs if isinstance(x, Blob)]
        if (blobs and not any(x.has_batch for x in blobs)) or "learned" in reason:
            kind += ", on weights that --frozen does not name"
        self._refusals.add(kind, self.net.place)
        self._stranded += blobs

    def _type_of(self, name: str) -> int:
        value = self._values[name]
        if isinstance(value, np.ndarray):
            return type_of(value)
        return self._types.get(name, TensorProto.FLOAT)

    def _translate(self, node: Node) -> list[Any]:
        proto, kind = node.proto, node.proto.op_type
        if proto.domain not in STANDARD_DOMAINS:
            raise UnsupportedError
        if not self.file.schema_of(proto):
            raise UnsupportedError(f"that onnx {onnx.__version__} lacks in opset {node.opset}")
        if kind in ("Shape", "Size"):
            return [measured(node)]
        if kind == "If" and isinstance(node.inputs[0], np.ndarray):
            return self._follow_branch(node)
        if kind == "CastLike" and isinstance(node.inputs[1], Blob):
            node.inputs[1] = np.zeros(1, helper.tensor_dtype_to_np_dtype(node.types[1]))

        origins = [self._origins[name] for name in proto.input if name in self._origins]
        blobs = [x for x in node.inputs if isinstance(x, Blob)]
        is_known = not any(isinstance(x, Unknown) for x in node.inputs)
        is_computed = bool(blobs) or any(x is Unknown.BLOB for x in node.inputs)
        is_random = kind == "Dropout" and node.input(2) is not None and bool(node.inputs[2])
        if not any(x.has_batch for x in blobs):
            self._origins.update((name, origin) for name in proto.output for origin in origins[:1])
        if not is_computed and not is_random and not kind.startswith(NEVER_FOLDED):
            return folded(node) if is_known else [Unknown.CONSTANT] * len(proto.output)
        if kind not in IMPORTERS:
            raise UnsupportedError
        if not is_known:
            self._stranded += blobs
            return [Unknown.BLOB] * len(proto.output)

        # PyTorch names weights after their modules, as "layer1.0.conv1.weight".
        modules = [name.rpartition(".")[0] for name in origins if "." in name and name[0] != "/"]
        self.net.stem = next(filter(None, [*modules, proto.name.lstrip("/"), proto.output[0]]))
        return self._add_layers(node)

    def _follow_branch(self, node: Node) -> list[Any]:
        branch = node.setting("then_branch" if node.inputs[0] else "else_branch")
        for tensor in branch.initializer:
            array = self.file.array(tensor)
            self._add_weight(tensor.name, array, self._learning.learns_in_branch(array))
        self._follow(branch.node)
        for name, inner in zip(node.proto.output, branch.output):
            self._types[name] = self._type_of(inner.name)
            if inner.name in self._initial:
                self._initial[name] = self._initial[inner.name]
        return [self._values[output.name] for output in branch.output]

    def _add_layers(self, node: Node) -> list[Any]:
        proto = node.proto
        self._follow_types(node)
        values = [
            self._initial.get(name, x) if isinstance(x, Blob) else x
            for name, x in zip(proto.input, node.inputs)
        ]
        self.net.may_hide_rows = any(map(_hides_row, node.inputs))
        is_batched = any(isinstance(x, Blob) for x in values)
        if is_batched:
            _cut_to_one_sample(node, values)
            self._sample_constants += [
                value
                for x, value in zip(node.inputs, values)
                if isinstance(x, Blob) and not x.has_batch
            ]
        made = IMPORTERS[proto.op_type](node)
        if not is_batched:
            initial = (
                values[:1] if proto.op_type == "Dropout" else folded(replace(node, inputs=values))
            )
            self._initial.update(zip(proto.output, initial))
        return made if isinstance(made, list) else [made]

    def _follow_types(self, node: Node) -> None:
        kind, source = node.proto.op_type, node.types[0]
        if differs_in_floats(kind, source):
            raise UnsupportedError(f"of integers ({type_name(source)})")
        result = result_type(kind, node.types, node.setting("to"))
        self._types.update(dict.fromkeys(node.proto.output, result))
        if source in HALF_TYPES:
            is_stored = node.proto.input[0] in {*self.file.inputs, *self.file.weights}
            self._computes_in_half |= is_stored or kind not in ("Cast", "CastLike", "Identity")
        elif result in HALF_TYPES and source in FLOAT_TYPES:
            self._roundings.append(self.net.place)

    def _stand_ins(self, node: Node) -> list[Any]:
        """Has ONNX tell a refused node's shapes, so that later nodes can be judged as well."""
        proto, types = node.proto, {}
        given = {name: x for name, x in zip(proto.input, node.inputs) if hasattr(x, "shape")}
        data = {n: numpy_helper.from_array(x) for n, x in given.items() if not isinstance(x, Blob)}
        with suppress(Exception):  # Any failure only leaves the shapes unknown.
            for name, x in given.items():
                types[name] = helper.make_tensor_type_proto(self._type_of(name), x.shape)
            schema = self.file.schema_of(proto)
            types = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
        bottoms = [x for x in node.inputs if isinstance(x, Blob) and x.has_batch]
        if not bottoms and any(isinstance(x, Blob) for x in node.inputs):
            return [Unknown.CONSTANT] * len(proto.output)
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


def _hides_row(x: Any) -> bool:
    is_float = isinstance(x, np.ndarray) and type_of(x) in FLOAT_TYPES
    return is_float and bool(np.all(np.atleast_1d(x) == -np.inf, -1).any())


def _batch_axis_of(kind: str, index: int, samples: Blob) -> int | None:
    """The axis of an operator's input, from the end, that lines up with the batch of another."""
    axis = samples.batch.axis - samples.rank
    if kind == "Attention" and index == 3:
        return -4
    if kind == "Gemm":
        return -2 if index == 2 else None
    if kind == "MatMul":
        return axis if axis < -2 else None
    return axis if kind in elementwise.OPERATORS or kind in ("Attention", "Concat") else None


def _cut_to_one_sample(node: Node, values: list[Any]) -> None:
    """Models repeat constants and weights for each sample, where a net broadcasts them.

    `values` are the numbers of the node's inputs that have no batch, and are cut as well.
    """
    samples = next(x for x in node.inputs if isinstance(x, Blob) and x.has_batch)
    for i, (x, value) in enumerate(zip(node.inputs, values)):
        axis = _batch_axis_of(node.proto.op_type, i, samples)
        if not (axis and isinstance(value, np.ndarray) and value.ndim >= -axis):
            continue
        if value.shape[axis] <= 1:
            continue
        values[i] = for_any_batch(value, axis, samples.shape[samples.batch.axis])
        node.inputs[i] = moves.cut(x, x.rank + axis, 0, 1) if isinstance(x, Blob) else values[i]
