"""Times Lockstep by running the trainer and reading its log."""

from __future__ import annotations

import math
import os
import re
import statistics
import tempfile
from dataclasses import dataclass

import prototxt
from description import Net
from measurement import (
    Configuration,
    MeasurementError,
    interval_steps,
    run,
    warm_up_intervals,
    warm_up_steps,
)

RATE_LINE = re.compile(r"\] Iteration (\d+) \((\S+) iter/s, ")


def logged_rate(log: str, skipped_intervals: int = 1) -> float:
    """Returns the steps a second over the display intervals that follow the warm-up.

    The trainer waits for the GPU's loss before it reads the clock, at both ends of an interval.
    """
    rates = [float(rate) for iteration, rate in RATE_LINE.findall(log) if int(iteration) > 0]
    rates = rates[skipped_intervals:]
    if not rates or not all(0 < rate < math.inf for rate in rates):
        raise MeasurementError(f"The trainer logged no usable rate after its warm-up:\n{log}")
    return statistics.harmonic_mean(rates)


def timed_steps(steps: int, gpu: bool = False) -> str:
    """Gives the solver's fields for a warm-up, and about this many steps after it."""
    display = interval_steps(steps)
    return f"max_iter: {warm_up_steps(steps, gpu) + steps // display * display} display: {display}"


@dataclass
class LockstepSide:
    trainer: str
    mpirun: str
    name: str = "Lockstep"
    fields: str = ""  # Of the solver.

    def steps_per_second(self, net: Net, configuration: Configuration, steps: int) -> float:
        precision = "BF16" if configuration.bf16 else "TF32" if configuration.gpu else "FP32"
        with tempfile.TemporaryDirectory() as directory:
            command = [*self._launcher(configuration.ranks), self.trainer]
            command += ["--solver", prototxt.write_files(net, directory)]
            command += ["--gpu", "0"] if configuration.gpu else ["--cpu"]
            schedule = timed_steps(steps, configuration.gpu)
            command += ["--set", f"{schedule} precision: {precision} {self.fields}"]
            log = run(command, configuration.threads).stderr
        return logged_rate(log, warm_up_intervals(steps, configuration.gpu))

    def _launcher(self, ranks: int) -> list[str]:
        if ranks == 1:
            return []
        # Open MPI counts only physical cores, and its binding ignores our affinity mask.
        placement = ["--use-hwthread-cpus", "--bind-to", "none"]
        as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
        return [self.mpirun, "-np", str(ranks), *placement, *as_root]
