"""Imports the operators that are a formula of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from lockstep.onnx.common import LOWEST, UnsupportedError
from lockstep.onnx.importing import algebra, moves
from lockstep.onnx.importing.algebra import add, affine, is_positive, multiply, subtract
from lockstep.onnx.importing.net import Blob, finite
from lockstep.onnx.importing.node import Importer, Node

FLOAT_TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16}
TRUNCATION = "Truncation"  # No layer, but Embed does it too.


def clipped(x: Blob, least: float, most: float) -> Blob:
    least, most = finite([min(least, most), most]).tolist()
    if least == 0 and most in (6, -LOWEST):
        return x.then("ReLU6" if most == 6 else "ReLU")
    return x.then("Clip", clip_param={"min": least, "max": most})


def clip(node: Node) -> Blob:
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
    return maximum(a, algebra.as_blob(np.broadcast_to(b, a.shape), a, frozen=True))


def minimum(node: Node) -> Any:
    return multiply(reduce(maximum, (multiply(x, -1) for x in node.inputs)), -1)


def add_operator(node: Node) -> Any:
    """A product that only this node reads takes a vector as its bias."""
    for (x, bias), is_alone in zip((node.inputs, node.inputs[::-1]), node.is_only_reader):
        if not isinstance(x, Blob) or isinstance(bias, Blob) or not is_alone:
            continue
        layer = x.layer
        is_bare = layer.config.type == "InnerProduct" and len(layer.arrays) == 1
        if is_bare and not layer.config.param and bias.shape == x.shape[-1:]:
            settings = layer.config.inner_product_param
            settings = {field.name: value for field, value in settings.ListFields()}
            del settings["bias_term"]
            arrays = [*layer.arrays, bias]
            return layer.bottoms[0].then(
                "InnerProduct", arrays=arrays, inner_product_param=settings
            )
    return add(*node.inputs)


def divide(node: Node) -> Any:
    if all(node.is_integer):
        raise UnsupportedError("of integers")
    return multiply(node.inputs[0], algebra.reciprocal(node.inputs[1]))


def power(node: Node) -> Blob:
    if not isinstance(node.inputs[0], Blob):
        if np.any(node.inputs[0] <= 0):
            raise UnsupportedError("of a base that is not positive")
        exponent: Blob = multiply(node.inputs[1], np.log(node.inputs[0]), frozen=True)
        return exponent.then("Exp")
    if node.constant(1).size != 1:
        raise UnsupportedError("with several exponents")
    return affine(moves.expand(node.x, node.constant(1).shape), power=node.constant(1).item())


def erf(node: Node) -> Blob:
    x = affine(node.x, math.sqrt(2))
    return affine(x.net.stand_in(algebra.NORMAL_CDF, "Erf outside a GELU", [x], x.shape), 2, -1)


def gelu(node: Node) -> Blob:
    return node.x.then("GELU", gelu_param={"approximate": node.setting("approximate") == "tanh"})


def prelu(node: Node) -> Any:
    x, slope = node.x, node.inputs[1]
    if not isinstance(slope, Blob) and x.rank > 1:
        shape = (1,) * (x.rank - slope.ndim) + slope.shape
        if slope.size == 1:
            return x.then("PReLU", arrays=[slope.reshape(())], prelu_param={"channel_shared": True})
        if slope.size == shape[1]:
            return x.then("PReLU", arrays=[slope.ravel()])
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
    return node.x.then("Dropout", dropout_param={"dropout_ratio": node.setting("ratio", 0.5, 1)})


def cast(node: Node) -> Blob:
    x = node.x
    if node.proto.op_type == "CastLike":
        to = TensorProto.INT64 if node.constant(1).dtype.kind in "iu" else TensorProto.FLOAT
        to = TensorProto.BOOL if node.constant(1).dtype == bool else to
    else:
        to = node.setting("to")
    if to == TensorProto.BOOL:
        return is_positive(x.then("AbsVal"))
    if to in FLOAT_TYPES or node.is_integer[0]:
        return x
    return x.net.stand_in(TRUNCATION, "Cast to integers, other than for a Gather", [x], x.shape)


def negation(x: Blob) -> Blob:
    return affine(x, -1, 1)


def comparison(test: Callable[[Blob], Blob]) -> Importer:
    return lambda node: test(subtract(*node.inputs, frozen=True))


def where(node: Node) -> Any:
    condition, then, otherwise = node.inputs
    if isinstance(condition, Blob) and condition.layer.config.type == "IsNaN":
        # PyTorch guards attention so against rows of -inf. Masks are finite here.
        [checked] = condition.layer.bottoms
        if checked is otherwise and checked.layer.config.type == "Softmax":
            return otherwise
    opposite = subtract(1, condition)
    parts = multiply(condition, then, frozen=True), multiply(opposite, otherwise, frozen=True)
    return add(*parts, frozen=True)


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
    "Min": minimum,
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
    "Identity": lambda node: node.x,
    "Cast": cast,
    "CastLike": cast,
    "Greater": comparison(is_positive),
    "Less": comparison(lambda x: is_positive(affine(x, -1))),
    "GreaterOrEqual": comparison(lambda x: negation(is_positive(affine(x, -1)))),
    "LessOrEqual": comparison(lambda x: negation(is_positive(x))),
    "Equal": comparison(lambda x: negation(is_positive(x.then("AbsVal")))),
    "Not": lambda node: negation(node.x),
    "And": lambda node: multiply(*node.inputs, frozen=True),
    "Or": lambda node: is_positive(add(*node.inputs, frozen=True)),
    "IsNaN": lambda node: node.x.net.stand_in("IsNaN", "IsNaN", [node.x], node.x.shape),
    "Where": where,
}
