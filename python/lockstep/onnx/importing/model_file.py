"""Reads an ONNX file: the nodes that its outputs need, its weights, and its inputs' shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from lockstep import Error
from lockstep.onnx.common import Array, Message, Shape, check_names
from lockstep.onnx.importing.pytorch import Provenance

OLDEST_OPSET = 7  # Earlier ones broadcast by other rules.
STANDARD_DOMAINS = ("", "ai.onnx")
# What NumPy raises for a damaged model, whose shapes ONNX's checker does not look at.
MISFITS = (ArithmeticError, LookupError, MemoryError, RuntimeError, TypeError, ValueError)


class ModelFile:
    def __init__(self, path: str, shapes: Mapping[str, Shape], outputs: Sequence[str]) -> None:
        self.path = path
        model = _read(path)
        graph = model.graph
        versions = (x.version for x in model.opset_import if x.domain in STANDARD_DOMAINS)
        self.opset = max(versions, default=OLDEST_OPSET)
        if self.opset < OLDEST_OPSET:
            raise Error(
                f"{path} has opset {self.opset}, but needs at least {OLDEST_OPSET}. Raise it "
                "with onnx.version_converter."
            )
        if graph.sparse_initializer:
            raise Error(f"{path} has sparse weights. Save them as dense ones.")
        stored = {tensor.name: tensor for tensor in graph.initializer}
        inputs = {x.name: x for x in graph.input if x.name not in stored}
        check_names(path, shapes, inputs, "input")
        tensors = dict.fromkeys([*inputs, *(name for node in graph.node for name in node.output)])
        check_names(path, outputs, tensors, "tensor")
        self.outputs = list(dict.fromkeys(outputs or [output.name for output in graph.output]))

        self.read = set(self.outputs)
        self.nodes: list[Message] = []
        for node in reversed(_in_order(graph.node)):
            if self.read.intersection(filter(None, node.output)):
                self.read.update(names_read_by(node))
                self.nodes.append(node)
        self.nodes.reverse()
        self._check([*inputs, *stored], model.opset_import)

        self.provenance = Provenance(model)
        self.weights = {name: self.array(x) for name, x in stored.items() if name in self.read}
        if not stored and not self.provenance.is_from_pytorch:
            self._take_weights_from_constants()
        self.nodes = self.provenance.restore(self.nodes, self.weights)

        self.inputs = {name: x for name, x in inputs.items() if name in self.read}
        if not self.inputs:
            raise Error(f"{path}: no output depends on an input, so there is no net to import.")
        self.shapes = {name: self._shape(name, shapes.get(name)) for name in self.inputs}
        self.has_free_batch = not shapes and not any(
            x.type.tensor_type.shape.dim[0].dim_value > 0 for x in self.inputs.values()
        )

    def array(self, tensor: Message) -> Array:
        try:
            return numpy_helper.to_array(tensor)
        except MISFITS as error:
            raise Error(f'{self.path}: "{tensor.name}" is damaged: {error}.') from error

    def stored_value(self, name: str) -> Array | None:
        """Of a weight or a Constant node."""
        if name in self.weights:
            return self.weights[name]
        return next((self.array(x) for output, x in self._constants() if output == name), None)

    def _constants(self) -> Iterator[tuple[str, Message]]:
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
                yield node.output[0], node.attribute[0].t

    def _take_weights_from_constants(self) -> None:
        """Some exporters, such as Paddle's, write all weights as Constant nodes."""
        constants = dict(self._constants())
        products = (x for x in self.nodes if x.op_type in ("Conv", "Gemm", "MatMul"))
        if any(node.input[1] in constants for node in products):
            self.weights = {name: self.array(tensor) for name, tensor in constants.items()}
            self.nodes = [node for node in self.nodes if node.output[0] not in constants]

    def schema_of(self, node: Message) -> onnx.defs.OpSchema | None:
        """None unless the operator is a standard one of the file's opset."""
        if node.domain in STANDARD_DOMAINS:
            with suppress(onnx.defs.SchemaError):
                return onnx.defs.get_schema(node.op_type, self.opset, "")
        return None

    def _check(self, given: Sequence[str], opsets: Sequence[Message]) -> None:
        """Shows ONNX's checker only the needed nodes.

        It would refuse files that runtimes take, and stop at the first operator that it lacks.
        """
        try:
            inputs, outputs = (
                [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in names]
                for names in (given, self.outputs)
            )
            graph = helper.make_graph(self.nodes, "net", inputs, outputs)
            for node in graph.node:
                schema = self.schema_of(node)
                node.domain = "" if schema and not schema.deprecated else "other"
            opsets = [*opsets, helper.make_opsetid("", self.opset), helper.make_opsetid("other", 1)]
            onnx.checker.check_model(helper.make_model(graph, opset_imports=opsets))
        except (onnx.checker.ValidationError, TypeError, ValueError) as error:
            raise Error(f"{self.path} is not a valid ONNX model: {error}") from error

    def _shape(self, name: str, given: Shape | None) -> Shape:
        dims = self.inputs[name].type.tensor_type.shape.dim
        stored = [max(dim.dim_value, 0) for dim in dims]
        text = "x".join(str(size or dim.dim_param or "?") for size, dim in zip(stored, dims))
        if not stored:
            raise Error(f'{self.path}: input "{name}" is not a tensor with a batch axis.')
        if given is None:
            if not all(stored[1:]):
                example = "x".join(map(str, [stored[0] or 1, *(n or 224 for n in stored[1:])]))
                raise Error(
                    f'{self.path}: input "{name}" is {text}, but only its first axis may be free. '
                    f"Give its shape, as in --input_shape {name}={example}."
                )
            return (stored[0] or 1, *stored[1:])
        if len(given) != len(stored) or any(a not in (0, b) for a, b in zip(stored, given)):
            raise Error(
                f'{self.path}: input "{name}" is {text}, and --input_shape can set only its free '
                "axes. The batch can be changed in the prototxt."
            )
        return given


def names_read_by(node: Message) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from names_read_by(inner)


def _in_order(nodes: Sequence[Message]) -> list[Message]:
    """Tools that edit a model, as those that convert it to FP16, put their nodes at its end."""
    pending = {name for node in nodes for name in node.output}
    ordered: list[Message] = []
    while True:
        waiting = []
        for node in nodes:
            if pending.isdisjoint(names_read_by(node)):
                pending.difference_update(node.output)
                ordered.append(node)
            else:
                waiting.append(node)
        if len(waiting) == len(nodes):
            return ordered + waiting
        nodes = waiting


def _read(path: str) -> Message:
    try:
        model = onnx.load(path, "protobuf")
        if not model.HasField("graph"):
            raise DecodeError
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except OSError as error:
        raise Error(f"cannot read {error.filename or path}: {error.strerror}.") from error
    except DecodeError as error:
        raise Error(f"{path} is not an ONNX model, or is cut short.") from error
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise Error(f"{path} is not a valid ONNX model: {error}") from error
