"""With force_backward, a Python layer's backward runs whether or not it reaches a loss."""

import sys
import unittest

import lockstep
import numpy as np
from support import BODY, FED, LOSS, NOISE, Case, inputs, layer, noise, python, weights_of

FORCED = "force_backward: true "
X, Y = noise(5, 3), noise(5, 2)


class ForceBackwardTest(Case):
    def test_a_layer_without_a_loss_gives_its_diffs(self):
        for tops in ("p", "", "p q"):
            with self.subTest(tops):
                net = self.net(FORCED + FED + python("p", "Penalty", "x", tops, text="blob"))
                net.forward(x=X)
                self.close(net.backward()["x"], X / 5)
                self.close(net.params["p"][0].diff, [3])

    def test_its_diffs_pass_through_earlier_layers_and_keep_to_the_range(self):
        twice = layer("twice", "Power", "x", rest="power_param { scale: 2 }")
        net = self.net(FORCED + FED + twice + python("p", "Penalty", "twice", text="blob"))
        net.forward(x=X)
        self.close(net.backward()["x"], 4 * X / 5)
        net.clear_param_diffs()
        net.backward(start="twice")
        self.close(net.params["p"][0].diff, [0])

    def test_without_it_such_a_layer_is_skipped(self):
        net = self.net(FED + python("p", "Penalty", "x", text="blob"))
        net.forward(x=X)
        net.backward()
        self.close(net.params["p"][0].diff, [0])

    @unittest.skipIf(sys.version_info < (3, 11), "SKIPPED: exceptions have no notes")
    def test_a_backward_that_raises_is_told_why_it_ran(self):
        net = self.net(FORCED + inputs(x=(5, 3)) + python("p", "Faulty", "x", text="backward"))
        for diffs in ({}, {"p": X}):
            with self.assertRaises(ZeroDivisionError) as raised:
                net.backward(**diffs)
            (note,) = raised.exception.__notes__
            self.assertIn('layer "p"', note)
            self.assertEqual("remove force_backward" in note, not diffs)

    def test_backward_needs_no_forward_before_it(self):
        net = self.net(FORCED + inputs(x=(5, 3)) + python("p", "Faulty", "x"))
        self.close(net.backward(p=X)["x"], X)

    def test_a_solver_trains_on_those_diffs_as_on_a_loss(self):
        squares = layer("zero", "Power", "out", rest="power_param { scale: 0 }")
        squares += layer("loss", "EuclideanLoss", "out zero")
        for fields, tolerance in {"": 1e-6, "iter_size: 2": 1e-6, "precision: FP16": 2**-9}.items():
            weights = []
            for ending in (python("p", "Penalty", "out"), squares):
                solver = self.solver(FORCED + NOISE + BODY + ending, fields)
                solver.step(3)
                weights.append(weights_of(solver.net))
            np.testing.assert_allclose(*weights, atol=tolerance, err_msg=fields)

    def test_a_diff_that_no_weight_needs_is_there_after_each_step(self):
        solver = self.solver(FORCED + FED + python("p", "Penalty", "y", "") + BODY + LOSS)
        solver.net.feed([(X, Y), (X, 2 * Y)])
        for y in (Y, 2 * Y):
            solver.step(1)
            self.close(solver.net.blobs["y"].diff, (2 * y - solver.net.blobs["out"].data) / 5)

    def test_only_a_layer_that_gets_a_diff_needs_a_backward(self):
        net = self.net(FORCED + FED + python("o", "Observer", "x"), lockstep.TRAIN)
        net.forward(x=X)
        self.assertFalse(net.backward()["x"].any())
        with self.refuses("Observer has no backward"):
            net.backward(o=[1])
