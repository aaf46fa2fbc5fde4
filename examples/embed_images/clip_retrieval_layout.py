"""Writes embeddings in the layout that `clip-retrieval index` reads."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
from checkpoint import Checkpoint
from parts import part_numbers, read_part
from text_tower import TextTower


def write_layout(source: Path, target: Path, checkpoint: Checkpoint) -> None:
    """The folder appears only when it is whole."""
    numbers = part_numbers(source)
    # Its reader pairs the folders' files by order, so either all parts have texts or none has.
    has_captions = any("caption" in row for n in numbers for row in read_part(source, n)[1])
    tower = TextTower(checkpoint) if has_captions else None
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        layout = Path(scratch, "layout")
        for index, number in enumerate(numbers):
            vectors, rows = read_part(source, number)
            if not rows:
                continue
            suffix = str(index).zfill(len(str(len(numbers))))
            columns = {"image_path": [row["image_path"] for row in rows]}
            arrays = {"img_emb": vectors}
            if tower:
                columns["caption"] = [row.get("caption", "") for row in rows]
                arrays["text_emb"] = tower.embed(columns["caption"])
            for name in (*arrays, "metadata"):
                (layout / name).mkdir(parents=True, exist_ok=True)
            for name, array in arrays.items():
                np.save(layout / name / f"{name}_{suffix}.npy", array.astype(np.float16))
            table = pyarrow.table(columns)
            pyarrow.parquet.write_table(table, layout / "metadata" / f"metadata_{suffix}.parquet")
        layout.rename(target)
