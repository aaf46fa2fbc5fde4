"""What each release stored still opens whole. No archive in `stored` is ever rewritten."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from store import predict

PROGRAMS = Path(os.environ["LOCKSTEP_BIN"]).resolve()
ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


def rows(output):
    return np.concatenate([np.load(part) for part in sorted(output.glob("prob/*.npy"))])


class StoredFilesTest(unittest.TestCase):
    def releases(self):
        self.assertTrue(ARCHIVES)
        for archive in ARCHIVES:
            with tempfile.TemporaryDirectory() as scratch:
                shutil.unpack_archive(archive, scratch)
                yield Path(scratch)

    def run_in(self, folder, command):
        process = subprocess.run(
            [PROGRAMS / command[0], *command[1:]], cwd=folder, capture_output=True, text=True
        )
        self.assertEqual(process.returncode, 0, process.stderr)
        return process.stderr

    def test_a_snapshot_continues_its_run_on_its_database(self):
        for folder in self.releases():
            for state in ("binary_iter_10.solverstate", "hdf5_iter_10.solverstate.h5"):
                name = "again_" + state[:4]
                resume = ["--snapshot", state, "--set", f'snapshot_prefix: "{name}"']
                self.run_in(folder, ["trainer", "--solver", "solver.prototxt", *resume])
                self.run_in(folder, predict(f"{name}_iter_20.caffemodel", name))
                np.testing.assert_allclose(
                    rows(folder / name), rows(folder / "predicted"), atol=1e-4
                )

    def test_the_predictor_finishes_a_stored_folder(self):
        for folder in self.releases():
            output = folder / "predicted"
            whole, failures = rows(output), (output / "failures.jsonl").read_text()
            first, lost, _ = sorted(output.glob("prob/*.npy"))
            written = first.stat().st_mtime_ns
            lost.unlink()
            self.run_in(folder, predict("binary_iter_20.caffemodel", "predicted"))
            np.testing.assert_allclose(rows(output), whole, atol=1e-5)
            self.assertEqual(first.stat().st_mtime_ns, written)
            self.assertEqual((output / "failures.jsonl").read_text(), failures)

    def test_the_predictor_computes_only_what_has_changed_since_a_stored_folder(self):
        for folder in self.releases():
            output = folder / "predicted"
            whole = rows(output)
            shutil.copy(folder / "photos/9.bmp", folder / "photos/1.bmp")
            with (folder / "photos/1.bmp").open("ab") as image:
                image.write(b"\0")  # The same pixels, in a file that no earlier row came from.
            log = self.run_in(folder, predict("binary_iter_20.caffemodel", "predicted"))
            self.assertIn("1 computed, and 9 kept", log)
            np.testing.assert_allclose(rows(output), whole[[0, 9, *range(2, 10)]], atol=1e-5)
            self.assertEqual(json.loads((output / "manifest.json").read_text())["format"], 2)
