"""Times PyTorch by running torch_worker.py, so that this process never imports torch."""

from __future__ import annotations

import sys
from pathlib import Path

from description import Net
from measurement import Configuration, MeasurementError, interval_steps, run

WORKER = Path(__file__).with_name("torch_worker.py")


def torch_version() -> str | None:
    """Returns None where torch cannot be imported."""
    command = [sys.executable, "-c", "import torch; print(torch.__version__)"]
    try:
        return run(command, threads=1).stdout.strip()
    except MeasurementError:
        return None


class TorchSide:
    def __init__(self, compiled: bool = False) -> None:
        self.name = "torch.compile" if compiled else "PyTorch"
        self._flags = ["--compile"] if compiled else []

    def steps_per_second(self, net: Net, configuration: Configuration, steps: int) -> float:
        command = [sys.executable, str(WORKER), net.name, f"--batch_size={net.batch_size}"]
        command += [f"--ranks={configuration.ranks}", f"--threads={configuration.threads}"]
        command += [f"--warm_up={1 + interval_steps(steps)}", f"--steps={steps}"]
        command += ["--gpu"] if configuration.gpu else []
        command += (["--bf16"] if configuration.bf16 else []) + self._flags
        # Gloo may print to stdout before the result does.
        return float(run(command, configuration.threads).stdout.split()[-1])
