"""What the tests of packages share."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
VERSION = re.search(r"Lockstep VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[1]
PROGRAMS = re.findall(r"^add_program\((\w+)", (SOURCE / "tools/CMakeLists.txt").read_text(), re.M)
ON_TWO_RANKS = [os.environ.get("MPIRUN", "mpirun"), "-np", "2"]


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

    def expect_own_library(self, file, folder):
        """The build folder is still there, and must not be what makes `file` work."""
        library = re.search(r"liblockstep\.so => (.*) \(", run("ldd", file))[1]
        self.assertEqual(Path(library).resolve().parent, folder.resolve())
