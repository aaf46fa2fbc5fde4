"""Exports the layers that work along time steps or tokens."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lockstep.onnx.common import LOWEST, Array
from lockstep.onnx.exporting.graph import Exporter, Layer, Value


def _lstm_step(cell: Value, gate_inputs: Value, continues: Value) -> list[Value]:
    """Gives the hidden state and the cell."""
    *gates, candidate = cell.graph.ops("Split", 4, gate_inputs, axis=-1)
    entering, staying, leaving = (gate.op("Sigmoid") for gate in gates)
    cell = staying * (continues * cell) + entering * candidate.op("Tanh")
    return [leaving * cell.op("Tanh"), cell]


def lstm_unit(layer: Layer) -> list[Value]:
    cell, gates, continues = layer.bottoms
    return _lstm_step(cell, gates, continues.reshape([*cell.dims[:2], 1]))[::-1]


def _scan(
    layer: Layer, state_count: int, step: Callable[[Value, Value, list[Value]], list[Value]]
) -> tuple[Value, list[Value], list[Array]]:
    """Gives all hidden states, the last states, and the blobs after the recurrent weights.

    ONNX's RNN and LSTM cannot start a new sequence in the middle, as the second bottom does.
    """
    config, graph = layer.config.recurrent_param, layer.graph
    x, continues, *others = layer.bottoms
    weights, bias, *blobs = layer.blobs
    if config.expose_hidden:
        states = [state.reshape([-1, config.num_output]) for state in others[-state_count:]]
        others = others[:-state_count]
    else:
        states = [graph.op("Expand", 0, graph.dims([x.dims[1], config.num_output]))] * state_count
    inputs = x.reshape([*x.dims[:2], weights.shape[1]]) @ weights.T + bias
    for static in others:
        inputs += static.op("Flatten") @ blobs.pop(0).T
    recurrent = blobs.pop(0).T

    def body(*values: Value) -> list[Value]:
        *before, projected, goes_on = values
        after = step(projected + (goes_on * before[0]) @ recurrent, goes_on, before)
        return [*after, after[0]]

    *last, history = graph.ops(
        "Scan",
        state_count + 1,
        *states,
        inputs,
        continues.unsqueeze([2]),
        body=graph.body(state_count + 2, body),
        num_scan_inputs=2,
    )
    return history, [state.unsqueeze([0]) for state in last[: len(layer.tops) - 1]], blobs


def lstm(layer: Layer) -> list[Value]:
    history, last, _ = _scan(layer, 2, lambda x, goes_on, state: _lstm_step(state[1], x, goes_on))
    return [history, *last]


def rnn(layer: Layer) -> list[Value]:
    history, last, (weights, bias) = _scan(layer, 1, lambda x, *_: [x.op("Tanh")])
    return [(history @ weights.T + bias).op("Tanh"), *last]


def _visible_keys(ranges: Value, in_reach: Array | None, keys: int) -> Value:
    """Gives 1 or 0, in a shape that broadcasts to that of the scores."""
    first, last = ranges.graph.ops("Split", 2, ranges.unsqueeze([1]), axis=3)
    places = np.arange(keys, dtype=np.float32)
    is_visible = first.op("LessOrEqual", places).op("And", last.op("GreaterOrEqual", places))
    return is_visible.op("Where", 1.0 if in_reach is None else in_reach, 0.0)


def attention(layer: Layer) -> Value:
    config, parts = layer.config.attention_param, list(layer.bottoms)
    ranges = None if len(parts) % 2 else parts.pop()
    queries, keys = parts[0].extents[1], parts[-1].extents[1]
    features = parts[0].extents[2] // (3 if len(parts) == 1 else 1)
    if len(parts) == 1:
        parts = layer.graph.ops("Split", 3, layer.x, axis=2)
    shared = config.num_key_value_heads or config.num_heads
    query, key, value = (
        part.reshape([0, 0, heads, -1]).op("Transpose", perm=order)
        for part, heads, order in zip(
            parts, (config.num_heads, shared, shared), ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
    )
    if shared < config.num_heads:
        groups = np.arange(shared).repeat(config.num_heads // shared).tolist()
        key, value = (part.op("Gather", groups, axis=1) for part in (key, value))
    in_reach = np.tri(queries, keys, dtype=np.float32) if config.causal else None
    if in_reach is not None and config.window:
        in_reach = np.triu(in_reach, 1 - config.window)
    scores = query @ key / math.sqrt(features // config.num_heads)
    if ranges is not None:
        visible = _visible_keys(ranges, in_reach, keys)
        weights = visible.op("Greater", 0.0).op("Where", scores, LOWEST).op("Softmax") * visible
    elif in_reach is not None:
        weights = (scores + np.where(in_reach, 0.0, LOWEST)).op("Softmax")
    else:
        weights = scores.op("Softmax")
    return layer.as_top((weights @ value).op("Transpose", perm=[0, 2, 1, 3]))


def rotary_table(layer: Layer) -> Value:
    config, x = layer.config.rotary_param, layer.x
    angles = np.outer(np.arange(x.extents[1], dtype=np.float32), np.float32(config.frequency))
    cosines, sines = np.cos(angles), np.sin(angles)
    table = config.magnitude * np.moveaxis([[cosines, sines], [-sines, cosines]], 2, 0)
    return layer.graph.op("Expand", table, layer.graph.dims([x.dims[0], *table.shape]))


def rotate(layer: Layer) -> Value:
    x, table = layer.bottoms
    pairs = table.extents[4]
    halves = x.reshape([0, 0, x.extents[2] // (2 * pairs), 2, 1, pairs])
    return layer.as_top((halves * table.unsqueeze([2])).op("ReduceSum", [3]))


def _resized_positions(layer: Layer) -> Value:
    config, table, graph = layer.config.position_embed_param, layer.blobs[0], layer.graph
    others, features = int(config.class_token), table.shape[1]
    side = math.isqrt(len(table) - others)
    sizes = graph.dims([1, features, config.grid_height, config.grid_width])
    square = table[others:].T.reshape(1, features, side, side)
    grid = graph.op("Resize", square, None, None, sizes, mode="cubic")
    return graph.op("Concat", table[:others], grid.reshape([features, -1]).op("Transpose"), axis=0)


def position_embed(layer: Layer) -> Value:
    config, x, graph = layer.config.position_embed_param, layer.x, layer.graph
    if config.class_token:
        token = graph.op("Expand", layer.blobs[1], graph.dims([x.dims[0], 1, x.extents[2]]))
        x = graph.op("Concat", token, x, axis=1)
    if config.grid_height:
        return x + _resized_positions(layer)
    return x.op("Add", layer.blobs[0][config.first_position :][: layer.tops[0].extents[1]])


def pool_tokens(layer: Layer) -> Value:
    config, (x, mask) = layer.config.pool_tokens_param, layer.bottoms
    counts = mask.op("Greater", 0.0)
    if config.pool == config.MAX:
        return counts.unsqueeze([2]).op("Where", x, LOWEST).op("ReduceMax", axes=[1], keepdims=0)
    is_by_place = config.pool in (config.LAST, config.WEIGHTED_MEAN)
    places = np.arange(1, x.extents[1] + 1, dtype=np.float32)
    weights = counts.op("Where", places if is_by_place else 1.0, 0.0)
    if config.pool == config.LAST:
        return x.op("GatherND", weights.op("ArgMax", axis=1), batch_dims=1)
    total = weights.op("ReduceL1", axes=[1]).op("Max", 1.0)
    weights = weights / (total.op("Sqrt") if config.pool == config.MEAN_SQRT_LEN else total)
    return layer.as_top(weights.unsqueeze([1]) @ x)


def select_token(layer: Layer) -> Value:
    if len(layer.bottoms) == 1:
        return layer.as_top(layer.x.op("Gather", [layer.config.select_token_param.index], axis=1))
    return layer.x.op("GatherND", layer.bottoms[1].op("ArgMax", axis=1), batch_dims=1)


LAYERS: dict[str, Exporter] = {
    "RNN": rnn,
    "LSTM": lstm,
    "LSTMUnit": lstm_unit,
    "Attention": attention,
    "RotaryTable": rotary_table,
    "Rotate": rotate,
    "PositionEmbed": position_embed,
    "PoolTokens": pool_tokens,
    "SelectToken": select_token,
}
