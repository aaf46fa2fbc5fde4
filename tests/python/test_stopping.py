"""A script's solver saves before it stops, and its snapshots hold the place in its data."""

import os
import pickle
import re
import signal
import subprocess
import sys
from unittest import mock

import lockstep
import numpy as np
from lockstep import _layer_state
from support import (
    BODY,
    FED,
    LOSS,
    NOISE,
    NORMED,
    PROGRAMS,
    Case,
    dense,
    inputs,
    layer,
    noise,
    python,
    run,
    weights_of,
)

BATCHES = [(noise(5, 3, seed=i), noise(5, 2, seed=i)) for i in range(7)]
SCRIPT = """import os, sys, time, lockstep
other = f"snapshot_prefix: '{os.path.dirname(sys.argv[1])}/other'"
idle, abandoned = (lockstep.get_solver(sys.argv[1], set=changes) for changes in (other, ""))
idle.step(1)
abandoned.step(2)
solver = lockstep.get_solver(sys.argv[1], set="max_iter: 2000000000")
solver.step(3)
try:
    os.write(1, b"ready %d\\n" % os.getpid())  # In one write, so that ranks' lines do not mix.
    exec(sys.argv[2])
finally:
    os.write(1, b"reached %d\\n" % solver.iter)
"""
STEPS = "while True: solver.step(1)"
# Python handles a signal that comes just before a sleep only after that sleep.
SLEEPS = "while True: time.sleep(1)"


def stream(text=""):
    return python("data", "Stream", tops="x y", text=text) + NORMED + LOSS


class Places(Case):
    def expect_same_run(self, net, fields, feed=lambda solver: None):
        whole = self.solver(net, f"{fields} snapshot_prefix: '{self.folder}/whole'")
        feed(whole)
        whole.solve()
        for end in (2, 5, 10):
            solver = self.solver(net, fields, resume=True, set=f"max_iter: {end}")
            feed(solver)
            solver.solve()
        np.testing.assert_array_equal(weights_of(solver.net), weights_of(whole.net))

    def test_a_fed_list_goes_on_where_it_was(self):
        fields = "iter_size: 2 display: 1"
        self.expect_same_run(FED + BODY + LOSS, fields, lambda solver: solver.net.feed(BATCHES))

    def test_other_batches_than_the_snapshots_start_at_their_first(self):
        first = self.solver(FED + BODY + LOSS)
        first.net.feed(BATCHES)
        first.step(3)
        state = first.snapshot()
        for batches, wanted in ((BATCHES, 3), (BATCHES[1:], 1), (iter(BATCHES), 0)):
            first.restore(state)
            first.net.feed(batches)
            first.step(1)
            np.testing.assert_array_equal(first.net.blobs["x"].data, BATCHES[wanted][0])
        first.net.feed(BATCHES)
        first.step(1)
        np.testing.assert_array_equal(first.net.blobs["x"].data, BATCHES[0][0])

    def test_the_same_arrays_go_on_where_they_were(self):
        settings = (
            "memory_data_param { batch_size: 2 channels: 3 height: 1 width: 1 shuffle: true }"
        )
        net = layer("data", "MemoryData", tops="x y", rest=settings) + dense("out", "x", 1) + LOSS
        arrays = noise(7, 3, 1, 1), noise(7)
        self.expect_same_run(net, "", lambda solver: solver.net.set_input_arrays(*arrays))

    def test_a_scripts_own_snapshot_after_a_bad_label_is_of_the_last_good_iteration(self):
        net = inputs(x=(5, 3), y=(5, 1)) + BODY + layer("flat", "Flatten", "y")
        net += layer("loss", "SoftmaxWithLoss", "out flat")
        good = [(x, y[:, :1] > 0) for x, y in BATCHES]
        whole, failing = (self.solver(net, "iter_size: 3") for _ in range(2))
        whole.net.feed(good)
        whole.step(4)
        failing.net.feed([*good[:4], (good[4][0], np.full((5, 1), 9)), *good[5:]])
        with self.refuses("label 9"):
            failing.step(4)
        failing.snapshot()
        resumed = self.solver(net, "iter_size: 3", resume=True)
        resumed.net.feed(good)
        resumed.step(3)
        np.testing.assert_array_equal(weights_of(resumed.net), weights_of(whole.net))

    def test_two_solvers_that_go_on_with_one_run_keep_both_their_snapshots(self):
        first = self.solver(NOISE + BODY + LOSS)
        first.step(3)
        first.snapshot()
        second = self.solver(NOISE + BODY + LOSS, resume=True, set="base_lr: 0.01")
        for solver in (first, second):
            solver.step(3)
            solver.snapshot()
        saved = {path.read_bytes() for path in self.folder.glob("**/solver_iter_6.caffemodel")}
        self.assertEqual(len(saved), 2)

    def test_a_python_layer_goes_on_from_its_state(self):
        self.expect_same_run(stream(), "display: 1")

    def test_a_python_layer_repeats_the_batch_that_it_had_prefetched(self):
        self.expect_same_run(stream("prefetch"), "display: 1")

    def test_a_layers_exception_on_one_rank_saves_the_last_good_iteration_of_all(self):
        def train(text, *flags, ranks=2, prefix="run", check=True):
            fields = f"iter_size: 2 snapshot_prefix: '{self.folder}/{prefix}'"
            path = self.solver_file(stream(text), fields)
            return run(PROGRAMS / "trainer", "--solver", path, *flags, ranks=ranks, check=check)

        self.assertRegex(train("8", check=False).stderr, "(?s)error: rank 1 .*a bad file")
        self.assertIn("on as many", train("", "--resume", ranks=1, check=False).stderr)
        train("", "--resume")
        train("", prefix="whole")
        train("", ranks=1, prefix="alone")
        self.assertIn("on as many", train("", "--resume", prefix="alone", check=False).stderr)
        self.assertTrue((self.folder / "run_iter_3.solverstate").exists())
        resumed, whole = (
            weights_of(self.net(stream(), weights=self.folder / f"{prefix}_iter_10.caffemodel"))
            for prefix in ("run", "whole")
        )
        np.testing.assert_array_equal(resumed, whole)

    def test_a_layers_state_holds_no_code(self):
        with self.refuses("holds a type"):
            _layer_state.dumps({"kind": type})
        with self.refuses("names builtins.print"):
            _layer_state.loads(pickle.dumps(print))

    def test_restore_takes_the_snapshots_seed(self):
        path = self.solver_file(NOISE + BODY + LOSS)
        first = lockstep.get_solver(path, set="random_seed: 7")
        first.step(3)
        state = first.snapshot()
        first.step(3)
        path.write_text(path.read_text().replace("random_seed: 3", ""))
        with mock.patch.object(lockstep.mode.current, "seed", None):
            second = lockstep.get_solver(path)
        second.step(1)
        second.restore(state)
        second.step(3)
        np.testing.assert_array_equal(weights_of(second.net), weights_of(first.net))


