"""Serialises a Python layer's state. Loading runs no code, so a stranger's snapshot is safe."""

import io
import pickle
from typing import Any

import numpy as np

from ._core import Error

_PLAIN = (type(None), bool, int, float, str, bytes, list, tuple, set, frozenset, dict)


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return None
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
            raise Error(
                f"its state_dict holds a {type(value).__name__}. Give only numbers, text, NumPy's "
                "arrays, and lists, tuples, sets and dicts of those."
            )
        file = io.BytesIO()
        np.save(file, value)
        return file.getvalue(), isinstance(value, np.generic)


class _Reader(pickle.Unpickler):
    def persistent_load(self, stored: Any) -> Any:
        data, is_scalar = stored
        array = np.load(io.BytesIO(data))
        return array[()] if is_scalar else array

    def find_class(self, module: str, name: str) -> Any:
        raise Error(
            f"the snapshot's state of a Python layer names {module}.{name}, so it is damaged."
        )


def dumps(state: Any) -> bytes:
    file = io.BytesIO()
    writer = _Writer(file, protocol=4)
    writer.fast = True  # Equal states then have equal bytes.
    writer.dump(state)
    return file.getvalue()


def loads(data: bytes) -> Any:
    return _Reader(io.BytesIO(data)).load()
