"""Builds an ONNX graph from formulas, and is all that a layer's exporter sees."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Union

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lockstep.onnx.common import Array, Message, Names, Shape

FLOAT = onnx.TensorProto.FLOAT
INT64 = onnx.TensorProto.INT64
END = 2**63 - 1  # Of any axis, in a Slice.


class FreeShape(NamedTuple):
    """A shape as the net's file has it, and the symbols of the axes that may differ in a run."""

    extents: Shape
    symbols: Mapping[int, str]


class Extent(NamedTuple):
    """The length of a free axis, which is known only in a run."""

    of: Value
    axis: int


Dims = Sequence[Union[int, Extent]]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph. Only the tops of layers know their shapes."""

    graph: Graph
    name: str
    shape: FreeShape = FreeShape((), {})  # noqa: RUF009

    __array_ufunc__ = None  # Has NumPy leave `array * value` to this class.

    def shaped(self, shape: FreeShape) -> Value:
        return replace(self, shape=shape)

    @property
    def extents(self) -> Shape:
        return self.shape.extents

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def dims(self) -> list[int | Extent]:
        free = self.shape.symbols
        return [Extent(self, i) if i in free else size for i, size in enumerate(self.extents)]

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def reshape(self, dims: Dims) -> Value:
        """Gives a constant target where 0 and -1 can stand for the free extents."""
        target = [0 if dim == Extent(self, i) else dim for i, dim in enumerate(dims)]
        free = [i for i, dim in enumerate(target) if isinstance(dim, Extent)]
        if len(free) == 1 and -1 not in target:
            target[free[0]] = -1
        return self.op("Reshape", self.graph.dims(target))

    def slice(self, axis: int, start: int, end: int | Value) -> Value:
        return self.op("Slice", [start], end if isinstance(end, Value) else [end], [axis])

    def unsqueeze(self, axes: Sequence[int]) -> Value:
        return self.op("Unsqueeze", list(axes)) if axes else self

    def _combine(self, kind: str, other: Any, neutral: float) -> Value:
        return self if np.isscalar(other) and other == neutral else self.op(kind, other)

    def __add__(self, other: Any) -> Value:
        return self._combine("Add", other, 0)

    def __sub__(self, other: Any) -> Value:
        return self._combine("Sub", other, 0)

    def __mul__(self, other: Any) -> Value:
        return self._combine("Mul", other, 1)

    def __truediv__(self, other: Any) -> Value:
        return self._combine("Div", other, 1)

    def __matmul__(self, other: Any) -> Value:
        return self.op("MatMul", other)


class Graph:
    def __init__(self, blob_names: Collection[str]) -> None:
        self.scope = ""  # What new nodes are named after.
        self._names = Names(blob_names)
        self._node_names = Names()
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, shape: FreeShape, description: str) -> Value:
        self._inputs.append(_declaration(name, shape, description))
        return Value(self, name, shape)

    def constant(self, contents: Any) -> Value:
        """A list gives integers, and anything else floats."""
        array = np.asarray(contents, np.int64 if isinstance(contents, list) else np.float32)
        name = self._names.take(self.scope + ".constant")
        self._constants.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def dims(self, dims: Dims) -> Value:
        parts = [
            dim.of.op("Shape", start=dim.axis, end=dim.axis + 1)
            if isinstance(dim, Extent)
            else [dim]
            for dim in dims
        ]
        if all(isinstance(part, list) for part in parts):
            return self.constant(list(dims))
        return self.op("Concat", *parts, axis=0)

    def op(self, kind: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, /, *inputs: Any, **attributes: Any) -> list[Value]:
        """Adds a node with `count` outputs. An input is a value, a constant or None."""
        names = [
            "" if x is None else (x if isinstance(x, Value) else self.constant(x)).name
            for x in inputs
        ]
        outputs = [self._names.take(f"{self.scope}/{kind}") for _ in range(count)]
        name = self._node_names.take(self.scope)
        self._nodes.append(helper.make_node(kind, names, outputs, name, **attributes))
        return [Value(self, output) for output in outputs]

    def body(self, inputs: int, step: Callable[..., list[Value]]) -> onnx.GraphProto:
        """Makes the body of a loop over matrices. Its constants stay in this graph."""
        inner = copy.copy(self)
        inner._nodes = []
        given = [Value(inner, self._names.take(self.scope + "/step")) for _ in range(inputs)]
        results = [result.op("Identity") for result in step(*given)]
        declared = [
            [helper.make_tensor_value_info(x.name, FLOAT, [None, None]) for x in values]
            for values in (given, results)
        ]
        return helper.make_graph(inner._nodes, self.scope, declared[0], declared[1])

    def finish(self, name: str, blobs: Mapping[str, Value], outputs: list[str]) -> onnx.GraphProto:
        """Gives the last value of each blob that blob's name."""
        inputs = {declared.name for declared in self._inputs}
        made = {output for node in self._nodes for output in node.output}
        renamed: dict[str, str] = {}
        declarations = []
        for blob in [*outputs, *(blob for blob in blobs if blob not in outputs)]:
            value = blobs[blob]
            is_nameless = value.name in made and value.name not in renamed
            if blob in outputs:
                self.scope = blob
                value = value if is_nameless else value.op("Identity")
                renamed[value.name] = self._names.take(blob + "_out") if blob in inputs else blob
                declarations.append(_declaration(renamed[value.name], blobs[blob].shape))
            elif is_nameless and blob not in inputs:
                renamed[value.name] = blob
        for node in self._nodes:
            node.input[:] = [renamed.get(x, x) for x in node.input]
            node.output[:] = [renamed.get(x, x) for x in node.output]
        return helper.make_graph(self._nodes, name, self._inputs, declarations, self._constants)


def _declaration(name: str, shape: FreeShape, description: str = "") -> onnx.ValueInfoProto:
    dims = [shape.symbols.get(axis, size) or None for axis, size in enumerate(shape.extents)]
    return helper.make_tensor_value_info(name, FLOAT, dims, description)


@dataclass
class Layer:
    graph: Graph
    config: Message
    bottoms: list[Value]
    blobs: list[Array]
    tops: list[FreeShape]
    line: str

    @property
    def x(self) -> Value:
        return self.bottoms[0]

    def as_top(self, y: Value) -> Value:
        """Reshapes y to the first top, whose free axes but the last must be the first bottom's."""
        extents, symbols = self.tops[0]
        dims: list[int | Extent] = list(extents)
        for axis in symbols:
            dims[axis] = -1 if axis == max(symbols) else Extent(self.x, axis)
        return y.reshape(dims)


Exporter = Callable[[Layer], Union[Value, list[Value]]]