class Signals(Case):
    def signalled(self, number, work, starter=(), to_a_rank=False):
        """Returns the status, once the script has saved the iteration that it reached."""
        command = [*starter, sys.executable, "-B", self.write("script.py", SCRIPT)]
        with subprocess.Popen(
            [*command, self.solver_file(NOISE + BODY + LOSS), work],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as job:
            self.addCleanup(job.kill)
            rank = next(int(line.split()[1]) for line in job.stdout if line.startswith("ready"))
            os.kill(rank if to_a_rank else job.pid, number)
            self.log = job.communicate(timeout=60)[0]
        reached = re.search(r"reached (\d+)", self.log)[1]
        states = sorted(self.folder.glob("*.solverstate"))
        wanted = ["other_iter_1", f"solver_iter_{reached}"]
        self.assertEqual([state.stem for state in states], wanted, self.log)
        for state in states:
            state.unlink()
        return job.returncode

    def test_ctrl_c_and_kill_snapshot_first_in_a_call_and_between_two(self):
        for number, work, status in (
            (signal.SIGINT, "solver.solve()", -signal.SIGINT),
            (signal.SIGTERM, "solver.solve()", 143),
            (signal.SIGTERM, STEPS, 143),
            (signal.SIGINT, SLEEPS, -signal.SIGINT),
            (signal.SIGHUP, SLEEPS, 129),
        ):
            with self.subTest(f"{number.name} {work}"):
                self.assertEqual(self.signalled(number, work), status, self.log)

    def test_the_launcher_or_one_rank_stops_all_ranks(self):
        launcher = [PROGRAMS / "launcher", "--np", "2", "--max_restarts", "1", "--"]
        for work, to_a_rank in (
            (STEPS, True),
            ("while True: solver.net.forward()", True),
            (SLEEPS, False),
        ):
            with self.subTest(work=work, to_a_rank=to_a_rank):
                status = self.signalled(signal.SIGTERM, work, launcher, to_a_rank)
                self.assertEqual(status, 75, self.log)
                self.assertIn("the same command goes on", self.log)

    def test_compiling_kernels_leaves_the_handlers_of_signals_alone(self):
        script = """import ctypes, os, signal, sys, threading, lockstep
os.environ["LOCKSTEP_CACHE_DIR"] = sys.argv[2]
def action():
    words = (ctypes.c_ulong * 19)()
    ctypes.CDLL(None).sigaction(signal.SIGTERM, None, words)
    return words[0], words[17] & 0xFFFFFFFF  # The handler and its flags.
signal.signal(signal.SIGTERM, print)
before = action()
solver = lockstep.get_solver(sys.argv[1])
thread = threading.Thread(target=solver.step, args=(1,))
thread.start()
thread.join()
print(solver.iter, action() == before)
"""
        done = self.script(script, self.solver_file(NOISE + BODY + LOSS), self.folder / "cache")
        self.assertEqual(done.stdout.split(), ["1", "True"])

    def test_sigusr1_snapshots_and_a_scripts_own_handler_stays(self):
        calls = []
        self.addCleanup(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: calls.append("own"))
        solver = self.solver(NOISE + BODY + LOSS)
        solver.step(2)
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGUSR1)
        solver.step(5)
        self.assertEqual((calls, solver.iter), (["own"], 7))
        self.assertEqual(
            [p.name for p in self.folder.glob("*state")], ["solver_iter_3.solverstate"]
        )
