"""Random histories under one prefix: no run loses another's bytes, and each resumes itself."""

import os
import random
import re
import signal
import time
from dataclasses import dataclass, field

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from harness import FOREVER, JobTest, trainer, wait_until


def fields(message, number):
    return [f.data for f in UnknownFieldSet(Empty.FromString(message)) if f.field_number == number]


def numbers_of(caffemodel):
    blobs = [blob for layer in fields(caffemodel, 100) for blob in fields(layer, 7)]
    return np.concatenate([np.frombuffer(fields(blob, 5)[0], "<f4") for blob in blobs])


@dataclass
class Run:
    """One that goes back to a snapshot lowers the rate there, to differ from its parent."""

    seed: int
    branches: list = field(default_factory=list)
    iteration: int = 0
    files: dict = field(default_factory=dict)  # The bytes of each, by name.

    def settings(self):
        steps = "".join(f" stepvalue: {iteration}" for iteration in self.branches)
        schedule = f"lr_policy: 'multistep' gamma: 0.5{steps}"
        return f"global_batch_size: 6 random_seed: {self.seed} {schedule}"


class Histories(JobTest):
    def stored(self):
        paths = [*self.folder.glob("run_iter_*"), *self.folder.glob("run.earlier/*/*")]
        return {path: path.read_bytes() for path in paths}

    def play(self, run, *flags):
        """Runs a job to an end or to a kill, and notes what it has written."""
        draws, before = self.draws, self.stored()
        changes = f"{run.settings()} snapshot: 5 snapshot_keep: {draws.choice([0, 0, 1, 2])}"
        ranks = draws.choice([0, 0, 0, 2, 3])
        if draws.random() < 0.25:
            job = self.start(trainer(f"{changes} {FOREVER}", *flags), ranks)
            first = self.folder / job.wait_for(r"solver state to .* file (\S+)")[1]
            wait_until(lambda: job.log.count("solver state to") > 1, lambda: f"{first}:\n{job.log}")
            time.sleep(draws.uniform(0, 0.01))
            job.signal_all(signal.SIGKILL)
            job.finish()
            log, end = job.log, None
        else:
            # A killed job may have left one more snapshot, for this one to commit.
            end = run.iteration + draws.choice([6, 10, 15])
            log = self.run_to_end(trainer(f"{changes} max_iter: {end}", *flags), ranks)

        after = self.stored()
        known = set(before.values())
        run.files.update((path.name, data) for path, data in after.items() if data not in known)
        run.files = {name: data for name, data in run.files.items() if data in after.values()}
        run.iteration = max(int(re.search(r"\d+", name)[0]) for name in run.files)
        for other in self.runs:
            self.assertLessEqual(set(other.files.values()), set(after.values()), log)
        self.assertNotIn("Passing over", log)
        return end

    def start_afresh(self):
        self.runs.append(Run(seed=len(self.runs)))
        self.play(self.runs[-1])

    def go_back(self):
        paths = {data: path for path, data in self.stored().items()}
        parent = self.draws.choice(self.runs)
        name = self.draws.choice(sorted(name for name in parent.files if "solverstate" in name))
        state, iteration = paths[parent.files[name]], int(re.search(r"\d+", name)[0])
        if iteration in parent.branches or not state.with_suffix(".caffemodel").exists():
            return
        self.runs.append(Run(parent.seed, [*parent.branches, iteration], iteration))
        self.play(self.runs[-1], "--snapshot", state)

    def resume(self):
        run = self.runs[-1]
        if end := self.play(run, "--resume"):
            changes = f"{run.settings()} max_iter: {end} snapshot_prefix: 'whole/run'"
            self.run_to_end(trainer(changes), ranks=0)
            np.testing.assert_allclose(
                numbers_of(self.weights(f"run_iter_{end}")),
                numbers_of(self.weights(f"whole/run_iter_{end}")),
                rtol=1e-4,
                atol=1e-5,
            )

    def test_no_run_loses_bytes_and_each_resume_ends_as_its_own_run_would(self):
        """LOCKSTEP_HISTORIES sets their number."""
        for seed in range(int(os.environ.get("LOCKSTEP_HISTORIES", "3"))):
            with self.subTest(seed=seed):
                self.setUp()
                self.draws, self.runs = random.Random(seed), []
                self.start_afresh()
                actions = [self.start_afresh, self.go_back, self.resume, self.resume]
                for action in [*self.draws.choices(actions, k=7), self.resume]:
                    action()
