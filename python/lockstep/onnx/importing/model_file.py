"""Reads an ONNX file: the nodes that its outputs need, its weights, and its inputs' shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from lockstep import Error
from lockstep.onnx.common import Message, Shape, Shapes, check_names

OLDEST_OPSET = 7  # Earlier ones broadcast by other rules.
TRACED_BATCH = 2  # With 1, a Reshape would not show where the batch goes.


class ModelFile:
    def __init__(self, path: str, shapes: Shapes, outputs: Sequence[str] | None) -> None:
        self.path = path
        model = _read(path)
        graph = model.graph
        self.opsets = {entry.domain: entry.version for entry in model.opset_import}
        self.opsets[""] = self.opsets.get("", self.opsets.get("ai.onnx", OLDEST_OPSET))
        if self.opsets[""] < OLDEST_OPSET:
            raise Error(
                f"{path} has opset {self.opsets['']}, but needs at least {OLDEST_OPSET}. Raise it "
                "with onnx.version_converter."
            )
        if graph.sparse_initializer:
            raise Error(f"{path} has sparse weights. Save them as dense ones.")
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        inputs = {x.name: x for x in graph.input if x.name not in self.weights}
        check_names(path, shapes, inputs, "input")
        tensors = dict.fromkeys([*inputs, *(name for node in graph.node for name in node.output)])
        check_names(path, outputs or [], tensors, "tensor")
        self.outputs = list(dict.fromkeys(outputs or [output.name for output in graph.output]))

        self.read = set(self.outputs)
        self.nodes: list[Message] = []
        for node in reversed(graph.node):
            if self.read.intersection(filter(None, node.output)):
                self.read.update(names_read_by(node))
                self.nodes.append(node)
        self.nodes.reverse()

        self.inputs = {name: x for name, x in inputs.items() if name in self.read}
        if not self.inputs:
            raise Error(f"{path}: no output depends on an input, so there is no net to import.")
        # As the prototxt gives them, and as the nodes are followed.
        self.shapes = {name: self._shape(name, shapes.get(name)) for name in self.inputs}
        self.traced = dict(self.shapes)
        is_fixed = any(x.type.tensor_type.shape.dim[0].dim_value > 0 for x in self.inputs.values())
        if not is_fixed and not shapes:
            self.traced = {
                name: (TRACED_BATCH * shape[0], *shape[1:]) for name, shape in self.shapes.items()
            }
        self.batch = math.gcd(*(shape[0] for shape in self.traced.values()))

    def _shape(self, name: str, given: Sequence[int] | None) -> Shape:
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
        return tuple(map(int, given))


def names_read_by(node: Message) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from names_read_by(inner)


def _read(path: str) -> Message:
    try:
        model = onnx.load(path, "protobuf")
        onnx.checker.check_model(path)
    except OSError as error:
        raise Error(f"cannot read {error.filename or path}: {error.strerror}.") from error
    except DecodeError as error:
        raise Error(f"{path} is not an ONNX model, or is cut short.") from error
    except (onnx.checker.ValidationError, ValueError) as error:
        raise Error(f"{path} is not a valid ONNX model: {error}") from error
    return onnx.inliner.inline_local_functions(model) if model.functions else model
