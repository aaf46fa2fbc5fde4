"""Reads the embeddings that predictor wrote, a part at a time."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np


def part_numbers(folder: Path) -> list[str]:
    files = sorted((folder / "metadata").glob("metadata_*.jsonl"))
    if not files:
        raise ValueError(f"{folder} has no embeddings. Name the output folder of embed.py.")
    if not (folder / "failures.jsonl").exists():  # It is written last.
        raise ValueError(f"{folder} is not complete. Wait for embed.py, or run it again.")
    return [file.stem.removeprefix("metadata_") for file in files]


def read_part(folder: Path, number: str) -> tuple[Any, list[dict[str, Any]]]:
    """Gives the vectors, and the metadata of each."""
    vectors = np.load(folder / "image_embeds" / f"image_embeds_{number}.npy")
    lines = (folder / "metadata" / f"metadata_{number}.jsonl").read_bytes().splitlines()
    return vectors, [json.loads(line) for line in lines]
