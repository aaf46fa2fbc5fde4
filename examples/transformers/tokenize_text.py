"""Cuts text files into samples for GPT-2, and writes FOLDER/text.h5 and FOLDER/list.txt."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import h5py
import lockstep
import numpy as np
from lockstep import models


def read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{file} is not UTF-8 text ({error}). Save it as that.") from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or a name on the hub")
    parser.add_argument("texts", type=Path, nargs="+", help="UTF-8 files")
    parser.add_argument("--output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--tokens", type=int, default=128, help="of each sample")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    try:
        tokenizer = models.load(options.checkpoint).checkpoint.tokenizer()
        ids = np.array(
            [token for file in options.texts for token in tokenizer.encode(read_text(file)).ids],
            np.int32,
        )
        samples = (len(ids) - 1) // options.tokens
        if samples < 1:
            raise ValueError(f"the texts have only {len(ids)} tokens. Add text, or lower --tokens.")
        options.output.mkdir(parents=True, exist_ok=True)
        with h5py.File(options.output / "text.h5", "w") as file:
            file["input_ids"] = ids[: samples * options.tokens].reshape(samples, -1)
            file["next_ids"] = ids[1 : samples * options.tokens + 1].reshape(samples, -1)
        (options.output / "list.txt").write_text(f"{options.output.resolve()}/text.h5\n", "utf-8")
    except (lockstep.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {samples} samples, which {options.output / 'list.txt'} lists")


if __name__ == "__main__":
    main()
