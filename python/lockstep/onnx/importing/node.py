"""A node of the ONNX graph, as the function that imports it sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Union

from onnx import helper

from lockstep.onnx.common import Array, Message, UnsupportedError
from lockstep.onnx.importing.net import Blob, Net, fixed


@dataclass
class Node:
    net: Net
    proto: Message
    opset: int
    inputs: list[Any]  # Blobs, arrays, and None for those that are left out.
    types: list[int]  # ONNX's. Blobs hold whole numbers and truth values as floats too.
    is_only_reader: list[bool]
    is_frozen: bool  # Whether it acts in training as it does in a test.

    @property
    def x(self) -> Blob:
        return self.blob(0)

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def blob(self, index: int) -> Blob:
        """An array becomes a weight that is not learned."""
        if not isinstance(self.inputs[index], Blob):
            self.inputs[index] = self.net.parameter(fixed(self.inputs[index]))
        blob: Blob = self.inputs[index]
        return blob

    def optional_blob(self, index: int) -> Blob | None:
        return None if self.input(index) is None else self.blob(index)

    def constant(self, index: int) -> Array:
        """None if the input is left out."""
        if isinstance(value := self.input(index), Blob):
            origin = "computed" if value.has_batch else "learned"
            raise UnsupportedError(f"whose input {index} is {origin}, and not a constant")
        return value

    def setting(self, name: str, otherwise: Any = None, index: int | None = None) -> Any:
        """An attribute, or the input of this index, which is what later opsets made of it."""
        if index is not None and (value := self.constant(index)) is not None:
            return value.tolist()
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return otherwise


Importer = Callable[[Node], Union[Blob, list[Blob]]]
