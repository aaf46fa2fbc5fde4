"""The frequencies of a rotary position embedding, as transformers computes them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lockstep._arrays import Array
from lockstep.models.config import Config

YARN_OVERRIDES = ("attention_factor", "mscale", "mscale_all_dim")


def rotary_settings(config: Config, head_size: int) -> dict[str, Any]:
    """Gives a RotaryParameter. transformers 5 writes rope_parameters, and 4 wrote rope_scaling."""
    rope = config.part("rope_scaling" if config.values.get("rope_scaling") else "rope_parameters")
    for own in (config, rope):
        own.require(partial_rotary_factor=1.0)
    if any(isinstance(value, dict) for value in rope.values.values()):
        raise config.unsupported("rope_parameters", "All layers must have the same.")
    base = rope.get("rope_theta", config.get("rope_theta", 10000.0))
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    frequencies = 1 / (base ** exponents.astype(float)).astype(np.float32)

    kind = "rope_type" if "rope_type" in rope.values else "type"
    kept = rope.choice(kind, "default", KEPT_SHARES)
    if kept is None:
        return {"frequency": frequencies.tolist()}
    factor = rope.positive("factor", float)
    name = "original_max_position_embeddings"
    trained = config.get(name, rope.get(name, config.get("max_position_embeddings", 2048)))
    share = np.clip(kept(rope, frequencies, base, trained), 0, 1)
    magnitude = 1 + 0.1 * math.log(max(factor, 1)) if kept is _yarn else None
    return {
        "frequency": (frequencies * (share + (1 - share) / factor)).tolist(),
        "magnitude": magnitude,
    }


def _linear(_rope: Config, frequencies: Array, _base: float, _trained: int) -> Array:
    return np.zeros_like(frequencies)


def _llama3(rope: Config, frequencies: Array, _base: float, trained: int) -> Array:
    low, high = (rope.positive(f"{end}_freq_factor", float) for end in ("low", "high"))
    return (trained * frequencies / (2 * math.pi) - low) / (high - low)


def _yarn(rope: Config, frequencies: Array, base: float, trained: int) -> Array:
    rope.require(beta_fast=32.0, beta_slow=1.0, truncate=True)
    for name in YARN_OVERRIDES:
        if rope.values.get(name) is not None:
            raise rope.unsupported(name, "Only YaRN's own value is supported.")
    head_size = 2 * len(frequencies)

    def pair_that_turns(turns: int) -> float:
        return head_size * math.log(trained / (2 * math.pi * turns)) / (2 * math.log(base))

    first = max(math.floor(pair_that_turns(32)), 0)
    last = min(math.ceil(pair_that_turns(1)), head_size - 1)
    return 1 - (np.arange(len(frequencies)) - first) / ((last - first) or 0.001)


# For each pair, the share of its frequency that is not divided by the factor. `trained` is the
# length that the model was first trained on.
KEPT_SHARES: dict[str, Callable[[Config, Array, float, int], Array] | None] = {
    "default": None,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
}
