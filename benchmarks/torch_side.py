"""Times PyTorch by running torch_worker.py, so that this process never imports torch."""

from __future__ import annotations

import sys
from pathlib import Path

from description import Net, Text
from measurement import Configuration, MeasurementError, run, warm_up_steps

WORKER = Path(__file__).with_name("torch_worker.py")


def can_import_torch() -> bool:
    """Takes seconds where it can."""
    try:
        run([sys.executable, "-c", "import torch"], threads=1)
    except MeasurementError:
        return False
    return True


class TorchSide:
    def __init__(self, compiled: bool = False) -> None:
        self.name = "torch.compile" if compiled else "PyTorch"
        self.version = "unknown"  # Until the first measurement.
        self._flags = ["--compile"] if compiled else []

    def steps_per_second(self, net: Net, configuration: Configuration, steps: int) -> float:
        command = [sys.executable, str(WORKER), net.name, f"--batch_size={net.batch_size}"]
        command += [f"--ranks={configuration.ranks}", f"--threads={configuration.threads}"]
        command += [f"--warm_up={warm_up_steps(steps, configuration.gpu)}", f"--steps={steps}"]
        command += [f"--tokens={net.sample.tokens}"] if isinstance(net.sample, Text) else []
        command += ["--gpu"] if configuration.gpu else []
        command += (["--bf16"] if configuration.bf16 else []) + self._flags
        # Gloo may print to stdout before the result does.
        self.version, rate = run(command, configuration.threads).stdout.split()[-2:]
        return float(rate)
