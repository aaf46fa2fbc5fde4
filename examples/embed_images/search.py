"""Prints the embedded images that best match a text, with their cosine similarities."""

from __future__ import annotations

import argparse
import heapq
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lockstep
import numpy as np
from lockstep import models


def embed_text(name: str, text: str) -> Any:
    model = models.load(name)
    network, (encoding,) = model.text_embedder(), model.text_encoder().encode([text])
    with tempfile.TemporaryDirectory() as scratch:
        prototxt = Path(scratch, "text.prototxt")
        weights = network.write(prototxt)
        session = lockstep.Session(lockstep.Model(prototxt, weights))
    return session.run({network.input: np.array([encoding.ids], np.int32)})[network.output][0]


def similarities(folder: Path, query: Any) -> Iterator[tuple[float, str]]:
    """It holds one part of the vectors at a time."""
    arrays = sorted(folder.glob("embeddings/*.npy"))
    if not arrays:
        raise ValueError(f"{folder} has no embeddings. Name the --output of `lockstep embed`.")
    if not (folder / "failures.jsonl").exists():  # It is written last.
        raise ValueError(f"{folder} is not complete. Wait for `lockstep embed`, or run it again.")
    for array, metadata in zip(arrays, sorted(folder.glob("metadata/*.jsonl"))):
        vectors = np.load(array)
        if vectors.shape[1:] != query.shape:
            raise ValueError(f"{folder} is from another model. Name the one that made it.")
        cosines = vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
        paths = (json.loads(line)["image_path"] for line in metadata.read_bytes().splitlines())
        yield from zip(cosines, paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="the CLIP model that `lockstep embed` was given")
    parser.add_argument("embeddings", type=Path, help="its output folder")
    parser.add_argument("text")
    parser.add_argument("--count", type=int, default=5, help="how many images to print")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")
    try:
        candidates = similarities(options.embeddings, embed_text(options.checkpoint, options.text))
        for score, path in heapq.nlargest(options.count, candidates):
            print(f"{score:.3f} {path}")
    except (OSError, ValueError, lockstep.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
