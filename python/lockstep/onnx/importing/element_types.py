"""Blobs are floats, whatever a tensor's type. These rules say where that changes no result."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto, helper

from lockstep.onnx.common import Array

HALF_TYPES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
FLOAT_TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, *HALF_TYPES}
INDEX_TYPES = {TensorProto.INT32, TensorProto.INT64}  # They hold all integers that a blob can.
INTEGER_TYPES = {number for name, number in TensorProto.DataType.items() if "INT" in name}
INTEGER_TYPES.add(TensorProto.BOOL)

GIVE_TRUTH_VALUES = {"Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual"}
ROUND_INTEGERS = {"Div", "ReduceL2", "ReduceLogSumExp", "ReduceMean"}
WRAP_INTEGERS = {"Abs", "Add", "Gemm", "MatMul", "Mul", "Neg", "Pow", "ReduceL1", "ReduceSum"}
WRAP_INTEGERS |= {"ReduceSumSquare", "Sub"}


def type_of(array: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


def type_name(number: int) -> str:
    return str(TensorProto.DataType.Name(number))


def result_type(kind: str, types: Sequence[int], to: int | None) -> int:
    """Of an operator with inputs of these types. `to` is the attribute of a Cast."""
    if kind in GIVE_TRUTH_VALUES:
        return int(TensorProto.BOOL)
    if kind == "ArgMax":
        return int(TensorProto.INT64)
    return to or types[1 if kind in ("CastLike", "Where") else 0]


def differs_in_floats(kind: str, number: int) -> bool:
    """Whether the operator rounds or wraps around in this type, which floats would not."""
    wraps = kind in WRAP_INTEGERS and number not in INDEX_TYPES
    return number in INTEGER_TYPES and (wraps or kind in ROUND_INTEGERS)
