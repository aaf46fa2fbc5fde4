"""Output files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from lockstep import Error
from lockstep._arrays import FilePath


def printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def require_file(path: Path, remedy: str) -> None:
    """For an input that may be read more than once, which a pipe cannot be."""
    if not path.exists():
        raise Error(f"there is no file {path}. {remedy}")
    if not path.is_file():
        cause = "a folder" if path.is_dir() else "a pipe or a device. Save its data in a file"
        raise Error(f"{path} is {cause}. {remedy}")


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


def _sync(path: Path) -> None:
    """Brings a file's contents, or the names in a folder, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a stand-in for the path, in a temporary folder.

    On success, all files of that folder are synced and moved beside the path, the stand-in last.
    As with AtomicFile in C++, their contents and names are then on the disk.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".lockstep-", dir=path.parent) as folder:
            stand_in = Path(folder, path.name)
            yield stand_in
            files = sorted(Path(folder).iterdir(), key=lambda file: file == stand_in)
            for file in files:
                shutil.copymode(stand_in, file)  # Only its owner could read ONNX's second file.
                _sync(file)
            for file in files:
                file.replace(path.parent / file.name)
                with suppress(OSError):  # Not every file system can sync a folder.
                    _sync(path.parent)
    except FileExistsError as error:
        raise Error(f"cannot write {path}: {error.filename} is not a folder.") from error
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}.") from error


def write_file(path: Path, contents: str | bytes) -> None:
    with staged(path) as stand_in:
        stand_in.write_bytes(
            contents.encode(errors="surrogateescape") if isinstance(contents, str) else contents
        )
