"""Output files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lockstep import Error
from lockstep._arrays import FilePath

LARGEST_MESSAGE = 2**31 - 2**24  # Protobuf's limit, less some room for all but the weights.


def check_output(path: FilePath, inputs: Sequence[FilePath]) -> None:
    for name in [os.fspath(file) for file in (path, *inputs)]:
        if name.encode(errors="replace").decode() != name:
            raise Error(f"the name {os.fsencode(name)!r} is not UTF-8. Choose another.")
    if os.path.isdir(path) or not os.path.basename(path):
        raise Error(f'"{path}" is a folder. Name the file to write.')
    for other in inputs:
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
    except FileExistsError as error:
        raise Error(f"cannot write {path}: {error.filename} is not a folder.") from error
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}.") from error
