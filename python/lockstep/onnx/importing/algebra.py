"""NumPy's broadcasting arithmetic on blobs and arrays, in Caffe's layers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lockstep.onnx.common import LOWEST, Array, UnsupportedError
from lockstep.onnx.importing import moves
from lockstep.onnx.importing.net import Blob, finite

NORMAL_CDF = "NormalCDF"  # No layer, but a step towards GELU.
GATED = {NORMAL_CDF: "GELU", "Sigmoid": "Swish"}  # x times the one is the other.
MASKING = 1e4  # A constant this large is a mask, and not a weight.


def _as_affine(x: Blob) -> tuple[Blob, float, float]:
    """Gives a, b and c with x = a * b + c."""
    config = x.layer.config
    if config.type != "Power" or config.power_param.power != 1:
        return x, 1, 0
    return x.layer.bottoms[0], config.power_param.scale, config.power_param.shift


def affine(x: Blob, scale: float = 1, shift: float = 0, power: float = 1) -> Blob:
    """(x * scale + shift) ^ power. A run of these becomes one layer."""
    base, inner_scale, inner_shift = _as_affine(x)
    joined = (inner_scale * scale, inner_shift * scale + shift)
    if max(map(abs, joined)) <= -LOWEST:
        x, (scale, shift) = base, joined
    if math.isclose(scale, 1, rel_tol=2e-7):  # Such as the square root of 2 over itself.
        scale = 1
    given = {"power": (power, 1), "scale": (scale, 1), "shift": (shift, 0)}
    settings = {name: value for name, (value, usual) in given.items() if value != usual}
    return x.then("Power", power_param=settings) if settings else x


def for_any_batch(array: Array, axis: int, extent: int) -> Array:
    """One sample of a constant that may have been made for the whole batch."""
    first = array.take([0], axis)
    if array.shape[axis] not in (1, extent) or np.any(array != first):
        raise UnsupportedError("with a constant that differs from sample to sample")
    return first


def _with_constant(kind: str, x: Blob, array: Array, frozen: bool | None) -> Blob:
    array = finite(array)
    x = moves.unsqueeze(x, range(array.ndim - x.rank))
    array = array.reshape((1,) * (x.rank - array.ndim) + array.shape)
    array = for_any_batch(array, x.batch.axis, x.shape[x.batch.axis])
    x = moves.expand(x, array.shape)
    if array.size == 1:
        return affine(x, scale=array.item()) if kind == "Scale" else affine(x, shift=array.item())

    first, *_, last = np.flatnonzero(np.array(array.shape) > 1).repeat(2).tolist()
    if first < x.batch.axis < last:
        front = moves.swap(x, 0, x.batch.axis)
        result = _with_constant(kind, front, array.swapaxes(0, x.batch.axis), frozen)
        return moves.swap(result, 0, x.batch.axis)
    if frozen is None:  # What comes before the first weights is a normalisation.
        is_weight = x.net.reads_weights and x.layer.has_learned
        frozen = not is_weight or np.abs(array).max() >= MASKING
    covered = x.shape[first : last + 1]
    blob = np.broadcast_to(array.reshape(array.shape[first : last + 1]), covered)
    settings = {f"{kind.lower()}_param": {"axis": first, "num_axes": len(covered)}}
    return x.then(kind, arrays=[blob], frozen=frozen, **settings)


def aligned(a: Blob, b: Blob) -> tuple[Blob, Blob]:
    a, b = (moves.unsqueeze(x, range(max(a.rank, b.rank) - x.rank)) for x in (a, b))
    if a.batch != b.batch:
        raise UnsupportedError("of tensors whose batch axes differ")
    return a, b


def eltwise(operation: str, a: Blob, b: Blob, **settings: Any) -> Blob:
    a, b = aligned(a, b)
    a, b = moves.expand(a, b.shape), moves.expand(b, a.shape)
    return a.then("Eltwise", b, eltwise_param={"operation": operation, **settings})


def _combined(kind: str, a: Any, b: Any, frozen: bool | None) -> Blob:
    if not isinstance(a, Blob):
        a, b = b, a
    if not isinstance(b, Blob):
        return _with_constant(kind, a, b, frozen)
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
    (base, scale, shift), (gate, gate_scale, gate_shift) = _as_affine(x), _as_affine(gate)
    if gate.layer.config.type not in GATED or gate_shift:
        return None
    [argument] = gate.layer.bottoms
    own_base, own_scale, own_shift = _as_affine(argument)
    if own_base is not base or not own_scale:
        return None
    if not math.isclose(shift * own_scale, own_shift * scale, rel_tol=1e-6):
        return None
    return affine(argument.then(GATED[gate.layer.config.type]), gate_scale * scale / own_scale)


def multiply(a: Any, b: Any, *, frozen: bool | None = None) -> Any:
    if not isinstance(a, Blob) and not isinstance(b, Blob):
        return finite(a) * finite(b)
    if isinstance(a, Blob) and isinstance(b, Blob) and (fused := _gated(a, b) or _gated(b, a)):
        return fused
    return _combined("Scale", a, b, frozen)


def add(a: Any, b: Any, *, frozen: bool | None = None) -> Any:
    if not isinstance(a, Blob) and not isinstance(b, Blob):
        return finite(a) + finite(b)
    return _combined("Bias", a, b, frozen)


def subtract(a: Any, b: Any, *, frozen: bool | None = None) -> Any:
    if isinstance(a, Blob) and isinstance(b, Blob) and a.shape == b.shape:
        return eltwise("SUM", a, b, coeff=[1, -1])
    return add(a, multiply(b, -1), frozen=frozen)


def reciprocal(x: Any) -> Any:
    with np.errstate(divide="ignore"):
        return affine(x, power=-1) if isinstance(x, Blob) else 1 / finite(x)


def is_positive(x: Blob) -> Blob:
    return x.then("Threshold")


def as_blob(array: Array, like: Blob, frozen: bool | None = None) -> Blob:
    """A constant for each sample of `like`: zeros that are made of that blob, plus the array."""
    for axis, extent in enumerate(array.shape):
        if axis != like.batch.axis and extent != like.shape[axis]:
            like = moves.tile(moves.cut(like, axis, 0, 1), axis, extent)
    zeros = like.then("Power", power_param={"scale": 0})
    is_even = np.all(array == array.flat[0]) and (frozen or not like.net.reads_weights)
    return _with_constant("Bias", zeros, array.flat[0] if is_even else array, frozen)


def pad(x: Blob, axis: int, before: int, after: int, value: float = 0) -> Blob:
    def margin(size: int) -> list[Blob]:
        shape = moves.replaced(x.shape, axis, size)
        return [as_blob(np.broadcast_to(value, shape), x, frozen=True)] if size > 0 else []

    return moves.concat([*margin(before), x, *margin(after)], axis)
