"""shared_machine.py as a user starts it, with stand-ins for the trainers."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks/shared_machine.py"

# Notes its threads and how many other children the script has. One thread takes 10 steps a second.
TRAINER = """#!/bin/sh
others=$(($(grep -ls "^PPid:.$PPID\\$" /proc/[0-9]*/status | wc -l) - 1))
echo "$0 ${{OMP_NUM_THREADS:-default}} $others" >>starts
[ "$OMP_NUM_THREADS" = 1 ] && rate=10 || rate={rate}
for iteration in 1 2; do echo "I0102] Iteration $iteration ($rate iter/s, " >&2; done
"""


@unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "it needs two cores")
class SharedMachineTest(unittest.TestCase):
    def test_threads_are_compared_under_load_and_builds_without_it(self):
        with tempfile.TemporaryDirectory() as scratch:
            for name, rate in (("new", 8), ("old", 4)):
                Path(scratch, name).write_text(TRAINER.format(rate=rate))
                Path(scratch, name).chmod(0o755)
            flags = ["--trainer=./new", "--baseline=./old", "--nets=lenet", "--rounds=1"]
            result = subprocess.run(
                [sys.executable, "-B", SCRIPT, *flags],
                cwd=scratch,
                env={**os.environ, "OMP_NUM_THREADS": "7"},
                capture_output=True,
                text=True,
            )
            self.assertEqual(result.returncode, 0, result.stderr)
            starts = set(Path(scratch, "starts").read_text().splitlines())
        self.assertEqual(
            starts, {"./new 1 2", "./new default 2", "./new default 0", "./old default 0"}
        )
        self.assertIn("| lenet | 8 | 8.0 | 10.0 | 1.25 |", result.stdout)
        self.assertIn("| lenet | 8 | 8.0 | 4.0 | 0.50 |", result.stdout)
