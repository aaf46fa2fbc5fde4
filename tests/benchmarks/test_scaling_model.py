"""The replay of a schedule, against steps that are worked out by hand."""

import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

from scaling_model import Cluster, Step, step_seconds

# Two GPUs exchange a byte a second, after a second's latency.
SLOW_PAIR = Cluster(2, usable_share=1, nvlink_rate=1, start_latency=1, nvlink_latency=0)


class ScalingModelTest(unittest.TestCase):
    def test_a_bucket_hides_behind_backward_and_statistics_do_not(self):
        steps = [
            Step("forward", False, -1, 0, 0, 1),
            Step("statistics", False, -1, 2, 0, 9),
            Step("bucket", True, 1, 6, 0, 9),
            Step("backward", False, -1, 0, 0, 4),
        ]
        self.assertAlmostEqual(step_seconds(steps, Cluster(1), 10, True), 10)
        self.assertAlmostEqual(step_seconds(steps, SLOW_PAIR, 10, True), 2 + 3 + 8)
        self.assertAlmostEqual(step_seconds(steps, SLOW_PAIR, 10, False), 10)
        self.assertAlmostEqual(step_seconds(steps, SLOW_PAIR, 5, False), 1 + 7)
