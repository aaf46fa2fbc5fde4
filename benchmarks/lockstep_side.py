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
from measurement import Configuration, MeasurementError, interval_steps, run

RATE_LINE = re.compile(r"\] Iteration (\d+) \((\S+) iter/s, ")


def logged_rate(log: str) -> float:
    """Returns the steps a second over all display intervals but the first, which is warm-up."""
    rates = [float(rate) for iteration, rate in RATE_LINE.findall(log) if int(iteration) > 0][1:]
    if not rates or not all(0 < rate < math.inf for rate in rates):
        raise MeasurementError(f"The trainer logged no usable rate after its warm-up:\n{log}")
    return statistics.harmonic_mean(rates)


def timed_steps(steps: int) -> str:
    """Gives the solver's fields for a warm-up, and about this many steps after it."""
    display = interval_steps(steps)
    # Iteration max_iter logs no rate, so one more step closes the last interval.
    return f"max_iter: {display * (1 + steps // display) + 1} display: {display}"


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
            command += ["--set", f"{timed_steps(steps)} precision: {precision} {self.fields}"]
            return logged_rate(run(command, configuration.threads).stderr)

    def _launcher(self, ranks: int) -> list[str]:
        if ranks == 1:
            return []
        # Open MPI counts only physical cores, and its binding ignores our affinity mask.
        placement = ["--use-hwthread-cpus", "--bind-to", "none"]
        as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
        return [self.mpirun, "-np", str(ranks), *placement, *as_root]
