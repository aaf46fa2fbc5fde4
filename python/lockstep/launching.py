"""Training on several GPUs from a script or a notebook that is itself one process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ._arrays import FilePath, path_list
from ._core import Error
from ._prefix_lock import release_prefixes

_PROGRAMS = Path(__file__).parent / "bin"


def launch(
    solver: FilePath,
    gpus: Sequence[int] | None = None,
    *,
    ranks: int | None = None,
    cpu: bool = False,
    weights: FilePath | Sequence[FilePath] | None = None,
    snapshot: FilePath | None = None,
    resume: bool = False,
    set: str = "",
    set_layer: str = "",
    log_dir: FilePath | None = None,
) -> Generator[dict[str, float], None, None]:
    """Runs `trainer` with a rank on each of `gpus`, by default all, and yields its metrics.

    The metrics are dicts such as {"iteration": 100, "train/loss": 0.2, ...}. The job starts when
    the first dict is asked for. Leaving the loop early, as Ctrl-C does, snapshots and stops the
    job. A failed job raises Error. The other arguments are the programs' flags of the same
    names.
    """
    if (gpus is not None and (cpu or not len(gpus))) or (ranks is not None and ranks < 1):
        raise Error("give at least one GPU, or else cpu=True and a number of ranks.")
    release_prefixes()
    with tempfile.TemporaryDirectory(prefix="lockstep-") as scratch:
        folder = Path(log_dir or scratch)
        placement = {
            "include": None if gpus is None else "localhost:" + ",".join(map(str, gpus)),
            "np": 1 if cpu and ranks is None else ranks,
        }
        flags = {
            "solver": os.fspath(solver),
            "cpu": cpu and "true",
            "gpu": None if gpus is None else "all",
            "weights": ",".join(path_list(weights)),
            "snapshot": snapshot and os.fspath(snapshot),
            "resume": resume and "true",
            "set": set,
            "set_layer": set_layer,
            "log_dir": folder,
        }
        command = [*_arguments(placement), "--", str(_PROGRAMS / "trainer"), *_arguments(flags)]
        yield from _run_launcher(command, folder / "metrics.jsonl", Path(scratch))


def _arguments(flags: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items() if value not in (None, "", False)]


def _run_launcher(arguments: list[str], metrics: Path, scratch: Path) -> Iterator[dict[str, float]]:
    lines = _MetricsReader(metrics)
    output, error_file = scratch / "output", scratch / "error"
    # Python layers import what this process would.
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    with output.open("wb") as log:
        job = subprocess.Popen(
            [_PROGRAMS / "launcher", f"--error_file={error_file}", *arguments],
            env={**os.environ, "LOCKSTEP_PYTHON": sys.executable, "PYTHONPATH": path},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        is_running = True
        while is_running:
            time.sleep(0.05)
            is_running = job.poll() is None
            yield from lines.read()
    finally:
        job.terminate()
        job.wait()
    if job.returncode != 0:
        fault = error_file.read_text(errors="replace") if error_file.exists() else ""
        # A crash sends no message, so the end of the job's output has to explain it.
        fault = fault or "\n".join(output.read_text(errors="replace").splitlines()[-20:])
        raise Error(f"the job ended with status {job.returncode}: {fault.strip()}")


class _MetricsReader:
    """Follows metrics.jsonl from now on, even when a new run replaces the file as it starts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = time.time()
        self._inode = self._offset = 0

    def read(self) -> list[dict[str, float]]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            if (inode := os.fstat(file.fileno()).st_ino) != self._inode:
                self._inode, self._offset = inode, 0
            file.seek(self._offset)
            lines = [line for line in file if line.endswith(b"\n")]
            self._offset += sum(map(len, lines))
            return [row for row in map(json.loads, lines) if row["time"] >= self._start]
        return []
