"""scripts/simulate-gpu itself."""

import json
import os

from gpu_case import SIMULATE, GpuTest, trainer

SUM = """net_param {
  layer { name: "data" type: "DummyData" top: "x" top: "y" dummy_data_param {
    shape { dim: [4096, 8192] } shape { dim: [4096, 1024] } data_filler { type: "gaussian" } } }
  layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
    inner_product_param { num_output: 1024 bias_term: false } }
  layer { name: "loss" type: "EuclideanLoss" bottom: "fc" bottom: "y" top: "loss" }
} base_lr: 0.1 momentum: 0.9 lr_policy: "fixed" solver_mode: GPU max_iter: 4
snapshot_after_train: false"""


class Counting(GpuTest):
    def count(self, ranks):
        (self.folder / "solver.prototxt").write_text(SUM)
        starter = [os.environ["MPIRUN"], "-np", ranks]
        self.run_with([SIMULATE, "--gpus", 2, "--count", "a count.json", *starter, *trainer()])
        return json.loads((self.folder / "a count.json").read_text())

    def test_the_bytes_of_a_step_are_those_of_its_arrays(self):
        x, weights, y = 4 * 4096 * 8192, 4 * 1024 * 8192, 4 * 4096 * 1024
        count = self.count(ranks=1)
        kernels = count["kernels"]
        self.assertEqual(kernels["cuBLASLt"], {"launches": 2, "bytes": 2 * (x + weights + y)})
        self.assertAlmostEqual(kernels["map<RandomFill, 4>"]["bytes"] / (x + y), 1, delta=0.01)
        # It reads the gradient, and reads and writes the weights and the history.
        update = kernels["typed_map<UpdateWeights, float>"]
        self.assertAlmostEqual(update["bytes"] / weights, 5, delta=0.1)
        for figure in ("launches", "bytes"):
            self.assertEqual(count[figure], sum(kernel[figure] for kernel in kernels.values()))

        self.assertGreater(self.count(ranks=2)["kernels"]["NCCL all-reduce"]["bytes"], 2 * weights)

    def test_a_command_that_captures_no_step_leaves_the_file_alone(self):
        (self.folder / "count.json").write_text("earlier")
        log = self.run_with([SIMULATE, "--count", "count.json", *trainer("max_iter: 1")], status=2)
        self.assertIn("captured no step", log)
        self.assertEqual((self.folder / "count.json").read_text(), "earlier")

    def test_a_counted_run_ends_before_it_replaces_a_snapshot(self):
        def snapshots():
            return {path: path.read_bytes() for path in self.folder.glob("kept/run_iter*")}

        command = trainer("snapshot_prefix: 'kept/run' max_iter: 4")
        self.run_with([*command, "--cpu"])
        before = snapshots()
        self.assertEqual(len(before), 2)
        for starter in ([], [os.environ["MPIRUN"], "-np", 2]):
            log = self.run_with([SIMULATE, "--gpus", 2, "--count", "c.json", *starter, *command])
            self.assertIn("does not save kept/run.partial/run_iter_4.caffemodel", log)
            self.assertEqual(snapshots(), before)
            self.assertGreater(json.loads((self.folder / "c.json").read_text())["launches"], 5)


class Usage(GpuTest):
    def test_the_commands_status_is_passed_on(self):
        self.run_with([SIMULATE, "--gpus=3", "sh", "-c", "exit $LOCKSTEP_SIMULATOR_GPUS"], status=3)

    def test_mistakes_are_named(self):
        for words, message in (
            (["--gpus", "0", "true"], "--gpus takes a whole number"),
            (["--gpus"], "--gpus takes a value"),
            (["--gpu", "2", "true"], "no option --gpu"),
            (["--count", "missing/count.json", "true"], "cannot write missing/count.json"),
            (["--count", "--gpus", "2", "true"], "--count takes a file"),
            ([], "give a command"),
        ):
            self.assertIn(message, self.run_with([SIMULATE, *words], status=2))
