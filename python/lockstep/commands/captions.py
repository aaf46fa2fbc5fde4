"""The vectors of images' captions, in rows that match those of the images."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lockstep import Error, models
from lockstep._arrays import Array
from lockstep.commands.predictions import NetFiles, Part
from lockstep.commands.texts import TABLES, NoTextColumnError, read_texts, write_token_lines


def read(images: list[Part], source: Path, column: str | None) -> list[str] | None:
    """A caption for each row, which may be empty. None if no image has one."""
    lines = [line for part in images for line in part.lines()]
    if source.suffix.lower() not in TABLES:
        captions = [str(line.get("caption") or "") for line in lines]
        return captions if any("caption" in line for line in lines) else None
    try:
        rows = list(read_texts(source, column))
    except NoTextColumnError:
        if column:
            raise
        return None
    for line in lines:
        row = rows[line["index"]] if line["index"] < len(rows) else {}
        if line["image_path"] not in map(str.strip, row.values()):
            raise Error(f"{source}: no caption is in the row of {line['image_path']}. Check it.")
    return [rows[line["index"]]["text"] for line in lines]


def prepare(name: str, captions: list[str], tokens: Path, blob: str) -> NetFiles:
    """Writes the captions as tokens, and the net for them."""
    model = models.load(name)
    write_token_lines(({"text": text} for text in captions), model.text_encoder(), tokens)
    return NetFiles.write(model.text_embedder(), tokens.with_suffix(".prototxt"), blob)


def by_part(images: list[Part], texts: Iterable[Part]) -> Iterator[Array]:
    """Yields the captions' vectors for each part of the images."""
    others = (row for part in texts for row in part.rows())
    first = next(others)  # It gives an empty part its width and its type.
    rows = itertools.chain([first], others)
    for part in images:
        count = len(part.rows())
        own = list(itertools.islice(rows, count))
        if len(own) < count:
            raise Error("a caption gave no vector. Check that the tokenizer is the model's own.")
        yield np.array(own, first.dtype).reshape(count, len(first))


def write(folder: Path, scratch: Path, images: list[Part], texts: Iterable[Array]) -> None:
    """The folder appears only when it is whole."""
    draft = scratch / folder.name
    draft.mkdir()
    for part, vectors in zip(images, texts):
        np.save(draft / f"{folder.name}_{part.number}.npy", vectors)
    draft.rename(folder)
