"""A folder for each test of an example, and commands that run there."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("LOCKSTEP_BIN", SOURCE / "bin")).resolve()
MPIRUN = os.environ.get("MPIRUN", "mpirun")


class WorkspaceTest(unittest.TestCase):
    """Works in `folder`, whose path has a space."""

    def setUp(self):
        directory = tempfile.TemporaryDirectory(prefix="lockstep examples ")
        self.addCleanup(directory.cleanup)
        self.folder = Path(directory.name)

    def command(self, *words, ranks=1, status=0, **variables):
        """Returns all that it printed."""
        starter = [MPIRUN, "-np", ranks] if ranks > 1 else []
        run = subprocess.run(
            list(map(str, [*starter, *words])),
            cwd=self.folder,
            env={**os.environ, "GLOG_minloglevel": "0", **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=300,
        )
        self.assertEqual(run.returncode, status, run.stdout)
        self.assertNotIn("Traceback", run.stdout)
        return run.stdout
