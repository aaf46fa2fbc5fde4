"""A snapshot knows its run, holds all that the run needs, and is written before a run ends."""

import json
import os
import re
import resource
import shutil
import signal

import h5py
import numpy as np
from harness import DEVICE_FLAG, FOREVER, NET, RESTARTER, JobTest, trainer, write_bitmap

DUMP = """layer { name: "dump" type: "HDF5Output" bottom: "fc" bottom: "label"
  hdf5_output_param { file_name: "rows.h5" } }
"""
# Each sample is a step of a stream of its own, whose sequence never ends.
STREAMS = """layer { name: "data" type: "ImageData" top: "data" top: "label"
  image_data_param { source: "list.txt" batch_size: 4 } transform_param { scale: 0.002 } }
layer { name: "x" type: "Reshape" bottom: "data" top: "x"
  reshape_param { shape { dim: [1, -1, 432] } } }
layer { name: "ones" type: "Power" bottom: "label" top: "ones" power_param { scale: 0 shift: 1 } }
layer { name: "on" type: "Reshape" bottom: "ones" top: "on"
  reshape_param { shape { dim: [1, -1] } } }
layer { name: "lstm" type: "LSTM" bottom: "x" bottom: "on" top: "lstm"
  recurrent_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "fc" type: "Reshape" bottom: "lstm" top: "fc"
  reshape_param { shape { dim: [-1, 4] } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
"""


def losses(log):
    return [float(loss) for loss in re.findall(r"Iteration \d+ \(.*\), loss = (\S+)", log)]


class RunTest(JobTest):
    def train(self, changes="", *flags, ranks=0):
        return self.run_to_end(trainer(changes, *flags), ranks)

    def refuse(self, changes, flags, *patterns, ranks=0):
        job = self.start(trainer(changes, *flags), ranks)
        self.expect_one_error(job, 60, *patterns)
        return job.log

    def contents(self, pattern):
        return {path.read_bytes() for path in self.folder.glob(pattern) if path.is_file()}


class Identity(RunTest):
    def test_a_second_run_moves_aside_only_what_it_would_replace_even_its_own_weights(self):
        self.train("snapshot: 10 ema_decay: 0.9")
        first = self.contents("run_iter_*")
        log = self.train("snapshot: 20 snapshot_keep: 1", "--weights", "run_iter_20.caffemodel")
        self.assertEqual(len(re.findall("Moved .*run_iter_20.* to run.earlier/1/", log)), 1, log)
        self.assertEqual(self.contents("run_iter_10*") | self.contents("run.earlier/1/*"), first)
        log = self.train("max_iter: 21", "--snapshot", "run.earlier/1/run_iter_20.solverstate")
        self.assertIn("at iteration 20", log)

    def test_resume_continues_the_last_run_also_where_only_the_snapshots_were_copied(self):
        self.train("max_iter: 40 base_lr: 0.01")
        self.train()
        (self.folder / "copy").mkdir()
        for path in sorted(self.folder.glob("run_iter_*")):
            shutil.copy(path, self.folder / "copy")
        self.train("max_iter: 50 snapshot_prefix: 'whole'")
        for prefix in ("run", "copy/run"):
            self.train(f"max_iter: 50 snapshot_prefix: '{prefix}'", "--resume")
            self.assertEqual(self.weights(f"{prefix}_iter_50"), self.weights("whole_iter_50"))

    def test_resume_is_an_error_if_the_last_run_has_no_usable_snapshot(self):
        self.train("max_iter: 40")
        self.train()
        for name, damage in (
            ("run_iter_20.caffemodel", os.remove),
            ("run_iter_20.solverstate", os.remove),
            ("run_iter_20.solverstate", lambda path: path.write_text("garbage")),
        ):
            whole = (self.folder / name).read_bytes()
            damage(self.folder / name)
            log = self.refuse("max_iter: 50", ["--resume"], "none of the run that wrote last", name)
            self.assertNotIn("Solving", log)
            (self.folder / name).write_bytes(whole)
        for path in self.folder.glob("run_iter_20.*"):
            path.unlink()
        self.assertIn("Resuming from run_iter_40", self.train("max_iter: 41", "--resume"))

    def test_weights_under_the_prefix_that_are_given_to_start_from_are_no_snapshot(self):
        self.train()
        (self.folder / "run_iter_20.solverstate").unlink()
        log = self.train("", "--resume", "--weights", "run_iter_20.caffemodel")
        self.assertIn("Starting afresh", log)

    def test_a_state_refuses_other_weights_than_its_own_and_those_are_never_pruned(self):
        self.train("snapshot: 10 ema_decay: 0.9")
        self.train("base_lr: 0.01 snapshot_prefix: 'other'")
        shutil.copy(
            self.folder / "other_iter_20.caffemodel", self.folder / "run_iter_10.caffemodel"
        )
        self.refuse("", ["--snapshot", "run_iter_10.solverstate"], "not the file", "--weights")
        (self.folder / "run_iter_20_ema.caffemodel").write_text("changed")
        self.train("max_iter: 40 snapshot: 10 snapshot_keep: 1", "--resume")
        self.assertEqual(self.snapshots(), [10, 20, 40])

    def test_the_next_job_finishes_a_commit_that_a_kill_has_cut_short(self):
        self.train()
        (self.folder / "run.partial").mkdir()
        for name in ("run_iter_20.solverstate", "run.latest"):
            (self.folder / name).rename(self.folder / "run.partial" / name)
        self.assertIn("Resuming from run_iter_20", self.train("max_iter: 21", "--resume"))
        self.assertEqual([path.name for path in self.folder.glob("run.*")], ["run.latest"])

    def test_the_next_job_finishes_a_removal_that_a_kill_has_cut_short(self):
        self.train("snapshot: 10")
        (self.folder / "run_iter_10.caffemodel").unlink()
        self.assertNotIn("Passing over", self.train("max_iter: 30 snapshot_keep: 2", "--resume"))
        self.assertEqual(self.snapshots(), [20, 30])

    def test_another_solver_type_is_refused(self):
        self.train("type: 'AdaGrad' momentum: 0")
        self.refuse("", ["--resume"], "AdaGrad.* SGD .*--weights run_iter_20.caffemodel", ranks=2)

    def test_a_changed_schedule_takes_its_rate_from_the_iteration(self):
        self.train("lr_policy: 'step' stepsize: 3 gamma: 0.1")
        changes = "lr_policy: 'multistep' stepvalue: [1, 2, 22] gamma: 0.1 max_iter: 24 display: 1"
        rates = re.findall(r"lr = (\S+)", self.train(changes, "--resume"))
        self.assertEqual(rates, ["1e-05", "1e-05", "1e-06", "1e-06"])


