"""Writes a trained language model in transformers' format, a tensor at a time."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lockstep._arrays import Array
from lockstep._files import staged
from lockstep.models.checkpoint import Checkpoint


def _safetensors_header(shapes: dict[str, list[int]]) -> bytes:
    """The library writes only from tensors that are all in memory."""
    entries, end = dict[str, object](__metadata__={"format": "pt"}), 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def save_text_model(
    folder: Path, source: Checkpoint, shapes: dict[str, list[int]], read: Callable[[str], Array]
) -> None:
    """The weights are FP32, since 16 bits would round much of the training away."""
    stale = ("torch_dtype", "_name_or_path")
    config = {name: value for name, value in source.config.values.items() if name not in stale}
    with staged(folder / "model.safetensors") as weights:
        with weights.open("wb") as file:
            file.write(_safetensors_header(shapes))
            for name in shapes:
                file.write(np.ascontiguousarray(read(name), "<f4").data)
        text = json.dumps(config | {"dtype": "float32"}, indent=2)
        weights.with_name("config.json").write_text(text + "\n")
        source.copy_tokenizer(folder)
        if (generation := source.folder / "generation_config.json").exists():
            shutil.copyfile(generation, weights.with_name(generation.name))
