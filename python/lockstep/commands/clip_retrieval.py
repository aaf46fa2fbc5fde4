"""Writes vectors in the layout that `clip-retrieval index` reads."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow.parquet

from lockstep._arrays import Array
from lockstep.commands.predictions import Part

FOLDERS = ("img_emb", "text_emb", "metadata")


def write(
    output: Path,
    scratch: Path,
    images: list[Part],
    captions: Iterable[str],
    texts: Iterable[Array] | None,
) -> None:
    """Its reader pairs the folders' files by their order, so all parts have texts or none has."""
    texts_left = iter(captions)

    def draft(folder: str, part: Part, extension: str) -> Path:
        (scratch / folder).mkdir(exist_ok=True)
        return scratch / folder / f"{folder}_{part.number}.{extension}"

    for part, vectors in zip(images, texts or itertools.repeat(None)):
        if not (lines := part.lines()):
            continue
        shutil.copyfile(part.array, draft("img_emb", part, "npy"))
        columns = {"image_path": [str(line.get("image_path", line["index"])) for line in lines]}
        if vectors is not None:
            np.save(draft("text_emb", part, "npy"), vectors)
            columns["caption"] = list(itertools.islice(texts_left, len(lines)))
        pyarrow.parquet.write_table(pyarrow.table(columns), draft("metadata", part, "parquet"))
    # All old files go first, so that no kill leaves them beside new ones.
    for folder in FOLDERS:
        shutil.rmtree(output / folder, ignore_errors=True)
    for folder in FOLDERS:
        if (scratch / folder).exists():
            (scratch / folder).rename(output / folder)
