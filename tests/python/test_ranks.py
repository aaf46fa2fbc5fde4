"""Jobs of two ranks: scripts under mpirun, launch(), and Python layers in trainer."""

import importlib.util
import unittest

import lockstep
import numpy as np
from support import (
    BODY,
    FED,
    LOSS,
    NOISE,
    NORMED,
    PROGRAMS,
    PYTHON_LOSS,
    Case,
    python,
    run,
    weights_of,
)

SPLIT = "global_batch_size: 5"  # Unevenly.
TRAIN = """
import sys
import lockstep
for path in sys.argv[1:]:
    solver = lockstep.get_solver(path)
    solver.step(4)
    if lockstep.rank() == 0:
        assert solver.net.blobs["loss"].data.item() == solver.loss
        try:
            solver.net.blobs["out"].diff
        except lockstep.Error as error:
            print(error)
    solver.net.recall()
    assert solver.net.blobs["out"].diff.any()
    solver.solve()
"""
BESIDE_MPI4PY = """
import sys
{}
import lockstep
solver = lockstep.get_solver(sys.argv[1])
from mpi4py import MPI
solver.step(2)
parts = MPI.COMM_WORLD.allgather((lockstep.rank(), float(solver.net.params["out"][0].data.sum())))
assert [rank for rank, _ in parts] == [0, 1] and parts[0][1] == parts[1][1]
{}
"""
needs_mpi4py = unittest.skipUnless(importlib.util.find_spec("mpi4py"), "SKIPPED: no mpi4py")
needs_embedding = unittest.skipUnless(
    any(
        (PROGRAMS.parent / folder / "liblockstep_python.so").exists()
        for folder in ("lib", "../../lib")
    ),
    "SKIPPED: this Python has no shared library",
)


class RanksTest(Case):
    def result(self, name, net=NORMED):
        weights = self.folder / f"{name}_iter_10.caffemodel"
        return weights_of(self.net(FED + net, weights=weights))

    def alone(self, net):
        solver = lockstep.get_solver(self.solver_file(net, name="alone"))
        solver.step(10)
        return weights_of(solver.net)

    def test_scripts_give_the_weights_of_trainer_and_of_one_rank(self):
        fed = python("data", "Batches", tops="x y") + BODY + PYTHON_LOSS
        nets = {"built_in": NOISE + NORMED + LOSS, "own": NOISE + NORMED + PYTHON_LOSS, "fed": fed}
        paths = [self.solver_file(net, SPLIT, name) for name, net in nets.items()]
        self.assertIn("recall()", self.script(TRAIN, *paths, ranks=2).stdout)
        path = self.solver_file(nets["built_in"], SPLIT, "trainer")
        run(PROGRAMS / "trainer", "--solver", path, ranks=2)
        np.testing.assert_array_equal(self.result("built_in"), self.result("trainer"))
        self.close(self.result("own"), self.result("built_in"))
        self.close(self.result("own"), self.alone(nets["built_in"]))
        self.close(self.result("fed", BODY), self.alone(fed.replace(PYTHON_LOSS, LOSS)))

    @needs_mpi4py
    def test_mpi4py_may_come_first_or_second(self):
        path = self.solver_file(NOISE + BODY + LOSS)
        for first, last in (("from mpi4py import MPI", ""), ("", "MPI.Finalize()")):
            with self.subTest(first):
                self.script(BESIDE_MPI4PY.format(first, last), path, ranks=2)

    @needs_mpi4py
    def test_one_ranks_exception_ends_the_job(self):
        last = "assert lockstep.rank() == 0, 'on purpose'\nsolver.step(5)"
        text = BESIDE_MPI4PY.format("from mpi4py import MPI", last)
        done = self.script(text, self.solver_file(NOISE + BODY + LOSS), ranks=2, check=False)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("AssertionError: on purpose", done.stderr)

    @needs_embedding
    def test_launch_trains_python_layers_and_yields_metrics(self):
        path = self.solver_file(NOISE + NORMED + PYTHON_LOSS, SPLIT, "a b's")
        metrics = list(lockstep.launch(path, ranks=2, cpu=True, set="display: 5"))
        self.assertEqual([line["iteration"] for line in metrics], [0, 5, 10])
        first = self.solver(NOISE + NORMED + LOSS)
        first.step(1)
        self.close(metrics[0]["train/loss"], first.loss)
        self.close(self.result("a b's"), self.alone(NOISE + NORMED + LOSS))

    @needs_embedding
    def test_a_launched_layers_exception_reaches_the_caller(self):
        faulty = python("faulty", "Faulty", "out", "out", text="backward")
        path = self.solver_file(NOISE + BODY + faulty + LOSS)
        with self.refuses("(?s)rank 1.*sample_layers.py.*on purpose in backward"):
            list(lockstep.launch(path, ranks=2, cpu=True))

    def test_a_launch_raises_the_jobs_fault_whatever_else_the_job_prints(self):
        self.folder.joinpath("error: mine").mkdir()  # The launcher prints this path first.
        with self.refuses(r"^the job ended with status 1: [^\n]*gone\.prototxt[^\n]*$"):
            list(lockstep.launch("gone.prototxt", cpu=True, log_dir=self.folder / "error: mine"))

    def test_leaving_a_launch_early_snapshots_and_stops_it(self):
        path = self.solver_file(NOISE + BODY + LOSS, "display: 100")
        earlier = lockstep.get_solver(path)  # It gives up the prefix.
        earlier.step(1)
        job = lockstep.launch(path, ranks=2, cpu=True, set="max_iter: 100000000")
        next(job)
        job.close()
        self.assertEqual(len(list(self.folder.glob("solver_iter_*.solverstate"))), 1)
