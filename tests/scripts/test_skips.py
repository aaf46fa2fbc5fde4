"""CI fails on each way in which a test can skip, but for those on its list."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_skips.py"
STARTS = "      Start  1: unit\n      Start 12: gpu_unit\n      Start 13: onnx\n"


class Skips(unittest.TestCase):
    def check(self, text):
        with tempfile.NamedTemporaryFile("w") as log:
            log.write(STARTS + text)
            log.flush()
            command = [sys.executable, SCRIPT, log.name]
            return subprocess.run(command, capture_output=True, text=True)

    def test_a_suite_whose_imports_are_missing_fails(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_it.py").write_text(
                "import unittest\nraise unittest.SkipTest('no onnx')"
            )
            command = [sys.executable, "-B", "-m", "unittest", "discover", "-v", "-s", folder]
            output = subprocess.run(command, capture_output=True, text=True).stderr
        result = self.check("".join(f"13: {line}\n" for line in output.splitlines()))
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "\nonnx: .*no onnx")

    def test_so_does_every_other_kind_of_skip(self):
        for line in (
            "12: SKIPPED: layer_by_layer, since no GPU is tested",
            "1: SKIPPED: a part that needs 3 ranks",
            "13: Ran 0 tests in 0.000s",
            "14/33 Test #14: slurm ....***Skipped   0.01 sec",
            "SKIPPED: the chroot, which needs root",
        ):
            self.assertEqual(self.check(line).returncode, 1, line)

    def test_a_listed_skip_passes(self):
        log = (
            "1: SKIPPED: layer_by_layer, since no GPU is tested\n1: 68 test cases out of 69 skipped"
        )
        self.assertEqual(self.check(log).returncode, 0)


if __name__ == "__main__":
    unittest.main()
