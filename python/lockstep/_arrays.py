"""Converts the arguments that callers pass into the types that the C++ core takes."""

import functools
import os
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._core import Error

Array: TypeAlias = NDArray[np.float32]
Shape: TypeAlias = tuple[int, ...]
FilePath: TypeAlias = str | os.PathLike[str]

_DLPACK_HOST = (1, 3)  # Plain and pinned memory.
_EXACT_IN_FLOAT = 2**24


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOST


@functools.lru_cache
def _numpy_type_name(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out in Python each time, which shows in the latency of a small net."""
    return str(dtype.name)


def _type_name(array: Any) -> str:
    if isinstance(array.dtype, np.dtype):
        return _numpy_type_name(array.dtype)
    return getattr(array.dtype, "name", None) or str(array.dtype)


def is_int32(value: Any) -> bool:
    """Whether `value` is a DLPack producer of 32-bit integers, which a session takes as it is."""
    return (
        hasattr(value, "__dlpack__")
        and hasattr(value, "dtype")
        and _type_name(value).removeprefix("torch.") == "int32"
        and getattr(value.dtype, "isnative", True)
    )


def require_exact(array: Any, name: str) -> None:
    """Refuses an integer that no 32-bit float equals. `array` may be on a GPU."""
    if not re.search("int(32|64)", _type_name(array)):
        return
    for number in array[abs(array) > _EXACT_IN_FLOAT].tolist():
        if int(np.float32(number)) != number:
            raise Error(
                f'"{name}" holds {number}, but a net takes floats, which count exactly only up to '
                f"{_EXACT_IN_FLOAT}. Number ids from 0, and give measurements as floats."
            )


def _is_foreign_tensor(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _capsule(tensor: Any) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0 takes no version.
        return tensor.__dlpack__()


def _from_dlpack(tensor: Any) -> NDArray[Any]:
    """NumPy has no BF16, so that becomes FP32, whose upper 16 bits it is."""
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        if (bits := _core.bfloat16_bits(_capsule(tensor))) is None:
            raise
    wide = np.array(bits, np.uint32, order="C")
    wide <<= np.uint32(16)
    return wide.view(np.float32)


def host_array(value: Any, name: str) -> NDArray[Any]:
    """Like `numpy.asarray`, but also for a DLPack producer in host memory, or a list of those."""
    if is_on_gpu(value):
        raise Error(f'"{name}" is on a GPU. Give an array in host memory here.')
    if _is_foreign_tensor(value):
        try:
            return _from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise Error(f'"{name}" cannot be read through DLPack: {error}') from None
    if isinstance(value, list | tuple) and value and _is_foreign_tensor(value[0]):
        value = [host_array(row, name) for row in value]
    try:
        return np.asarray(value)
    except ValueError as error:
        raise Error(f'"{name}" is not an array: {error}') from None


def host_floats(value: Any, name: str) -> Array:
    """`value` as contiguous 32-bit floats, without a copy if it is that already."""
    array = host_array(value, name)
    # The types that other packages add to NumPy, such as JAX's bfloat16, have no kind of number.
    if array.dtype.kind not in "biuf" and not np.can_cast(array.dtype, np.float32):
        raise Error(f'"{name}" holds {array.dtype}. Give it real numbers.')
    require_exact(array, name)
    return np.asarray(array, np.float32, order="C")


def session_input(value: Any, name: str) -> Any:
    """Leaves `value` on its device. The binding asks a GPU array's own library to convert it."""
    if not is_on_gpu(value):
        return host_floats(value, name)
    if hasattr(value, "dtype"):
        require_exact(value, name)
    return value


def whole_number(name: str, value: Any, meaning: str = "a whole number") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise Error(f"{name} is {meaning}, not {value!r}.")
    return int(value)


def gpu_number(gpu: Any, name: str = "gpu") -> int | None:
    meaning = "a GPU's number, such as 0, or None for the CPU"
    return None if gpu is None else whole_number(name, gpu, meaning)


def precision_named(name: str | None) -> _core.Precision | None:
    known = _core.Precision.__members__
    if name is not None and str(name).upper() not in known:
        raise Error(f"precision is one of {', '.join(known)}, not {name!r}.")
    return None if name is None else known[name.upper()]


def name_list(names: Any) -> list[str]:
    """Turns None, one name or several names into a list."""
    return [names] if isinstance(names, str) else list(() if names is None else names)


def path_list(paths: FilePath | Sequence[FilePath] | None) -> list[str]:
    """Turns None, one path or several paths into a list of strings."""
    several = [paths] if isinstance(paths, str | os.PathLike) else paths or ()
    return [os.fspath(path) for path in several]
