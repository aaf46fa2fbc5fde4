"""A solver on one rank."""

import gc
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import lockstep
import numpy as np
from support import (
    BODY,
    CONSTANT,
    FED,
    FILLERS,
    LOSS,
    NOISE,
    NORMED,
    Case,
    by_formula,
    dense,
    inputs,
    layer,
    noise,
    weights_of,
)

X, Y = noise(5, 3), noise(5, 2)


class SolverTest(Case):
    def test_after_a_step_blobs_are_those_of_before_its_update(self):
        solver = self.solver(NOISE + BODY + LOSS)
        net = solver.net
        solver.step(2)
        earlier = self.net(FED + BODY + LOSS)
        net.save(self.folder / "w")
        earlier.copy_from(self.folder / "w")
        solver.step(1)
        wanted = by_formula(earlier, net.blobs["x"].data, net.blobs["y"].data)
        for name in ("loss", "hidden", "out"):
            self.close(net.blobs[name].data, wanted[name])
        self.close(net.blobs["hidden"].diff, wanted["d_hidden"])
        self.close(net.params["out"][0].diff, wanted["d_w2"])
        self.close(solver.loss, wanted["loss"])

    def test_looking_does_not_change_the_run(self):
        plain, watched = (self.solver(NOISE + NORMED + LOSS) for _ in range(2))
        plain.step(4)
        held = watched.net.blobs["hidden"].diff, watched.net.params["bn"][0].data
        for _ in range(4):
            watched.step(1)
            self.assertTrue(held[0].any() and watched.net.blobs["out"].data.any())
        np.testing.assert_array_equal(weights_of(watched.net), weights_of(plain.net))
        np.testing.assert_array_equal(held[1], plain.net.params["bn"][0].data)

    def test_written_inputs_and_weights_enter_the_next_step(self):
        solver = self.solver(FED + BODY + LOSS, "test_interval: 100 test_iter: 1")
        weights = solver.test_nets[0].params["out"][0].data
        weights[...] = 0.5
        solver.net.blobs["x"].data[...] = X
        solver.net.blobs["y"].data[...] = Y
        wanted = 0.5 - 0.1 * by_formula(solver.net, X, Y)["d_w2"]
        solver.step(1)
        self.close(weights, wanted)
        self.close(
            solver.test_nets[0].forward(x=X, y=Y)["loss"], by_formula(solver.net, X, Y)["loss"]
        )

    def test_batches_feed_each_pass(self):
        halves = [(X[:2], Y[:2]), {"x": X[2:4], "y": Y[2:4]}]
        whole, split = (self.solver(FED + BODY + LOSS, f"iter_size: {n}") for n in (1, 2))
        whole.net.feed([(X[:4], Y[:4])])
        split.net.feed(halves)
        before = weights_of(whole.net)
        whole.step(3)
        split.step(3)
        self.close(weights_of(split.net), weights_of(whole.net))
        self.assertFalse(np.allclose(weights_of(whole.net), before))

    def test_batches_that_run_out_or_are_wrong_are_errors(self):
        solver = self.solver(FED + BODY + LOSS, "display: 5")
        solver.net.feed((X, Y) for _ in range(2))
        with self.refuses("ran out in iteration 2"):
            solver.step(3)
        solver.net.feed([X])
        with self.refuses("an array for each of"):
            solver.step(1)
        solver.net.feed((X, Y) for _ in range(8))
        solver.solve()
        self.assertEqual(solver.iter, 10)

    def test_batches_also_run_out_past_max_iter_and_in_the_last_test(self):
        solver = self.solver(FED + BODY + LOSS)
        solver.net.feed((X, Y) for _ in range(11))
        with self.refuses("ran out in iteration 11"):
            solver.step(20)
        solver = self.solver(FED + BODY + LOSS, "test_interval: 10 test_iter: 1")
        solver.net.feed([(X, Y)])
        solver.test_nets[0].feed(iter([(X, Y)]))
        with self.refuses("ran out in iteration 10"):
            solver.solve()

    def test_batches_go_on_after_a_wrong_one(self):
        solver = self.solver(FED + BODY + LOSS)
        solver.net.feed([X, (X, Y)])
        with self.refuses("an array for each of"):
            solver.step(1)
        solver.step(1)
        self.close(solver.net.blobs["x"].data, X)

    def test_forward_takes_a_batch_unless_it_is_given_one_or_starts_later(self):
        net = self.solver(FED + BODY + LOSS, "test_interval: 9 test_iter: 1").test_nets[0]
        net.feed((X * factor, Y) for factor in (1, 2))
        for factor, options in ((1, {}), (1, {"start": "out"}), (3, {"x": 3 * X}), (2, {})):
            self.close(net.forward(**options)["loss"], by_formula(net, X * factor, Y)["loss"])
        with self.refuses("ran out"):
            net.forward()

    def test_the_code_that_feeds_reads_and_writes_the_net(self):
        def train(is_fed):
            solver, losses = self.solver(FED + BODY + LOSS), []
            held = solver.net.params["out"][0].data

            def batches():
                while True:
                    losses.append(float(solver.net.blobs["loss"].data))
                    held.clip(-0.1, 0.1, out=held)
                    yield X, Y

            if is_fed:
                solver.net.feed(batches())
                solver.step(4)
            else:
                for _, batch in zip(range(4), batches()):
                    solver.net.blobs["x"].data, solver.net.blobs["y"].data = batch
                    solver.step(1)
            return [*losses, *weights_of(solver.net)]

        self.close(train(is_fed=True), train(is_fed=False))

    def test_batches_that_refer_to_their_solver_do_not_keep_it(self):
        solver = self.solver(FED + BODY + LOSS)
        solver.net.feed((X, Y) for _ in [solver])
        kept = weakref.ref(solver)
        del solver
        gc.collect()
        self.assertIsNone(kept())

    def test_ctrl_c_while_views_are_refreshed_undoes_no_step(self):
        plain, watched = (self.solver(NOISE + BODY + LOSS) for _ in range(2))
        plain.step(2)
        held = watched.net.params["out"][0].data
        interrupted = mock.patch("lockstep._mirror.Mirror.pull", side_effect=KeyboardInterrupt)
        with interrupted, self.assertRaises(KeyboardInterrupt):
            watched.step(1)
        watched.step(1)
        np.testing.assert_array_equal(held, plain.net.params["out"][0].data)

    def test_a_test_net_gives_the_diffs_of_its_blobs(self):
        net = self.solver(FED + BODY + LOSS, "test_interval: 9 test_iter: 1").test_nets[0]
        net.forward(x=X, y=Y)
        self.close(net.backward(["hidden"])["hidden"], by_formula(net, X, Y)["d_hidden"])

    def test_solvers_step_in_different_threads(self):
        paths = [self.solver_file(NOISE + BODY + LOSS, name=name) for name in "abcde"]
        alone, *solvers = map(lockstep.get_solver, paths)
        alone.step(300)
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(len(solvers)) as threads:
            list(threads.map(lambda solver: [solver.step(1) for _ in range(300)], solvers))
        for solver in solvers:
            np.testing.assert_array_equal(weights_of(solver.net), weights_of(alone.net))

    def test_a_restored_solver_repeats_the_run(self):
        solver = self.solver(NOISE + NORMED + LOSS)
        solver.step(3)
        state = solver.snapshot()
        solver.solve()
        wanted = weights_of(solver.net)
        other = self.solver(NOISE + NORMED + LOSS)  # Under the same prefix.
        other.solve(state)
        solver.restore(state)
        self.assertEqual(solver.iter, 3)
        solver.step(7)
        for restored in (solver, other):
            np.testing.assert_array_equal(weights_of(restored.net), wanted)

    def test_the_last_line_of_loss_leaves_no_trace_in_a_later_snapshot(self):
        solver = self.solver(NOISE + NORMED + LOSS, "display: 5")
        solver.solve()
        files = sorted(self.folder.glob("solver_iter_10.*"))
        before = [file.read_bytes() for file in files]
        solver.snapshot()
        self.assertEqual([file.read_bytes() for file in files], before)
        self.assertEqual(len(files), 2)

    def test_a_residual_net_gives_one_gradient_by_step_and_by_backward(self):
        def block(name, bottom):
            settings = f"convolution_param {{ num_output: 4 kernel_size: 3 pad: 1 {FILLERS} }}"
            text = layer(name, "Convolution", bottom, rest=settings)
            text += layer(name + "/bn", "BatchNorm", name, name)
            text += layer(name + "/scale", "Scale", name, name, "scale_param { bias_term: true }")
            return text + layer(name + "/relu", "ReLU", name, name)

        text = inputs(x=(5, 3, 6, 6), y=(5, 2)) + block("a", "x") + block("b", "a")
        text += layer("sum", "Eltwise", "a b") + layer("drop", "Dropout", "sum", "sum")
        text += dense("out", "sum", 2) + LOSS
        stepped, by_hand = self.solver(text), self.solver(text).net
        stepped.net.feed([(noise(5, 3, 6, 6), Y)])
        stepped.step(1)
        by_hand.forward(x=noise(5, 3, 6, 6), y=Y)
        by_hand.backward()
        for name in ("a", "b", "sum"):
            self.close(stepped.net.blobs[name].data, by_hand.blobs[name].data)
            self.close(stepped.net.blobs[name].diff, by_hand.blobs[name].diff)
        for name in ("a", "b/scale", "out"):
            np.testing.assert_allclose(
                stepped.net.params[name][0].diff, by_hand.params[name][0].diff, atol=1e-4
            )

    def test_a_class_or_a_setting_replaces_the_files(self):
        path = self.solver_file(NOISE + BODY + LOSS)
        param = lockstep.AdamSolver(path, set="max_iter: 4").param
        self.assertEqual((param.type, param.max_iter), ("Adam", 4))

    def test_a_change_to_param_is_refused_and_not_lost(self):
        solver = self.solver(NOISE + BODY + LOSS)
        solver.param.base_lr = 0.5
        with self.refuses("solver.param was changed"):
            solver.step(1)
        self.close(solver.param.base_lr, 0.1)
        solver.step(1)
        self.assertEqual(solver.iter, 1)

    def test_what_is_written_to_constant_dummy_data_enters_later_steps(self):
        solver = self.solver(CONSTANT + BODY + LOSS)
        solver.step(1)
        solver.net.blobs["x"].data, solver.net.blobs["y"].data = X, Y
        for _ in range(2):
            wanted = by_formula(solver.net, X, Y)
            solver.step(1)
            self.close(solver.loss, wanted["loss"])
            self.close(solver.net.blobs["hidden"].data, wanted["hidden"])

    def test_a_long_step_lets_threads_run_and_ends_on_ctrl_c(self):
        solver = self.solver(NOISE + BODY + LOSS)

        def interrupt():
            while solver.iter == 0:
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)

        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        with self.assertRaises(KeyboardInterrupt):
            solver.step(10**7)
        reached = solver.iter
        self.assertLess(reached, 10**7)
        solver.step(2)
        self.assertEqual(solver.iter, reached + 2)
