"""compare.py as a user starts it, with stand-ins for the trainer and for torch."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

COMPARE = Path(__file__).resolve().parents[2] / "benchmarks/compare.py"

# Logs as the trainer does. The first 5 steps take a second each, and the others a tenth.
TRAINER = r"""
import os, re, signal, sys

with open("starts", "a") as starts:
    print(*sys.argv[1:], file=starts)
if any("resnet20" in word for word in sys.argv):
    os.kill(os.getppid(), signal.SIGKILL)
steps, display = map(int, re.match(r"max_iter: (\d+) display: (\d+)", sys.argv[-1]).groups())
for last in range(display, steps, display):
    seconds = sum(1 if step < 5 else 0.1 for step in range(last - display + 1, last + 1))
    print(f"I0102] Iteration {last} ({display / seconds} iter/s, ", file=sys.stderr)
"""
BROKEN_TORCH = 'open("imported", "w").close()\nraise ImportError("no libtorch")\n'


class CompareTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        (self.folder / "trainer.py").write_text(TRAINER)
        (self.folder / "trainer").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" trainer.py "$@"\n'
        )
        (self.folder / "trainer").chmod(0o755)
        (self.folder / "torch.py").write_text(BROKEN_TORCH)

    def compare(self, flags, python_flag="-B"):
        command = [sys.executable, "-B", python_flag, COMPARE, "--trainer=./trainer", "--gpu"]
        paths = {"PYTHONPATH": str(self.folder), "TMPDIR": str(self.folder)}
        return subprocess.run(
            [*command, "--rounds=1", *flags.split()],
            cwd=self.folder,
            env={**os.environ, **paths, "PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            text=True,
        )

    def test_given_steps_start_the_trainer_once_and_never_import_torch(self):
        result = self.compare("--bf16 --nets resnet50 --batch_size 256 --sides lockstep --steps 40")
        self.assertEqual(result.stderr, "Round 1, resnet50, Lockstep, GPU 0: 2,560.00 images/s\n")
        self.assertEqual(result.returncode, 0)
        (start,) = (self.folder / "starts").read_text().splitlines()
        self.assertIn("--gpu 0 --set max_iter: 51 display: 10 precision: BF16", start)
        self.assertFalse((self.folder / "imported").exists())

    def test_a_gpts_rate_is_in_tokens(self):
        result = self.compare("--nets gpt2 --sides lockstep --steps 40")
        self.assertEqual(result.stderr, "Round 1, gpt2, Lockstep, GPU 0: 163,840.00 tokens/s\n")
        self.assertIn("| gpt2 | 16 | tokens/s | GPU 0 | 163,840.0 |", result.stdout)

    def test_a_gpts_samples_can_be_shorter(self):
        result = self.compare("--nets gpt2 --batch_size 4 --tokens 256 --sides lockstep --steps 40")
        self.assertIn("| gpt2 | 4 | tokens/s | GPU 0 | 10,240.0 |", result.stdout)

    def test_a_model_of_timm_is_refused_without_timm(self):
        result = self.compare("--nets timm/resnet18", python_flag="-S")
        self.assertEqual(result.returncode, 2)
        self.assertIn("lacks timm", result.stderr)

    def test_the_first_five_steps_on_a_gpu_are_never_timed(self):
        for steps in (1, 7, 8, 13, 16):
            with self.subTest(steps):
                result = self.compare(f"--nets lenet --sides lockstep --steps {steps}")
                self.assertIn(": 1,280.00 images/s", result.stderr)

    def test_a_killed_run_keeps_its_finished_measurements(self):
        # The default nets start with lenet, and the trainer kills the script at resnet20.
        result = self.compare("--sides lockstep --steps 40 --json rates.json")
        self.assertEqual(result.returncode, -9)
        self.assertEqual(result.stderr, "Round 1, lenet, Lockstep, GPU 0: 1,280.00 images/s\n")
        (series,) = json.loads((self.folder / "rates.json").read_text())["results"]
        self.assertAlmostEqual(series["median"], 1280)

    def test_the_default_sides_do_without_torch(self):
        result = self.compare("--nets lenet --steps 40")
        self.assertEqual(result.returncode, 0)
        self.assertIn("cannot import torch, so only Lockstep is timed", result.stderr)
        self.assertIn("Round 1, lenet, Lockstep", result.stderr)

    def test_a_named_side_needs_a_torch_that_imports(self):
        for sides in ("pytorch", "compiled", "lockstep pytorch"):
            with self.subTest(sides):
                result = self.compare(f"--nets lenet --steps 40 --sides {sides}")
                self.assertEqual(result.returncode, 1)
                self.assertIn("cannot import torch: no libtorch", result.stderr)
                self.assertNotIn("Traceback", result.stderr)

    def test_a_missing_torch_is_refused_before_anything_is_timed(self):
        (self.folder / "torch.py").unlink()
        result = self.compare("--sides lockstep compiled", python_flag="-S")  # No site-packages.
        self.assertEqual(result.returncode, 2)
        self.assertIn("lacks torch", result.stderr)
        self.assertFalse((self.folder / "starts").exists())


if __name__ == "__main__":
    unittest.main()
