"""A command's claim on its output folder."""

from __future__ import annotations

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import lockstep
from lockstep import Error, _core
from lockstep.commands.ranks import log, on_root

LOCK, SCRATCH = ".command.lock", ".scratch"


@contextmanager
def claimed(folder: Path, marker: str) -> Iterator[Path]:
    """Keeps other jobs out of the folder, and yields a scratch folder within it.

    The folder must be new or empty, or have `marker`, which shows that this command has written it.
    """
    scratch, was_there, locks = folder / SCRATCH, folder.exists(), []

    def claim() -> None:
        if was_there and not folder.is_dir():
            raise Error(f"{folder} is not a folder. Choose another --output.")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            locks.append(
                _core.LockFile(folder / LOCK, f"process {os.getpid()} on {socket.gethostname()}")
            )
        except Error as error:
            raise Error(f"{error} Wait for that job, or choose another --output.") from None
        is_used = any(not file.name.startswith(".") for file in folder.iterdir())
        if is_used and not (folder / marker).exists():
            raise Error(
                f"{folder} has files that this command did not write. Choose another --output."
            )
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        log(f"Writing {folder}. If the job is stopped, the same command goes on with it.")

    try:
        on_root(claim)
        yield scratch
    finally:
        if lockstep.rank() == 0 and locks:
            shutil.rmtree(scratch, ignore_errors=True)
            locks.clear()
            with suppress(OSError):
                if not was_there:
                    folder.rmdir()  # If nothing was written.
