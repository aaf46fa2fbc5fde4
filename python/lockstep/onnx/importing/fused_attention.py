"""Finds softmax(scale * query * key' + mask) * value among layers, and makes it one Attention."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lockstep.onnx.common import Array
from lockstep.onnx.importing import moves
from lockstep.onnx.importing.algebra import affine, as_affine
from lockstep.onnx.importing.net import Batch, Blob
from lockstep.onnx.importing.places import unmoved

HIDDEN = -1e9  # A key that has this added to its score gets no weight.


class Scores(NamedTuple):
    """scale * query * key', of which a causal mask may hide the later keys."""

    query: Blob
    turned_key: Blob  # Features x tokens.
    scale: float
    is_causal: bool


def _fixed_values(x: Blob) -> Array | None:
    weight = x.as_weight()
    return weight.array if weight and not weight.is_learned else None


def _addend_of(x: Blob) -> tuple[Blob, Array] | None:
    """Gives a and b with x = a + b, if x is masked by constants. A hidden score counts as added."""
    layer, config = x.layer, x.layer.config
    if config.type == "Bias" and layer.weights and not layer.weights[0].is_learned:
        array = layer.weights[0].array
        after = x.rank - config.bias_param.axis - array.ndim
        return layer.bottoms[0], array.reshape(array.shape + (1,) * after)
    if config.type != "Where":
        return None
    condition, then, otherwise = map(_fixed_values, layer.bottoms)
    scores, filling = (layer.bottoms[1], otherwise) if then is None else (layer.bottoms[2], then)
    if condition is None or filling is None or scores.shape != x.shape or np.any(filling > HIDDEN):
        return None
    return scores, np.where((condition > 0) == (then is None), 0, filling)


def _before_regrouping(x: Blob) -> Blob:
    """Looks through a Reshape that keeps each matrix, as one that joins samples and heads does."""
    is_regrouped = (
        x.layer.config.type == "Reshape" and x.layer.bottoms[0].shape[-2:] == x.shape[-2:]
    )
    return x.layer.bottoms[0] if is_regrouped else x


def _scores_of(weights: Blob) -> Scores | None:
    softmax = _before_regrouping(weights)
    config = softmax.layer.config
    if config.type != "Softmax" or config.softmax_param.axis != softmax.rank - 1:
        return None
    queries, keys = softmax.shape[-2:]
    is_later = np.triu(np.ones((queries, keys), bool), 1)
    x, scale, is_causal = softmax.layer.bottoms[0], 1.0, False
    while True:
        x, factor, shift = as_affine(_before_regrouping(x))
        x, scale = _before_regrouping(x), scale * factor
        if shift or not (masked := _addend_of(x)):
            break
        x, mask = masked[0], scale * np.float64(masked[1])
        hides_later_keys = queries == keys and np.all(np.where(is_later, mask <= HIDDEN, mask == 0))
        if mask.any() and not hides_later_keys:
            return None
        is_causal |= bool(mask.any())
    if shift or x.layer.config.type != "MatMul" or x.layer.bottoms[1].rank != x.rank:
        return None
    query, turned_key = x.layer.bottoms
    return (
        None
        if x.layer.config.HasField("matmul_param")
        else Scores(query, turned_key, scale, is_causal)
    )


def _unscaled(x: Blob) -> tuple[Blob, float]:
    """Gives a and b with x = a * b, where b may have come before Reshapes and Permutes."""
    base, scale, shift = as_affine(x)
    if shift:
        return x, 1
    if base.layer.config.type not in ("Reshape", "Permute"):
        return base, scale
    inner, inner_scale = _unscaled(base.layer.bottoms[0])
    if inner is base.layer.bottoms[0]:
        return base, scale
    if base.layer.config.type == "Reshape":
        return moves.reshape(inner, base.shape, base.batch), scale * inner_scale
    return moves.permute(inner, base.layer.config.permute_param.order), scale * inner_scale


def _by_token(x: Blob, samples: int) -> Blob:
    """From a matrix for each sample and head to samples x tokens x features."""
    heads, (tokens, size) = math.prod(x.shape[:-2]) // samples, x.shape[-2:]
    by_head = moves.reshape(x, (samples, heads, tokens, size), Batch())
    return moves.reshape(moves.swap(by_head, 1, 2), (samples, tokens, heads * size), Batch())


def fused_attention(weights: Blob, value: Blob) -> Blob | None:
    """Gives weights * value if the Attention layer can compute it, and otherwise None."""
    if min(weights.rank, value.rank) < 3 or not (scores := _scores_of(weights)):
        return None
    (query, query_scale), (turned_key, key_scale) = map(_unscaled, scores[:2])
    if value.shape[:-2] != weights.shape[:-2] or value.shape[-1] != query.shape[-1]:
        return None
    if any(x.batch != Batch() for x in (query, turned_key, value, weights)):
        return None
    samples = math.prod(value.shape[:-3]) if value.rank > 3 else value.net.batch_size
    heads, (tokens, size) = math.prod(value.shape[:-2]) // samples, query.shape[-2:]
    parts = [_by_token(x, samples) for x in (query, moves.swap(turned_key, -1, -2), value)]

    # The layer divides by the root of the size. The query takes what that leaves of the scale.
    rest = scores.scale * query_scale * key_scale * math.sqrt(size)
    rest = 1 if math.isclose(rest, 1, rel_tol=1e-6) else rest
    if rest == 1 and parts[0].shape == parts[1].shape and (packed := unmoved(*parts)):
        bottoms = [packed]
    else:
        bottoms = [unmoved(part) or part for part in parts]
        bottoms[0] = affine(bottoms[0], rest)
    settings = {"num_heads": heads, **({"causal": True} if scores.is_causal else {})}
    [y] = value.net.add("Attention", bottoms, attention_param=settings)
    by_head = moves.swap(moves.reshape_axis(y, 2, heads, size), 1, 2)
    return moves.reshape(by_head, (*value.shape[:-2], tokens, size), Batch())
