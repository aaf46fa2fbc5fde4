"""Follows each element through the layers that only move it, to find the moves that cancel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lockstep.onnx.common import Array, Shape
from lockstep.onnx.importing import moves
from lockstep.onnx.importing.net import Batch, Blob

MOVES = ("Reshape", "Permute", "Slice")


def _chain_to(x: Blob) -> list[Blob]:
    """Starts at the last blob before x that is computed, and not moved."""
    return [*_chain_to(x.layer.bottoms[0]), x] if x.layer.config.type in MOVES else [x]


def _moved(places: Array, top: Blob) -> Array:
    config = top.layer.config
    if config.type == "Reshape":
        return places.reshape(top.shape)
    if config.type == "Permute":
        return places.transpose(config.permute_param.order)
    parts = np.split(places, list(config.slice_param.slice_point), config.slice_param.axis)
    return parts[top.layer.tops.index(top)]


def _places_along(chain: Sequence[Blob]) -> dict[Blob, Array]:
    """For each element of each blob, its place in the chain's first blob."""
    first, *later = chain
    places = {first: np.arange(math.prod(first.shape)).reshape(first.shape)}
    for blob in later:
        places[blob] = _moved(places[blob.layer.bottoms[0]], blob)
    return places


def _runs_of_samples(shape: Shape, batch: Batch) -> int:
    return math.prod(shape[: batch.axis]) * batch.outer


def _holder_of(wanted: Array, batch: Batch, places: dict[Blob, Array]) -> Blob | None:
    """Reshapes the earliest blob that has these places in this order."""
    for blob, own in places.items():
        # At a batch of 1, the places alone do not show that a move takes the samples elsewhere.
        if _runs_of_samples(blob.shape, blob.batch) != _runs_of_samples(wanted.shape, batch):
            continue
        if own.size == wanted.size and np.array_equal(own.ravel(), wanted.ravel()):
            return moves.reshape(blob, wanted.shape, batch)
    return None


def _product_in_order(product: Blob, wanted: Array, batch: Batch) -> Blob | None:
    """An InnerProduct keeps the order of rows, so moves before it can cancel those after it."""
    layer, width = product.layer, product.shape[-1]
    rows = wanted[..., 0] // width
    if wanted.shape[-1] != width or np.any(wanted != rows[..., None] * width + np.arange(width)):
        return None
    [bottom] = layer.bottoms
    places = _places_along(_chain_to(bottom))
    source = _holder_of(places[bottom].reshape(-1, bottom.shape[-1])[rows], batch, places)
    if source is None or batch.axis == rows.ndim:
        return None
    settings = {field.name: value for field, value in layer.config.inner_product_param.ListFields()}
    settings["axis"] = rows.ndim
    result = source.then("InnerProduct", weights=layer.weights, inner_product_param=settings)
    result.layer.stem = layer.stem
    return result


def unmoved(*parts: Blob) -> Blob | None:
    """Gives the parts, joined along their last axis, without the moves that cancel.

    None if the parts are not the pieces of one blob. A lone part may come back as it is.
    """
    chains = [_chain_to(part) for part in parts]
    first, batch = chains[0][0], parts[0].batch
    if any(chain[0] is not first for chain in chains):
        return None
    places = [_places_along(chain) for chain in chains]
    wanted = np.concatenate([own[part] for own, part in zip(places, parts)], -1)
    if first.layer.config.type == "InnerProduct" and wanted.size == math.prod(first.shape):
        as_it_is = _holder_of(wanted, batch, {first: places[0][first]})
        if found := as_it_is or _product_in_order(first, wanted, batch):
            return found
    return _holder_of(wanted, batch, places[0])


def simplified(x: Blob) -> Blob:
    """Gives x without the moves that cancel."""
    chain = _chain_to(x)
    if chain[0].layer.config.type == "InnerProduct":
        chain += _chain_to(chain[0].layer.bottoms[0])
    is_permuted = any(blob.layer.config.type == "Permute" for blob in chain if blob is not x)
    return (x.has_batch and is_permuted and unmoved(x)) or x
