"""How all scripts measure: in subprocesses, for a calibrated time, and in turns."""

from __future__ import annotations

import math
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from description import Net

MINIMUM_STEPS = 2
DEFAULT_THREADS = 0  # In place of a count, leaves it to the program.
# Lockstep captures its CUDA graph in the third step, and torch.compile compiles in the first ones.
GPU_WARM_UP_STEPS = 5
TOLERANCE = 1e-3  # Of the largest output.
Measurement = Callable[[], float]  # Gives a rate.


class MeasurementError(Exception):
    pass


@dataclass(frozen=True)
class Configuration:
    ranks: int
    threads: int  # On each rank.
    gpu: bool = False
    bf16: bool = False

    def __str__(self) -> str:
        if self.gpu:
            return "GPU 0"
        ranks = "1 rank" if self.ranks == 1 else f"{self.ranks} ranks"
        threads = "1 thread" if self.threads == 1 else f"{self.threads} threads"
        return f"{ranks} x {threads}"


class Side(Protocol):
    name: str

    def steps_per_second(self, net: Net, configuration: Configuration, steps: int) -> float:
        """Warms up in a fresh process, then times about this many training steps."""


def configurations(
    net: Net, cores: int, gpu: bool, bf16: bool, ranks: Collection[int] = ()
) -> list[Configuration]:
    """Without `ranks`, these are one rank with all cores, and a rank on each core."""
    most = 1 if gpu else min(cores, net.batch_size)  # A rank needs a core and a sample.
    counts = {min(count, most) for count in ranks or (1, most)}
    return [Configuration(count, cores // count, gpu, bf16) for count in sorted(counts)]


def interval_steps(steps: int) -> int:
    """Gives the steps between two of the rates that the trainer logs."""
    return max(1, steps // 4)


def warm_up_intervals(steps: int, gpu: bool) -> int:
    return math.ceil((GPU_WARM_UP_STEPS - 1) / interval_steps(steps)) if gpu else 1


def warm_up_steps(steps: int, gpu: bool) -> int:
    """Is the same for both sides: the first step, and whole intervals after it."""
    return 1 + warm_up_intervals(steps, gpu) * interval_steps(steps)


def calibrate(side: Side, net: Net, configuration: Configuration, seconds: float) -> int:
    """Returns how many steps take about this long, from a trial long enough to trust."""
    steps = MINIMUM_STEPS
    while True:
        wanted = side.steps_per_second(net, configuration, steps) * seconds
        if steps >= wanted / 32:
            return max(MINIMUM_STEPS, round(wanted))
        steps = math.ceil(wanted / 8)


def interleaved(
    sides: Mapping[str, Measurement], rounds: int, unit: str = "images/s"
) -> dict[str, list[float]]:
    """Measures in turns, so that a change in the machine's speed falls on all sides."""
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(1, rounds + 1):
        for name, measurement in sides.items():
            rates[name].append(measurement())
            line = f"Round {number}, {name}: {rates[name][-1]:,.2f} {unit}"
            print(line, file=sys.stderr, flush=True)
    return rates


def require_agreement(label: str, scores: Any, reference: Any) -> None:
    difference = abs(scores - reference).max() / abs(reference).max()
    print(f"{label}: outputs differ by {difference:.1e} of the largest", file=sys.stderr)
    if not difference <= TOLERANCE:
        raise MeasurementError(f"{label}: that is over {TOLERANCE:g}, so nothing is timed.")


def run(command: list[str], threads: int, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), **variables}
    if threads == DEFAULT_THREADS:
        del environment["OMP_NUM_THREADS"]
    environment["GLOG_minloglevel"] = "0"  # The figures are in the log.
    try:
        process = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise MeasurementError(f"Cannot start {command[0]}: {error.strerror}.") from error
    if process.returncode != 0:
        raise MeasurementError(
            f"{shlex.join(command)}\nended with status {process.returncode}:\n{process.stderr}"
        )
    return process


def fresh_process() -> ProcessPoolExecutor:
    """Keeps a library's thread pools and its copy of oneDNN apart from the other libraries'."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_benchmark(benchmark: Callable[[Path], object], *errors: type[Exception]) -> None:
    """Gives it a scratch folder. If it cannot measure, the script ends with the message alone."""
    expected: tuple[type[Exception], ...] = (MeasurementError, OSError, *errors)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
    except expected as error:
        sys.exit(str(error))
