"""What the tests of packages share."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
VERSION = re.search(r"Lockstep VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[1]
PROGRAMS = re.findall(r"^add_program\((\w+)", (SOURCE / "tools/CMakeLists.txt").read_text(), re.M)
ON_TWO_RANKS = [os.environ.get("MPIRUN", "mpirun"), "-np", "2"]

HUBER_SOLVER = """
base_lr: 0.5 lr_policy: "fixed" max_iter: 2 display: 1 snapshot_after_train: false
net_param {
  layer { name: "data" type: "DummyData" top: "x" top: "y" dummy_data_param {
    shape { dim: 2 dim: 1 } data_filler { value: 1 } data_filler { value: 4 } } }
  layer { name: "line" type: "InnerProduct" bottom: "x" top: "line"
    inner_product_param { num_output: 1 } }
  layer { name: "loss" type: "Python" bottom: "line" bottom: "y" top: "loss" loss_weight: 1
    python_param { module: "huber" layer: "HuberLoss" } }
}"""
LAUNCH = """
import lockstep
print(lockstep.__path__[0])
print(*[row["train/loss"] for row in lockstep.launch("huber.prototxt", ranks=2, cpu=True)][:2])
"""


def run(*command, folder=None, fails=False, **variables):
    """Returns all that it printed."""
    result = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, "OMP_NUM_THREADS": "1", **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=200,
    )
    if (result.returncode != 0) != fails:
        raise AssertionError(f"{command} ended with {result.returncode}:\n{result.stdout}")
    return result.stdout


class PackageTest(unittest.TestCase):
    """Its cases share `folder`."""

    @classmethod
    def setUpClass(cls):
        temporary = tempfile.TemporaryDirectory(prefix="lockstep-")
        cls.addClassCleanup(temporary.cleanup)
        cls.folder = Path(temporary.name).resolve()

    def expect_every_program_in(self, folder):
        self.assertIn("trainer", PROGRAMS)
        for name in (f"lockstep-{program}" for program in PROGRAMS):
            with self.subTest(name):
                self.assertEqual(run(folder / name, "--version"), f"Lockstep {VERSION}\n")
                self.assertRegex(run(folder / name, "--help"), f"^usage: .*{name} (?s:.*)--version")

    def expect_python_layers_in(self, package, python, path=""):
        is_shared = "import sysconfig; print(sysconfig.get_config_var('Py_ENABLE_SHARED'))"
        if run(python, "-c", is_shared) != "1\n":
            self.skipTest("SKIPPED: this Python may have no shared library")
        shutil.copy(SOURCE / "examples/python/huber.py", self.folder)
        (self.folder / "huber.prototxt").write_text(HUBER_SOLVER)
        printed = run(python, "-B", "-c", LAUNCH, folder=self.folder, PYTHONPATH=path)
        # The weight and the bias each close the gap of 4 by a half.
        self.assertEqual(printed, f"{package}\n3.5 2.5\n")

    def expect_own_library(self, file, folder):
        """The build folder is still there, and must not be what makes `file` work."""
        library = re.search(r"liblockstep\.so => (.*) \(", run("ldd", file))[1]
        self.assertEqual(Path(library).resolve().parent, folder.resolve())
