"""What both sides share: configurations, calibration and running a subprocess."""

from __future__ import annotations

import math
import os
import shlex
import subprocess
from dataclasses import dataclass
from typing import Protocol

from description import Net

MINIMUM_STEPS = 2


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


def configurations(net: Net, cores: int, gpu: bool, bf16: bool) -> list[Configuration]:
    ranks = 1 if gpu else min(cores, net.batch_size)  # A rank needs a sample.
    return [Configuration(count, cores // count, gpu, bf16) for count in sorted({1, ranks})]


def interval_steps(steps: int) -> int:
    """Both sides warm up for one step and one such interval."""
    return max(1, steps // 4)


def calibrate(side: Side, net: Net, configuration: Configuration, seconds: float) -> int:
    """Returns how many steps take about this long, from a trial long enough to trust."""
    steps = MINIMUM_STEPS
    while True:
        wanted = side.steps_per_second(net, configuration, steps) * seconds
        if steps >= wanted / 32:
            return max(MINIMUM_STEPS, round(wanted))
        steps = math.ceil(wanted / 8)


def run(command: list[str], threads: int, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads), **variables}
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
