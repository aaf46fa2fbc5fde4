"""Output files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Union

from lockstep import Error

PathLike = Union[str, "os.PathLike[str]"]

LARGEST_MESSAGE = 2**31 - 2**24  # Protobuf's limit, less some room for all but the weights.


def check_output(path: Path, inputs: Iterable[PathLike | None]) -> None:
    if os.path.isdir(path):
        raise Error(f"{path} is a folder. Name the file to write.")
    for other in filter(None, inputs):
        if os.path.realpath(other) == os.path.realpath(path):
            raise Error(f"{path} is also an input. Name another output.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise Error(f"{path} is not a regular file. Name another output.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Gives a stand-in for the path. On success, it and the files beside it take their places."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".lockstep-", dir=path.parent) as folder:
            stand_in = Path(folder, path.name)
            yield stand_in
            for file in sorted(Path(folder).iterdir(), key=lambda file: file == stand_in):
                shutil.copymode(stand_in, file)  # Only its owner could read ONNX's second file.
                file.replace(path.parent / file.name)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}.") from error
