"""Snapshots that stream. LOCKSTEP_FULL_SIZE=1 gives the net 300 million parameters."""

import os
import re
import sys

import numpy as np
from harness import JobTest, trainer
from safetensors import safe_open

FULL_SIZE = os.environ.get("LOCKSTEP_FULL_SIZE") == "1"
LAYERS, WIDTH = (2, 12248) if FULL_SIZE else (2, 1500)
RATE = 0.01 / WIDTH
# At full size, the history passes Protobuf's limit, so the solver takes the format by itself.
FORMAT = "" if FULL_SIZE else "snapshot_format: SAFETENSORS"

# A process inherits the peak of its parent, so that must be a small one.
PRINT_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
sys.stdout.write(f"peak {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024}\\n")"""


def net_of_products():
    text = f"""layer {{ name: "data" type: "DummyData" top: "x0" top: "y" dummy_data_param {{
      shape {{ dim: [2, {WIDTH}] }} data_filler {{ type: "uniform" min: 1 max: 2 }} }} }}"""
    for i in range(LAYERS):
        text += f"""layer {{ name: "fc{i}" type: "InnerProduct" bottom: "x{i}" top: "x{i + 1}"
          inner_product_param {{ num_output: {WIDTH}
                                 weight_filler {{ value: {0.5 / WIDTH} }} }} }}"""
    return text + f'layer {{ type: "EuclideanLoss" bottom: "x{LAYERS}" bottom: "y" top: "loss" }}'


class LargeSnapshots(JobTest):
    def train(self, ranks, changes, *flags):
        """Returns the log, and rank 0's plan and the ranks' highest peak in MiB."""
        fields = f"type: 'Adam' base_lr: {RATE} global_batch_size: 2 {FORMAT} {changes}"
        command = [sys.executable, "-S", "-c", PRINT_PEAK, *trainer(fields, "--cpu", *flags)]
        job = self.start(command, ranks)
        self.assertEqual(job.finish(900), 0, job.log)
        plan = float(re.search(r"of a rank: ([\d.]+)", job.log)[1])
        return job.log, plan, max(map(float, re.findall(r"peak ([\d.]+)", job.log)))

    def test_a_run_resumes_on_another_rank_count_within_its_plan(self):
        (self.folder / "net.prototxt").write_text(net_of_products())
        # The program itself and MPI's buffers are in no plan, but at full size they must fit into
        # the 10%. For the small net, a run that saves nothing shows what the program takes, and
        # only one rank's peak is steady enough to compare.
        program = 0.0
        if not FULL_SIZE:
            _, plan, peak = self.train(1, "max_iter: 2 snapshot_after_train: false")
            program = peak - plan

        for ranks, changes, flags in (
            (1, "max_iter: 6 snapshot_prefix: 'whole'", []),
            (1, "max_iter: 2", []),
            (2, "max_iter: 4 snapshot_keep: 1", ["--resume"]),
            (1, "max_iter: 6 snapshot_keep: 1", ["--resume"]),
        ):
            log, plan, peak = self.train(ranks, changes, *flags)
            if FULL_SIZE:
                print(f"{ranks} ranks, {changes} {flags}: plan {plan} MiB, peak {peak:.1f} MiB")
            self.assertEqual("Resuming from" in log, bool(flags), log)
            self.assertNotIn("did not reach", log)  # Writing counts as progress.
            if FULL_SIZE or ranks == 1:
                self.assertAlmostEqual(peak - program, plan, delta=0.1 * plan, msg=log)

        with (
            safe_open(self.folder / "run_iter_6.safetensors", "numpy") as resumed,
            safe_open(self.folder / "whole_iter_6.safetensors", "numpy") as whole,
        ):
            names = [f"fc{i}.{kind}" for i in range(LAYERS) for kind in ("bias", "weight")]
            self.assertEqual(resumed.keys(), names)
            for name in names:
                # Each of Adam's steps moves a weight by about the rate.
                distance = np.abs(resumed.get_tensor(name) - whole.get_tensor(name)).max()
                self.assertLess(distance, 1e-3 * RATE, name)
