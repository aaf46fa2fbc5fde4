"""NumPy's broadcasting arithmetic on blobs and arrays, in Caffe's layers.

Arrays are fixed. Blobs without a batch are weights, or are computed from those on each pass.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lockstep.onnx.common import LOWEST, Array, UnsupportedError
from lockstep.onnx.importing import moves
from lockstep.onnx.importing.net import Blob, finite, fixed

NORMAL_CDF = "NormalCDF"  # No layer, but a step towards GELU.
GATED = {NORMAL_CDF: "GELU", "Sigmoid": "Swish"}  # x times the one is the other.


def as_affine(x: Blob) -> tuple[Blob, float, float]:
    """Gives a, b and c with x = a * b + c."""
    config = x.layer.config
    if config.type != "Power" or config.power_param.power != 1:
        return x, 1, 0
    return x.layer.bottoms[0], config.power_param.scale, config.power_param.shift


def affine(x: Blob, scale: float = 1, shift: float = 0, power: float = 1) -> Blob:
    """(x * scale + shift) ^ power. A run of these becomes one layer."""
    base, inner_scale, inner_shift = as_affine(x)
    joined = (inner_scale * scale, inner_shift * scale + shift)
    if max(map(abs, joined)) <= -LOWEST:
        x, (scale, shift) = base, joined
    if math.isclose(scale, 1, rel_tol=2e-7):  # Such as the square root of 2 over itself.
        scale = 1
    given = {"power": (power, 1), "scale": (scale, 1), "shift": (shift, 0)}
    settings = {name: value for name, (value, usual) in given.items() if value != usual}
    return x.then("Power", power_param=settings) if settings else x


def clipped(x: Blob, least: float, most: float) -> Blob:
    least, most = finite([min(least, most), most]).tolist()
    if least == 0 and most in (6, -LOWEST):
        return x.then("ReLU6" if most == 6 else "ReLU")
    return x.then("Clip", clip_param={"min": least, "max": most})


def for_any_batch(array: Array, axis: int, extent: int) -> Array:
    """One sample of a constant that may have been made for the whole batch."""
    first = array.take([0], axis)
    # A product of constants may round equal rows differently.
    rounding = 1e-6 if array.dtype.kind == "f" else 0
    size = min(np.abs(first.astype(float)).max(initial=0), 1)
    is_repeated = np.allclose(array, first, rtol=rounding, atol=rounding * size)
    if array.shape[axis] not in (1, extent) or not is_repeated:
        raise UnsupportedError("with a constant that differs from sample to sample")
    return first


def with_rank(x: Blob, rank: int) -> Blob:
    return moves.unsqueeze(x, range(rank - x.rank))


def _with_constant(kind: str, x: Blob, array: Array) -> Blob:
    array = finite(array)
    x = with_rank(x, array.ndim)
    array = array.reshape((1,) * (x.rank - array.ndim) + array.shape)
    if x.has_batch:
        array = for_any_batch(array, x.batch.axis, x.shape[x.batch.axis])
    x = moves.expand(x, array.shape)
    if np.all(array == (first := array.flat[0].item())):
        return affine(x, scale=first) if kind == "Scale" else affine(x, shift=first)
    return _with_weights(kind, x, x.net.parameter(fixed(array)))


def _with_weights(kind: str, x: Blob, weights: Blob) -> Blob:
    x, weights = with_rank(x, weights.rank), with_rank(weights, x.rank)
    if x.has_batch and weights.shape[x.batch.axis] > 1:
        raise UnsupportedError("with weights that differ from sample to sample")
    x = moves.expand(x, weights.shape)
    varying = [axis for axis, extent in enumerate(weights.shape) if extent > 1]
    first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
    if first < x.batch.axis < end:
        fronted = (moves.swap(each, 0, x.batch.axis) for each in (x, weights))
        return moves.swap(_with_weights(kind, *fronted), 0, x.batch.axis)
    # The layer's blob has to cover a run of axes.
    run = moves.expand(moves.reshape(weights, weights.shape[first:end]), x.shape[first:end])
    field = f"{kind.lower()}_param"
    if own := run.as_weight():
        return x.then(kind, weights=[own], **{field: {"axis": first, "num_axes": run.rank}})
    return x.then(kind, run, **{field: {"axis": first}})


def aligned(a: Blob, b: Blob) -> tuple[Blob, Blob]:
    """Gives both one rank, and the batch in one place."""
    a, b = with_rank(a, b.rank), with_rank(b, a.rank)
    if a.has_batch != b.has_batch:
        a, b = (a, as_blob(b, a)) if a.has_batch else (as_blob(a, b), b)
    if a.batch != b.batch:
        raise UnsupportedError("of tensors whose batch axes differ")
    return a, b


def eltwise(operation: str, a: Blob, b: Blob, **settings: Any) -> Blob:
    a, b = aligned(a, b)
    a, b = moves.expand(a, b.shape), moves.expand(b, a.shape)
    return a.then("Eltwise", b, eltwise_param={"operation": operation, **settings})


def _combined(kind: str, a: Any, b: Any) -> Blob:
    if not isinstance(a, Blob):
        a, b = b, a
    if not isinstance(b, Blob):
        return _with_constant(kind, a, b)
    if not a.has_batch or not b.has_batch:
        return _with_weights(kind, b, a) if b.has_batch else _with_weights(kind, a, b)
    a, b = aligned(a, b)
    if a.shape == b.shape:
        return eltwise("PROD" if kind == "Scale" else "SUM", a, b)
    # The smaller one has to cover a run of axes from the first on.
    large, small = sorted((a, b), key=lambda x: -math.prod(x.shape))
    large = moves.expand(large, small.shape)
    end = 1 + max(i for i in range(small.rank) if small.shape[i] > 1 or i == small.batch.axis)
    small = moves.expand(moves.squeeze(small, range(end, small.rank)), large.shape[:end])
    return large.then(kind, small, **{f"{kind.lower()}_param": {"axis": 0}})


def _gated(x: Blob, gate: Blob) -> Blob | None:
    """Finds GELU and Swish, wherever their constant factors are written."""
    (base, scale, shift), (gate, gate_scale, gate_shift) = as_affine(x), as_affine(gate)
    if gate.layer.config.type not in GATED or gate_shift:
        return None
    [argument] = gate.layer.bottoms
    own_base, own_scale, own_shift = as_affine(argument)
    if own_base is not base or not own_scale:
        return None
    if not math.isclose(shift * own_scale, own_shift * scale, rel_tol=1e-6):
        return None
    return affine(argument.then(GATED[gate.layer.config.type]), gate_scale * scale / own_scale)


def multiply(a: Any, b: Any) -> Any:
    if not isinstance(a, Blob) and not isinstance(b, Blob):
        return finite(a) * finite(b)
    if isinstance(a, Blob) and isinstance(b, Blob) and (fused := _gated(a, b) or _gated(b, a)):
        return fused
    return _combined("Scale", a, b)


def add(a: Any, b: Any) -> Any:
    if not isinstance(a, Blob) and not isinstance(b, Blob):
        return finite(a) + finite(b)
    return _combined("Bias", a, b)


def subtract(a: Any, b: Any) -> Any:
    if isinstance(a, Blob) and isinstance(b, Blob) and (a.shape, a.batch) == (b.shape, b.batch):
        return eltwise("SUM", a, b, coeff=[1, -1])
    return add(a, multiply(b, -1))


def reciprocal(x: Any) -> Any:
    with np.errstate(divide="ignore"):
        return affine(x, power=-1) if isinstance(x, Blob) else 1 / finite(x)


def is_positive(x: Blob) -> Blob:
    return x.then("Threshold")


def select(condition: Any, then: Any, otherwise: Any) -> Blob:
    """NumPy's where, of which at least one operand is a blob."""
    operands = condition, then, otherwise
    rank = max(x.rank if isinstance(x, Blob) else np.ndim(x) for x in operands)
    blobs = [with_rank(x, rank) for x in operands if isinstance(x, Blob)]
    if len({(x.batch, x.shape[x.batch.axis]) for x in blobs if x.has_batch}) > 1:
        raise UnsupportedError("of tensors whose batch axes differ")
    net = blobs[0].net
    condition, then, otherwise = (
        with_rank(x if isinstance(x, Blob) else net.parameter(fixed(x)), rank) for x in operands
    )
    chosen: Blob = condition.then("Where", then, otherwise)
    return chosen


def as_blob(constant: Any, like: Blob) -> Blob:
    """An array or weights for each sample of `like`: zeros made of that blob, plus the constant."""
    for axis, extent in enumerate(constant.shape):
        if axis != like.batch.axis and extent != like.shape[axis]:
            like = moves.tile(moves.cut(like, axis, 0, 1), axis, extent)
    return _combined("Bias", like.then("Power", power_param={"scale": 0}), constant)


def pad(x: Blob, axis: int, before: int, after: int, value: float = 0) -> Blob:
    def margin(size: int) -> list[Blob]:
        shape = moves.replaced(x.shape, axis, size)
        return [as_blob(np.broadcast_to(value, shape), x)] if size > 0 else []

    return moves.concat([*margin(before), x, *margin(after)], axis)
