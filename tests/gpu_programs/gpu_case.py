"""Commands on the simulated GPUs that CTest gives these tests."""

import os
import re
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
sys.path.append(str(TOP / "tests/jobs"))
from harness import TRAINER, JobTest, trainer  # noqa: E402

__all__ = ["BENCHMARKS", "BUILD", "SIMULATE", "TOP", "TRAINER", "GpuTest", "losses", "trainer"]

BUILD = Path(os.environ["LOCKSTEP_BUILD"])
BENCHMARKS = BUILD / "tests/data/benchmarks"
SIMULATE = str(TOP / "scripts/simulate-gpu")


def losses(log):
    return [float(loss) for loss in re.findall(r"Iteration \d+[ ,].*loss = (\S+)", log)]


class GpuTest(JobTest):
    def run_with(self, command, ranks=0, status=0, **variables):
        settings = [f"{name}={value}" for name, value in variables.items()]
        job = self.start(["env", *settings, *map(str, command)], ranks)
        self.assertEqual(job.finish(), status, job.log)
        self.assertNotIn("without a CUDA graph", job.log)
        return job.log

    def benchmark(self, net, changes):
        solver = BENCHMARKS / f"{net}_solver.prototxt"
        changes += f" display: 1 net: '{BENCHMARKS / net}.prototxt'"
        return [TRAINER, "--gpu", "0", "--solver", solver, "--set", changes]

    def expect_same_losses(self, log, reference, count, tolerance=1e-4):
        self.assertEqual(len(losses(log)), count, log)
        for actual, expected in zip(losses(log), losses(reference), strict=True):
            self.assertAlmostEqual(actual, expected, delta=tolerance)
