"""Warnings of a test that is not one pass over its set, and of a schedule that does nothing."""

import numpy as np
from data_files import DataCase, hdf5_list, source
from support import BODY, LOSS, NOISE, PROGRAMS, Case, run

TRAINER = "env", "GLOG_minloglevel=1", PROGRAMS / "trainer"


class CoverageTest(DataCase):
    def test_the_test_command_warns_unless_it_reads_each_sample_once(self):
        hdf5_list("rows", x=np.zeros((400, 3)), y=np.zeros((400, 2)))
        self.net(source("HDF5Data", "rows", "x y") + BODY + LOSS).save("weights.caffemodel")

        def warnings(*flags, ranks=1):
            files = "--model", "net.prototxt", "--weights", "weights.caffemodel"
            return run(*TRAINER, "test", *files, *flags, ranks=ranks).stderr

        part = r"reads 200 samples of a set of 400, .* only part .*\(50%\). Pass --iterations 0"
        self.assertRegex(warnings(), part)
        self.assertRegex(warnings("--iterations", 150), r"reads 600 .* more than once \(1.5 times")
        self.assertNotIn("of a set of", warnings(ranks=2))
        self.assertNotIn("of a set of", warnings("--iterations", 0))


class ScheduleTest(Case):
    def test_train_and_check_warn_and_refuse_alike(self):
        solver = self.solver_file(NOISE + BODY + LOSS, "snapshot_after_train: false")
        for command in "train", "check":
            start = *TRAINER, command, "--solver", solver, "--set"
            self.assertIn('"poly" has no power', run(*start, "lr_policy: 'poly'").stderr)
            done = run(*start, "lr_policy: 'exp'", check=False)
            self.assertEqual(done.returncode, 1)
            self.assertIn('"exp" needs a gamma', done.stderr)

    def test_no_step_is_taken_on_a_curve_that_has_no_length(self):
        solver = self.solver(NOISE + BODY + LOSS, set="lr_policy: 'cosine' max_iter: 0")
        solver.step(0)
        with self.refuses('"cosine" needs a max_iter'):
            solver.step(1)
