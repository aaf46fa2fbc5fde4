"""What each release stored still opens whole. No archive in `stored` is ever rewritten."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import h5py
import numpy as np
from store import CARRYING, predict

PROGRAMS = Path(os.environ["LOCKSTEP_BIN"]).resolve()
ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


def snapshot_formats(folder):
    """For each format that this release had: a solver's changes, and the state at iteration 10."""
    yield "", "binary_iter_10.solverstate"
    yield "snapshot_format: HDF5 snapshot_prefix: 'hdf5'", "hdf5_iter_10.solverstate.h5"
    if (folder / "streamed.latest").exists():
        changes = "snapshot_format: SAFETENSORS snapshot_prefix: 'streamed'"
        yield changes, "streamed_iter_10.solverstate.safetensors"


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
            for _, state in snapshot_formats(folder):
                name = "again_" + state[:4]
                resume = ["--snapshot", state, "--set", f'snapshot_prefix: "{name}"']
                self.run_in(folder, ["trainer", "--solver", "solver.prototxt", *resume])
                self.run_in(folder, predict(f"{name}_iter_20.caffemodel", name))
                np.testing.assert_allclose(
                    rows(folder / name), rows(folder / "predicted"), atol=1e-4
                )

    def test_resume_finds_the_stored_run_and_spares_its_files(self):
        for folder in self.releases():
            stored = {path: path.read_bytes() for path in folder.glob("*_iter_*")}
            for changes, _ in snapshot_formats(folder):
                for start, end in ((20, 22), (22, 24)):
                    flags = ["--resume", "--set", f"max_iter: {end} {changes}"]
                    log = self.run_in(folder, ["trainer", "--solver", "solver.prototxt", *flags])
                    self.assertIn(f"at iteration {start}, sample {4 * start}", log)
            self.assertEqual({path: path.read_bytes() for path in stored}, stored)

    def test_what_a_snapshot_carries_goes_on(self):
        def written(folder):
            with h5py.File(folder / "rows.h5") as file:
                return np.column_stack([file["data"], file["label"]])

        checked = 0
        for folder in self.releases():
            if not (folder / "carrying.prototxt").exists():  # Release 0.1 carried nothing.
                continue
            stored = written(folder)
            flags = ["--snapshot", "carrying_iter_10.solverstate", "--set", CARRYING]
            self.run_in(folder, ["trainer", "--solver", "solver.prototxt", *flags])
            np.testing.assert_allclose(written(folder), stored, atol=1e-4)
            self.assertEqual(len(list(folder.glob("rows.h5.earlier/*/rows.h5"))), 1)
            checked += 1
        self.assertGreater(checked, 0)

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
