"""HDF5 files on file systems without locks, and files that the library cannot read."""

import errno
import fcntl
import os
import struct
from pathlib import Path

import lockstep
import numpy as np
from data_files import DataCase, hdf5_list, source
from support import BODY, LOSS, PROGRAMS, layer, noise, run

DATA = source("HDF5Data", "rows", "x y")
DUMP = layer("dump", "HDF5Output", "x y", "", 'hdf5_output_param { file_name: "dump.h5" }')
FAILING_FLOCK = """#include <errno.h>
#include <stdlib.h>
int flock(int file, int operation) { errno = atoi(getenv("FLOCK_ERRNO")); return -1; }
"""


class Hdf5Test(DataCase):
    def setUp(self):
        super().setUp()
        self.x, self.y = noise(8, 3), noise(8, 2)
        hdf5_list("rows", x=self.x, y=self.y)

    def link_rows(self):
        """Replaces rows.h5 with a file whose datasets lie in stored.h5."""
        import h5py

        with h5py.File("rows.h5", "w") as file:
            layout = h5py.VirtualLayout(self.x.shape, "f4")
            layout[:] = h5py.VirtualSource("stored.h5", "x", self.x.shape)
            file.create_virtual_dataset("x", layout)
            file["y"] = h5py.ExternalLink("stored.h5", "y")

    def test_a_run_reads_writes_and_resumes_where_flock_fails(self):
        import h5py

        run("cc", "-shared", "-fPIC", "-o", "flock.so", self.write("flock.c", FAILING_FLOCK))
        preload = f"LD_PRELOAD={os.environ.get('LD_PRELOAD', '')} {self.folder}/flock.so"
        Path("rows.h5").rename("stored.h5")
        self.link_rows()
        solver = self.solver_file(DATA + BODY + LOSS + DUMP, "snapshot_format: HDF5")

        def train(number, *flags):
            variables = "env", preload, f"FLOCK_ERRNO={number}"
            run(*variables, PROGRAMS / "trainer", "train", "--solver", solver, *flags)

        train(errno.ENOLCK)
        train(errno.ENOTSUP, "--resume", "--set", "max_iter: 12")
        with h5py.File("dump.h5") as file:
            np.testing.assert_array_equal(file["data"], np.tile(self.x, (6, 1)))
            np.testing.assert_array_equal(file["label"], np.tile(self.y, (6, 1)))
        weights = "solver_iter_12.caffemodel.h5"
        train(errno.ENOSYS, "--weights", weights, "--set", "max_iter: 1 snapshot_prefix: 'tuned'")

    def test_a_file_that_another_program_writes_is_refused(self):
        with open("rows.h5", "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            with self.refuses("rows.h5: .*another program has locked it"):
                self.net(DATA)

    def test_a_missing_filter_is_named_before_any_row_is_read(self):
        import h5py

        Path("rows.txt").write_text("rows.h5\npacked.h5\n")
        solver = self.solver_file(DATA + BODY + LOSS, "", "packed")
        for compression, name in ("lzf", r"32000 \(lzf\)"), (32015, r"32015 \(zstd\)"):
            with h5py.File("packed.h5", "w") as file:
                file["x"] = self.x
                file.create_dataset(
                    "y", data=0 * self.y, compression=compression, allow_unknown_filter=True
                )
            trainer = "env", "HDF5_PLUGIN_PRELOAD=::", PROGRAMS / "trainer"
            done = run(*trainer, "train", "--solver", solver, check=False)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, f'packed.h5: "y": it needs the filter {name}.* gzip')

    def test_the_source_of_a_virtual_dataset_is_checked_too(self):
        Path("stored.h5").write_bytes(Path("rows.h5").read_bytes()[:-1])
        self.link_rows()
        with self.refuses("rows.h5: .*stored.h5: .*truncated"):
            self.net(source("HDF5Data", "rows", "x"))

    def write_virtual(self, path, stored):
        import h5py

        layout = h5py.VirtualLayout(self.x.shape, "f4")
        layout[:] = h5py.VirtualSource(stored, "x", self.x.shape)
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("x", layout)

    def first_rows(self):
        return self.net(source("HDF5Data", "rows", "x")).forward()["x"]

    def test_a_missing_source_is_named_at_any_depth(self):
        self.write_virtual("inner.h5", "gone.h5")
        for stored in ("gone.h5", "inner.h5", str(self.folder / "old/gone.h5")):
            self.write_virtual("rows.h5", stored)
            with self.refuses("rows.h5: .*gone.h5 is missing"):
                self.first_rows()
        self.write_virtual("rows.h5", ".")
        with self.refuses("circle"):
            self.first_rows()

    def test_a_source_is_found_where_the_library_finds_it(self):
        Path("rows.h5").rename("100%.h5")
        self.write_virtual("rows.h5", str(self.folder / "old/100%%.h5"))
        self.close(self.first_rows(), self.x[:4])
        Path("far").mkdir()
        Path("100%.h5").rename("far/100%.h5")
        for prefix in ("none:far", "${ORIGIN}/far"):
            variable = f"HDF5_VDS_PREFIX={prefix}"
            run("env", variable, PROGRAMS / "trainer", "check", "--model", "net.prototxt")

    def test_raw_files_must_hold_all_values(self):
        import h5py

        parts = [("a.bin", 0, 48), ("b.bin", 8, h5py.h5f.UNLIMITED)]
        with h5py.File("rows.h5", "w") as file:
            file.create_dataset("x", data=self.x, dtype="f4", external=parts)
        self.close(self.first_rows(), self.x[:4])
        os.truncate("b.bin", 55)
        with self.refuses("rows.h5: .*b.bin is cut short"):
            self.first_rows()
        os.remove("a.bin")
        with self.refuses("a.bin: No such file"):
            self.first_rows()

    def test_a_broken_link_and_an_unclosed_file_have_their_own_remedies(self):
        import h5py

        self.link_rows()
        with self.refuses("stored.h5.* beside this one"):
            self.net(source("HDF5Data", "rows", "y"))
        with h5py.File("open.h5", "w", libver=("v110", "v110")) as file:
            file["x"] = self.x
            file.flush()
            Path("rows.h5").write_bytes(Path("open.h5").read_bytes())
        with self.refuses("without closing it.*h5clear"):
            self.first_rows()

    def test_a_newer_format_of_the_file_is_named(self):
        contents = bytearray(Path("rows.h5").read_bytes())
        contents[8] = 99  # The superblock's version.
        Path("rows.h5").write_bytes(contents)
        with self.refuses("rows.h5: .*version.* newer than HDF5 .*libver"):
            self.net(DATA)

    def test_weights_in_a_newer_format_are_named_and_not_left_out(self):
        import h5py

        net = self.net(DATA + BODY)
        net.save("w.h5")
        with h5py.File("w.h5") as file:
            blob = file["data/out/0"]
            place = struct.pack("<QQ", blob.id.get_offset(), blob.nbytes)
        contents = bytearray(Path("w.h5").read_bytes())
        contents[contents.index(place) - 2] = 99  # The version of the dataset's layout.
        Path("w.h5").write_bytes(contents)
        with self.refuses('w.h5: .*"data/out/0": .*version.* newer than HDF5'):
            net.copy_from("w.h5")

    def test_other_causes_are_not_taken_for_a_version(self):
        hdf5_list("rows", x=np.full((8, 3), b"a"), y=self.y)
        with self.assertRaises(lockstep.Error) as raised:
            self.net(DATA).forward()
        self.assertRegex(str(raised.exception), "conversion.* holds numbers")
