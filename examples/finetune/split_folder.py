"""Lists a folder of class folders in train.txt, test.txt and classes.txt. No image is moved."""

from __future__ import annotations

import argparse
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path

EXTENSIONS = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}


def visible(folder: Path) -> list[Path]:
    names = sorted(os.listdir(folder), key=os.fsencode)
    return [folder / name for name in names if not name.startswith(".") and name != "__MACOSX"]


def images_in(folder: Path, above: set[Path]) -> Iterator[Path]:
    """`above` has the real paths of the folders around this one, to which a link may lead back."""
    if (real := folder.resolve()) in above:
        return
    for path in visible(folder):
        if path.is_dir():
            yield from images_in(path, above | {real})
        elif path.suffix.lower() not in EXTENSIONS:
            print(f"Passing over {path}: not a supported kind of image", file=sys.stderr)
        elif not {"\n", "\r"}.isdisjoint(str(path)):
            raise ValueError(f"a list cannot hold the line break in {str(path)!r}. Rename it.")
        else:
            yield path


def split(root: Path, test_share: float) -> dict[str, list[str]]:
    classes = [path for path in visible(root) if path.is_dir()]
    if len(classes) < 2:
        raise ValueError(f"{root} needs a folder for each class, and at least two classes.")
    train, test = [], []
    for label, folder in enumerate(classes):
        lines = [f"{image} {label}" for image in images_in(folder, {root})]
        if len(lines) < 2:
            raise ValueError(f"{folder} needs at least two images: to train on, and to test.")
        random.Random(1).shuffle(lines)
        held_out = min(max(round(test_share * len(lines)), 1), len(lines) - 1)
        test += lines[:held_out]
        train += lines[held_out:]
    return {"train.txt": train, "test.txt": test, "classes.txt": [path.name for path in classes]}


def write_lists(lists: dict[str, list[str]], output: Path) -> None:
    files = {output / name: os.fsencode("\n".join(lines) + "\n") for name, lines in lists.items()}
    for path, text in files.items():
        if path.exists() and path.read_bytes() != text:
            raise ValueError(f"{path} holds another split. Remove it, or choose another --output.")
    output.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--test_share", type=float, default=0.2, help="of each class; 0.2 if unset")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "data")
    options = parser.parse_args()
    if not 0 < options.test_share < 1:
        parser.error("--test_share must be between 0 and 1")
    try:
        lists = split(options.folder.resolve(), options.test_share)
        write_lists(lists, options.output)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    train, test, classes = map(len, lists.values())
    print(f"Listed {classes} classes, {train} images to train on and {test} to test")


if __name__ == "__main__":
    main()
