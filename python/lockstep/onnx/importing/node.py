"""A node of the ONNX graph, as the function that imports it sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Union

from onnx import helper

from lockstep.onnx.common import Array, Message, UnsupportedError
from lockstep.onnx.importing.net import Blob


@dataclass
class Node:
    proto: Message
    opset: int
    inputs: list[Any]  # Blobs, arrays, and None for those that are left out.
    is_integer: list[bool]  # Blobs hold whole numbers and truth values as floats too.
    is_only_reader: list[bool]

    @property
    def x(self) -> Blob:
        if not isinstance(self.inputs[0], Blob):
            raise UnsupportedError("of a constant, with other inputs that are computed")
        return self.inputs[0]

    def constant(self, index: int) -> Array:
        """None if the input is left out."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Blob):
            raise UnsupportedError(f"whose input {index} is computed, and not a constant")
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