class Curves(RunTest):
    def rates(self, folder="logs"):
        rows = map(json.loads, (self.folder / folder / "metrics.jsonl").read_text().splitlines())
        return [(row["iteration"], row["train/rate"]) for row in rows if "train/rate" in row]

    def test_each_run_has_curves_of_its_own_and_one_that_goes_back_starts_from_a_copy(self):
        def train(changes, *flags):
            self.train(f"display: 10 snapshot: 10 {changes}", "--log_dir", "logs", *flags)

        slow, slower = 2**-10, 2**-12
        train(f"base_lr: {slower}")
        train(f"base_lr: {slow}")
        train(f"base_lr: {slow} max_iter: 30", "--resume")
        self.assertEqual(self.rates(), [(0, slow), (10, slow), (20, slow)])
        train(f"base_lr: {slower}", "--snapshot", "run_iter_10.solverstate")
        self.assertEqual(self.rates(), [(0, slow), (10, slower)])
        self.assertEqual(self.rates("logs/earlier/1"), [(0, slower), (10, slower)])
        self.assertEqual(self.rates("logs/earlier/2"), [(0, slow), (10, slow), (20, slow)])
        self.assertEqual(len(list(self.folder.glob("logs/earlier/1/events.*"))), 1)


class Endings(RunTest):
    def test_a_bad_sample_or_label_first_saves_the_last_good_iteration(self):
        unshuffled = ["--set_layer", "data: image_data_param { shuffle: false }"]
        for ranks, passes, name, text, error in (
            (0, 1, "29.bmp", "no image", "list.txt:30: "),
            (2, 2, "29.bmp", "no image", "rank 1 .*list.txt:30: "),
            (2, 1, "list.txt", "".join(f"{i}.bmp {i // 29 * 7}\n" for i in range(30)), "label 7"),
        ):
            with self.subTest(ranks=ranks, passes=passes, name=name):
                self.setUp()
                changes = f"iter_size: {passes} max_iter: 8"
                whole = (self.folder / name).read_bytes()
                (self.folder / name).write_text(text)
                self.refuse(changes, unshuffled, error, ranks=ranks)
                self.assertEqual(self.snapshots(), [29 // (4 * max(ranks, 1) * passes)])
                if name == "list.txt":
                    whole = text.replace("bmp 7", "bmp 1").encode()
                (self.folder / name).write_bytes(whole)
                self.train(changes, "--resume", *unshuffled, ranks=ranks)
                self.train(f"{changes} snapshot_prefix: 'whole'", *unshuffled, ranks=ranks)
                self.assertEqual(self.weights("run_iter_8"), self.weights("whole_iter_8"))

    def test_a_bad_sample_in_a_test_saves_too(self):
        (self.folder / "tested.prototxt").write_text(NET.replace("list.txt", "tested.txt"))
        (self.folder / "tested.txt").write_text("0.bmp 0\n" * 9 + "absent.bmp 0\n")
        changes = "test_net: 'tested.prototxt' test_interval: 7 test_initialization: false"
        self.refuse(f"{changes} ema_decay: 0.9", [], "tested.txt:10: ")
        self.train("max_iter: 7 snapshot_prefix: 'whole'")
        self.assertEqual(self.weights("run_iter_7"), self.weights("whole_iter_7"))

    def test_so_does_a_sample_of_a_shape_that_the_net_cannot_take(self):
        write_bitmap(self.folder / "5.bmp", 16, 0)
        net = NET.replace("crop_size: 8", "").replace(
            "batch_size: 4 shuffle: true", "batch_size: 1"
        )
        (self.folder / "net.prototxt").write_text(net)
        self.refuse("", [], "rank 1 .*list.txt:6", ranks=2)
        self.assertEqual(self.snapshots(), [2])

    def test_a_folder_that_is_removed_is_made_and_locked_again(self):
        changes = f"{FOREVER} snapshot_prefix: 'gone/run' snapshot: 50 snapshot_keep: 1"
        job = self.start(trainer(changes), ranks=0)
        job.wait_for("Iteration 100,")
        shutil.rmtree(self.folder / "gone", ignore_errors=True)
        job.wait_for(f"Iteration {job.log.count('lr = ') * 50 + 150},")
        self.assertTrue((self.folder / "gone/run.lock").exists())
        job.process.terminate()
        self.assertEqual(job.finish(), 0, job.log)
        self.assertIn(f"after {self.snapshots('gone/run')[-1]} of", job.log)

    def test_a_trace_that_cannot_be_written_costs_a_warning(self):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

        job = self.start(trainer("", "--trace", "trace.json"), ranks=0, preexec_fn=limit_files)
        self.assertEqual(job.finish(), 0, job.log)
        self.assertIn("without its trace", job.log)
        self.assertIn("without its trace", self.train("", "--trace", "list.txt/trace.json"))

    def test_the_launcher_offers_to_resume_only_a_job_that_has_saved(self):
        job = self.start([*RESTARTER, "sh", "-c", "echo started; exec sleep 60"], ranks=0)
        job.wait_for("(?m)^started")
        job.process.terminate()
        self.assertEqual(job.finish(), 75, job.log)
        self.assertNotIn("the same command goes on", job.log)

        unsaved = trainer(f"{FOREVER} snapshot_after_train: false", DEVICE_FLAG)
        job = self.start([*RESTARTER, *unsaved], ranks=0)
        job.wait_for("Iteration 50,")
        os.kill(job.rank(1), signal.SIGINT)
        self.assertEqual(job.finish(), 75, job.log)
        self.assertNotIn("the same command goes on", job.log)


class Carried(RunTest):
    def rows(self):
        with h5py.File(self.folder / "rows.h5") as file:
            return file["data"][:]

    def test_recurrent_state_goes_on_with_any_number_of_ranks(self):
        (self.folder / "net.prototxt").write_text(STREAMS)
        changes = "global_batch_size: 5 display: 1 max_iter:"
        wanted = losses(self.train(f"{changes} 9 snapshot_prefix: 'whole'"))
        got = []
        for end, ranks in ((3, 2), (5, 2), (7, 3), (9, 0)):
            got += losses(self.train(f"{changes} {end}", "--resume", ranks=ranks))
        np.testing.assert_allclose(got, wanted, rtol=1e-5)

    def test_hdf5_output_goes_on_from_its_snapshots_row_and_no_rows_are_lost(self):
        (self.folder / "net.prototxt").write_text(NET + DUMP)
        self.train("display: 0 snapshot_prefix: 'whole'")
        wanted = self.rows()
        self.train("display: 0 max_iter: 7")
        self.train("display: 0 max_iter: 10", "--resume")
        self.assertEqual(len(self.contents("rows.h5.earlier/*/*")), 1)
        self.train("display: 5 max_iter: 15", "--resume")  # It ends with one more pass.
        self.train("base_lr: 0.01 snapshot_prefix: 'other'")
        earlier = self.contents("**/rows.h5")
        self.train("display: 0", "--resume")
        np.testing.assert_array_equal(self.rows(), wanted)
        self.assertLessEqual(earlier, self.contents("**/rows.h5"))

    def test_time_writes_no_rows_and_two_nets_cannot_share_a_file(self):
        (self.folder / "net.prototxt").write_text(NET + DUMP)
        program, *flags = trainer("", "--iterations", "2")
        self.run_to_end([program, "time", *flags], ranks=0)
        self.refuse("test_interval: 5", [], "rows.h5 too")
        self.assertEqual(list(self.folder.glob("rows*")), [])
