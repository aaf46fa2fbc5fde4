"""A run's plan, against the memory that it takes and the limits of ulimit."""

import re
import resource
import sys

from harness import JobTest, trainer

MIB = 1 << 20

# One weight of 32 MiB, so that any copy of it shows.
WIDE_NET = """
layer { name: "data" type: "DummyData" top: "x" top: "y"
  dummy_data_param { shape { dim: [1, 2048] } shape { dim: [1, 4096] } data_filler { value: 1 } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
  inner_product_param { num_output: 4096 weight_filler { value: 0.001 } } }
layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }
"""
NARROW = [
    "--set_layer",
    "data: dummy_data_param { shape { dim: [1, 2] } shape { dim: [1, 4096] } }",
]

# A process inherits the peak of its parent, so that must be a small one.
PRINT_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("peak", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""


def wide(changes="", *flags, iterations=1):
    fields = f"net: 'wide.prototxt' max_iter: {iterations} base_lr: 1e-6 {changes}"
    return trainer(fields, "--cpu", *flags)


def number_after(words, log):
    return float(re.search(rf"{words} ([\d.]+)", log)[1])


class Limits(JobTest):
    def setUp(self):
        super().setUp()
        (self.folder / "wide.prototxt").write_text(WIDE_NET)

    def start_under(self, limit, size, command):
        return self.start(
            command, ranks=0, preexec_fn=lambda: resource.setrlimit(limit, (size, size))
        )

    def unplanned(self, command):
        """By how many MiB the peak passes the plan."""
        log = self.run_to_end([sys.executable, "-S", "-c", PRINT_PEAK, *command], ranks=0)
        return number_after("peak", log) - number_after("of a rank:", log)

    def test_the_plan_is_the_peak_of_saving_and_of_loading(self):
        program = self.unplanned(wide("snapshot_prefix: 'narrow'", *NARROW))
        rich = "snapshot_prefix: 'rich' snapshot_format: HDF5 snapshot_diff: true ema_decay: 0.9"
        only_loads = "snapshot_after_train: false"
        for command in (
            wide(),
            wide("", "--resume", iterations=2),
            wide(only_loads, "--weights", "run_iter_1.caffemodel"),
            wide(rich),
            wide(rich, "--resume", iterations=2),
        ):
            with self.subTest(command[4:]):
                self.assertAlmostEqual(self.unplanned(command), program, delta=16)

    def test_only_the_rank_that_writes_plans_a_snapshot(self):
        def planned(*commands):
            job = self.start_unlike(*commands)
            self.expect_one_error(job, 60, "there are only 1.0 MiB")
            return re.search("^error: .*", job.log, re.MULTILINE)[0]

        free = wide("shard: NONE")
        limited = ["env", "LOCKSTEP_MEMORY_LIMIT=1", *free]
        self.assertIn("snapshot 64.0)", planned(limited, free))
        self.assertNotIn("snapshot", planned(free, limited))

    def test_a_run_is_refused_below_its_plan_and_saved_just_above_it(self):
        for limit, name in ((resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")):
            with self.subTest(name):
                # The blobs of this batch pass the limit, and the refusal says what that leaves.
                batch = "shape { dim: [99999, 2048] } shape { dim: [99999, 4096] }"
                huge = wide("", "--set_layer", f"data: dummy_data_param {{ {batch} }}")
                job = self.start_under(limit, 1024 * MIB, huge)
                self.expect_one_error(job, 60, name, r"A batch of \d+ a rank fits")
                needed = int(1024 - number_after("leaves only", job.log)) + 5 * 32

                job = self.start_under(limit, (needed - 16) * MIB, wide())
                self.expect_one_error(job, 60, name, "snapshot 64.0")
                self.assertNotIn("Solving", job.log)
                prefix = name.replace(" ", "")
                saving = wide(f"snapshot_prefix: '{prefix}'")
                job = self.start_under(limit, (needed + 16) * MIB, saving)
                self.assertEqual(job.finish(), 0, job.log)
                self.assertEqual(self.snapshots(prefix), [1])

    def test_ulimit_f_refuses_only_a_snapshot_that_passes_it(self):
        self.run_to_end(wide(), ranks=0)
        size = max(file.stat().st_size for file in self.folder.glob("run_iter_1.*"))
        limit = resource.RLIMIT_FSIZE
        job = self.start_under(limit, size - 1, wide("snapshot_prefix: 'new'"))
        self.expect_one_error(job, 60, r"new_iter_1\.\w+ would take", "ulimit -f")
        self.assertNotIn("Solving", job.log)

        job = self.start_under(limit, size - 1, wide("snapshot_after_train: false"))
        self.assertEqual(job.finish(), 0, job.log)
        self.assertRegex(job.log, "on request would fail.*ulimit -f")

        job = self.start_under(limit, size + 64, wide("snapshot_prefix: 'new'"))
        self.assertEqual(job.finish(), 0, job.log)
        self.assertEqual(self.snapshots("new"), [1])

    def test_an_hdf5_output_that_reaches_ulimit_f_is_an_error_and_no_crash(self):
        sink = """layer { name: "sink" type: "HDF5Output" bottom: "x" bottom: "y"
          hdf5_output_param { file_name: "rows.h5" } }"""
        (self.folder / "wide.prototxt").write_text(WIDE_NET + sink)
        command = wide("snapshot_after_train: false", *NARROW, iterations=100)
        job = self.start_under(resource.RLIMIT_FSIZE, 200_000, command)
        self.expect_one_error(job, 60, "rows.h5", "ulimit -f")
        self.assertEqual(job.process.returncode, 1)
