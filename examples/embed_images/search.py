"""Prints the embedded images that best match a text, with their cosine similarities."""

from __future__ import annotations

import argparse
import heapq
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import lockstep
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "transformers"))

from checkpoint import Checkpoint, CheckpointError
from parts import part_numbers, read_part
from text_tower import TextTower


def best_of_each_part(folder: Path, query: Any, count: int) -> Iterator[tuple[float, str]]:
    for number in part_numbers(folder):
        vectors, rows = read_part(folder, number)
        if not rows:
            continue
        if vectors.shape[1:] != query.shape[1:]:
            raise ValueError(f"{folder} is from another model. Name the checkpoint that made it.")
        index = faiss.IndexFlatIP(query.shape[1])
        index.add(vectors.astype(np.float32))
        scores, places = index.search(query, min(count, len(rows)))
        yield from zip(scores[0], (rows[place]["image_path"] for place in places[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="the one that embed.py was given")
    parser.add_argument("embeddings", type=Path, help="its output folder")
    parser.add_argument("text")
    parser.add_argument("--count", type=int, default=5, help="how many images to print")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")
    try:
        query = TextTower(Checkpoint(options.checkpoint)).embed([options.text])
        candidates = best_of_each_part(options.embeddings, query, options.count)
        for score, path in heapq.nlargest(options.count, candidates):
            print(f"{score:.3f} {path}")
    except (CheckpointError, OSError, ValueError, lockstep.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
