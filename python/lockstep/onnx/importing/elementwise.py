"""Imports the operators that are a formula of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from lockstep.onnx.common import LOWEST, UnsupportedError
from lockstep.onnx.importing import algebra, moves, pytorch
from lockstep.onnx.importing.algebra import add, affine, clipped, is_positive, multiply, subtract
from lockstep.onnx.importing.attention import guarded
from lockstep.onnx.importing.dense import with_bias
from lockstep.onnx.importing.element_types import FLOAT_TYPES, INDEX_TYPES, INTEGER_TYPES, type_name
from lockstep.onnx.importing.net import Blob
from lockstep.onnx.importing.node import Importer, Node

TRUNCATION = "Truncation"  # No layer, but Embed does it too.


def clip(node: Node) -> Any:
    least, most = node.input(1), node.input(2)
    if isinstance(least, Blob) or isinstance(most, Blob):
        x = node.x if least is None else maximum(node.x, least)
        return x if most is None else minimum(x, most)
    bounds = node.setting("min", LOWEST, 1), node.setting("max", -LOWEST, 2)
    return clipped(node.x, *(np.asarray(bound).item() for bound in bounds))


def maximum(a: Any, b: Any) -> Any:
    if not isinstance(a, Blob):
        return maximum(b, a) if isinstance(b, Blob) else np.maximum(a, b)
    if isinstance(b, Blob):
        return algebra.eltwise("MAX", a, b)
    a = moves.expand(a, b.shape)
    if b.size == 1:
        return clipped(a, b.item(), math.inf)
    return maximum(a, algebra.as_blob(np.broadcast_to(b, a.shape), a))


def minimum(a: Any, b: Any) -> Any:
    return multiply(maximum(multiply(a, -1), multiply(b, -1)), -1)


def add_operator(node: Node) -> Any:
    """A product that only this node reads takes a vector as its bias."""
    for index, is_alone in enumerate(node.is_only_reader):
        x, other = node.inputs[index], node.inputs[1 - index]
        is_product = isinstance(x, Blob) and x.layer.config.type == "InnerProduct"
        if is_product and is_alone and other.shape == x.shape[-1:]:
            return with_bias(x, node.blob(1 - index))
    return add(*node.inputs)


def divide(node: Node) -> Any:
    return multiply(node.inputs[0], algebra.reciprocal(node.inputs[1]))


def power(node: Node) -> Blob:
    if not isinstance(node.inputs[0], Blob):
        if np.any(node.inputs[0] <= 0):
            raise UnsupportedError("of a base that is not positive")
        exponent: Blob = multiply(node.inputs[1], np.log(node.inputs[0]))
        return exponent.then("Exp")
    if isinstance(node.inputs[1], Blob) and not node.inputs[1].has_batch:
        # As in GeM pooling. A learned exponent has no gradient unless the base is positive.
        size: Blob = multiply(node.x.then("Log"), node.inputs[1])
        return size.then("Exp")
    if node.constant(1).size != 1:
        raise UnsupportedError("with several exponents")
    number = node.constant(1).item()
    if node.types[0] in INTEGER_TYPES and (number < 0 or number % 1):
        raise UnsupportedError("of integers, whose result it rounds")
    return affine(moves.expand(node.x, node.constant(1).shape), power=number)


def erf(node: Node) -> Blob:
    x = affine(node.x, math.sqrt(2))
    return affine(x.net.stand_in(algebra.NORMAL_CDF, "Erf outside a GELU", [x], x.shape), 2, -1)


def gelu(node: Node) -> Blob:
    return node.x.then("GELU", gelu_param={"approximate": node.setting("approximate") == "tanh"})


def prelu(node: Node) -> Any:
    x, slope = node.x, algebra.with_rank(node.blob(1), node.x.rank)
    count = math.prod(slope.shape)
    if x.rank > 1 and count == 1 and (shared := slope.as_weight(())):
        return x.then("PReLU", weights=[shared], prelu_param={"channel_shared": True})
    is_by_channel = x.rank > 1 and count == slope.shape[1] == x.shape[1] and x.batch.axis != 1
    if is_by_channel and (own := slope.as_weight((count,))):
        return x.then("PReLU", weights=[own])
    return add(x.then("ReLU"), multiply(clipped(x, LOWEST, 0), slope))


def elu(x: Blob, alpha: float) -> Blob:
    return x.then("ELU", elu_param={"alpha": alpha})


def selu(node: Node) -> Blob:
    return affine(elu(node.x, node.setting("alpha", 1.6732632)), node.setting("gamma", 1.050701))


def celu(node: Node) -> Blob:
    alpha = node.setting("alpha", 1)
    return affine(elu(affine(node.x, 1 / alpha), 1), alpha)


def hard_sigmoid(node: Node) -> Blob:
    return clipped(affine(node.x, node.setting("alpha", 0.2), node.setting("beta", 0.5)), 0, 1)


def leaky_relu(node: Node) -> Blob:
    return node.x.then("ReLU", relu_param={"negative_slope": node.setting("alpha", 0.01)})


def softsign(node: Node) -> Any:
    return multiply(node.x, affine(node.x.then("AbsVal"), shift=1, power=-1))


def dropout(node: Node) -> Blob:
    if node.is_frozen or (ratio := node.setting("ratio", 0.5, 1)) == 0:
        return node.x
    return node.x.then("Dropout", dropout_param={"dropout_ratio": ratio})


def detached(x: Blob) -> Blob:
    return x.then("Split", propagate_down=[False])


def identity(node: Node) -> Blob:
    return detached(node.x) if pytorch.call_of(node.proto).function == "detach" else node.x


def cast(node: Node) -> Blob:
    x, source = node.x, node.types[0]
    to = node.types[1] if node.proto.op_type == "CastLike" else node.setting("to")
    if to == source or to in FLOAT_TYPES:
        return x
    if to == TensorProto.BOOL:
        return is_positive(x.then("AbsVal"))
    if source in INTEGER_TYPES and to in INTEGER_TYPES:
        if to in INDEX_TYPES or np.can_cast(*map(helper.tensor_dtype_to_np_dtype, (source, to))):
            return x
    elif to in INDEX_TYPES:
        obstacle = f"{node.proto.op_type} to integers, other than for a Gather"
        return x.net.stand_in(TRUNCATION, obstacle, [x], x.shape)
    raise UnsupportedError(f"from {type_name(source)} to {type_name(to)}")


def negation(x: Blob) -> Blob:
    return affine(x, -1, 1)


def comparison(test: Callable[[Blob], Blob]) -> Importer:
    return lambda node: test(subtract(*node.inputs))


def where(node: Node) -> Any:
    condition, then, otherwise = node.inputs
    if isinstance(condition, Blob) and condition.layer.config.type == "IsNaN":
        [checked] = condition.layer.bottoms
        if checked is otherwise and checked.layer.config.type == "Softmax":
            return guarded(checked, then)
    return algebra.select(condition, then, otherwise)


def layer(kind: str) -> Importer:
    return lambda node: node.x.then(kind)


OPERATORS: dict[str, Importer] = {
    "Add": add_operator,
    "Sub": lambda node: subtract(*node.inputs),
    "Mul": lambda node: multiply(*node.inputs),
    "Div": divide,
    "Sum": lambda node: reduce(add, node.inputs),
    "Mean": lambda node: affine(reduce(add, node.inputs), 1 / len(node.inputs)),
    "Max": lambda node: reduce(maximum, node.inputs),
    "Min": lambda node: reduce(minimum, node.inputs),
    "Pow": power,
    "Neg": lambda node: affine(node.x, -1),
    "Sqrt": lambda node: affine(node.x, power=0.5),
    "Reciprocal": lambda node: affine(node.x, power=-1),
    "Abs": layer("AbsVal"),
    "Exp": layer("Exp"),
    "Log": layer("Log"),
    "Erf": erf,
    "Sign": lambda node: subtract(is_positive(node.x), is_positive(affine(node.x, -1))),
    "Clip": clip,
    "Relu": layer("ReLU"),
    "LeakyRelu": leaky_relu,
    "PRelu": prelu,
    "Elu": lambda node: elu(node.x, node.setting("alpha", 1)),
    "Selu": selu,
    "Celu": celu,
    "Gelu": gelu,
    "Sigmoid": layer("Sigmoid"),
    "HardSigmoid": hard_sigmoid,
    "Swish": lambda node: node.x.then("Swish", swish_param={"beta": node.setting("alpha", 1)}),
    "HardSwish": lambda node: multiply(node.x, clipped(affine(node.x, 1 / 6, 0.5), 0, 1)),
    "Tanh": layer("TanH"),
    "Softplus": layer("BNLL"),
    "Softsign": softsign,
    "Mish": lambda node: multiply(node.x, node.x.then("BNLL").then("TanH")),
    "Dropout": dropout,
    "Identity": identity,
    "Cast": cast,
    "CastLike": cast,
    "Greater": comparison(is_positive),
    "Less": comparison(lambda x: is_positive(affine(x, -1))),
    "GreaterOrEqual": comparison(lambda x: negation(is_positive(affine(x, -1)))),
    "LessOrEqual": comparison(lambda x: negation(is_positive(x))),
    "Equal": comparison(lambda x: negation(is_positive(x.then("AbsVal")))),
    "Not": lambda node: negation(node.x),
    "And": lambda node: multiply(*node.inputs),
    "Or": lambda node: is_positive(add(*node.inputs)),
    "IsNaN": lambda node: node.x.net.stand_in("IsNaN", "IsNaN", [node.x], node.x.shape),
    "Where": where,
}
