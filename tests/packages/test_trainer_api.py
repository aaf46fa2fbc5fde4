"""lockstep::Trainer, in a program that runs alone and under mpirun."""

import os
import re
import signal
import unittest

from commands import ON_TWO_RANKS, PackageTest, run

# One weight w = 0 that sees x = 1 and should give 1, so the loss of step n is 0.81^n / 2.
SOLVER = """solver_mode: CPU global_batch_size: 2 base_lr: 0.1 lr_policy: "fixed" max_iter: 5
net_param {
  layer { name: "data" type: "DummyData" top: "x" top: "y"
    dummy_data_param { shape { dim: 2 dim: 1 } data_filler { value: 1 } } }
  layer { name: "fit" type: "InnerProduct" bottom: "x" top: "fit"
    inner_product_param { num_output: 1 bias_term: false } }
  layer { name: "loss" type: "EuclideanLoss" bottom: "fit" bottom: "y" top: "loss" }
}
"""


class TrainerApi(PackageTest):
    def probe(self, *actions, ranks=1, settings="", fails=False):
        (self.folder / "solver.prototxt").write_text(SOLVER)
        settings += f' snapshot_prefix: "{self._testMethodName}"'
        command = [*ON_TWO_RANKS * (ranks - 1), os.environ["LOCKSTEP_PROBE"], settings, *actions]
        return run(*command, folder=self.folder, fails=fails)

    def expect_shown(self, log, iteration, steps, ranks=1):
        """`steps` is how many the weight has had, with the one whose loss is shown."""
        shown = sorted(re.findall(rf"rank (\d) of {ranks}: iteration {iteration}, loss (\S+)", log))
        self.assertEqual([int(rank) for rank, _ in shown], list(range(ranks)), log)
        for _, loss in shown:
            self.assertAlmostEqual(float(loss), 0.81 ** (steps - 1) / 2, delta=1e-6)

    def test_steps_follow_the_formula_whoever_starts_mpi(self):
        twice = ["make", "step=3", "show", "make", "solve", "show"]
        for ranks, actions in [
            (1, twice),
            (2, twice),
            (2, [*twice, "finalize"]),
            (2, ["init", *twice, "finalize"]),
        ]:
            with self.subTest(ranks=ranks, actions=actions):
                log = self.probe(*actions, ranks=ranks)
                self.expect_shown(log, 3, 3, ranks)
                self.expect_shown(log, 5, 5, ranks)

    def test_a_run_goes_on_from_its_weights_or_its_snapshot(self):
        stem = f"{self._testMethodName}_iter_2"
        self.assertIn(f"saved {stem}.caffemodel\n", self.probe("make", "step=2", "snapshot"))
        step = ["make", "step=1", "show"]
        self.expect_shown(self.probe(f"weights={stem}.caffemodel", *step), 1, 3)
        self.expect_shown(self.probe(f"from={stem}.solverstate", *step), 3, 3)
        self.expect_shown(self.probe("resume", *step), 3, 3)

    def test_settings_are_laid_over_the_solver_and_its_layers(self):
        layers = "layers=fit: param { lr_mult: 2 }"
        self.expect_shown(
            self.probe(layers, "make", "step=2", "show", settings="base_lr: .05"), 2, 2
        )

    def test_alone_a_mistake_is_an_exception_that_harms_nothing(self):
        log = self.probe("make=absent.prototxt", "make", "step=-1", "step=1", "show")
        self.assertRegex(log, "caught: .*absent.prototxt(?s:.*)caught: cannot step -1")
        self.expect_shown(log, 1, 1)

    def test_weights_that_have_diverged_are_not_saved(self):
        log = self.probe("make", "step=50", "snapshot", settings="base_lr: 1e9")
        self.assertRegex(log, "caught: the loss is(?s:.*)caught: this Trainer has failed")
        self.assertEqual(list(self.folder.glob(f"{self._testMethodName}_iter*")), [])

    def test_a_fault_on_one_rank_ends_the_job(self):
        log = self.probe("make", "last_rank_steps=-1", "step=1", "show", ranks=2, fails=True)
        self.assertRegex("".join(re.findall("error: .*", log)), r"^error: rank 1 .*step -1[^:]*$")
        self.assertNotIn("iteration 1,", log)

    def test_a_rank_that_leaves_main_with_a_fault_ends_the_job(self):
        log = self.probe("make", "last_rank_quits", "step=1", "show", ranks=2, fails=True)
        self.assertIn("the program gives up", log)
        self.assertNotIn("iteration 1,", log)

    def test_only_time_within_a_call_counts_as_a_stall(self):
        actions = ["make", "sleep=4", "step=1", "show", "last_rank_steps=1"]
        log = self.probe(*actions, ranks=2, settings="collective_timeout: 3", fails=True)
        self.expect_shown(log, 1, 1, ranks=2)
        self.assertRegex(log, "error: .* within 3 s")

    def test_a_signal_snapshots_and_then_ends_the_program_in_a_call_or_between_two(self):
        for steps, (ranks, number, later) in enumerate(
            [
                (1, signal.SIGTERM, "solve"),
                (1, signal.SIGUSR2, "sleep=60"),
                (2, signal.SIGTERM, "snapshot"),
            ],
            1,
        ):
            actions = ["make", f"step={steps}", f"last_rank_signal={number:d}", later, "show"]
            self.assertNotIn(", loss ", self.probe(*actions, ranks=ranks, fails=True))
            self.expect_shown(self.probe("resume", "make", "step=1", "show"), steps + 1, steps + 1)

    def test_a_signal_that_the_program_has_taken_stays_its_own(self):
        number = f"{signal.SIGTERM:d}"
        log = self.probe(f"ignore={number}", "make", f"last_rank_signal={number}", "solve", "show")
        self.expect_shown(log, 5, 5)

    def test_use_after_the_end_of_mpi_is_explained(self):
        log = self.probe("init", "make", "finalize", "step=1", "make")
        self.assertEqual(log.count("caught: MPI has ended"), 2, log)


if __name__ == "__main__":
    unittest.main()
