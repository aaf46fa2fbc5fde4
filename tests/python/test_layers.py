"""Python layers on one rank, against built-in ones."""

import importlib
import sys
import traceback

import lockstep
import numpy as np
from support import (
    BODY,
    FED,
    LOSS,
    NOISE,
    NORMED,
    PYTHON_LOSS,
    Case,
    layer,
    noise,
    python,
    weights_of,
)

X, Y = noise(5, 3), noise(5, 2)
GAIN = python("gain", "Gain", "out", "out", text="2")
SCALE = layer("gain", "Scale", "out", "out", "scale_param { filler { value: 2 } }")


class LayersTest(Case):
    def trained(self, net, fields="", batches=None):
        solver = self.solver(net, fields)
        solver.net.feed(batches)
        solver.step(5)
        return weights_of(solver.net)

    def test_a_loss_trains_as_the_built_in_one(self):
        for fields in ("", "iter_size: 2", "recompute: true"):
            with self.subTest(fields):
                own, wanted = (
                    self.trained(NOISE + NORMED + x, fields) for x in (PYTHON_LOSS, LOSS)
                )
                self.close(own, wanted)

    def test_a_source_gives_each_batch_once_in_training_and_tests(self):
        settings = "memory_data_param { batch_size: 4 channels: 3 height: 1 width: 1 }"
        text = layer("data", "MemoryData", "", "x label", settings) + BODY
        text += layer("column", "Reshape", "label", rest="reshape_param { shape { dim: [-1, 1] } }")
        text += layer("y", "Concat", "column column")
        results = []
        for loss in (PYTHON_LOSS, LOSS):
            solver = self.solver(text + loss, "test_interval: 2 test_iter: 2")
            for net in (solver.net, *solver.test_nets):
                net.set_input_arrays(noise(7, 3, 1, 1), noise(7))
            solver.step(5)
            losses = [net.blobs["loss"].data.item() for net in (solver.net, *solver.test_nets)]
            results.append([*weights_of(solver.net), *losses, *solver.net.blobs["out"].data.flat])
        self.close(*results)

    def test_a_loss_that_ignores_its_diff_survives_loss_scaling(self):
        own, wanted = (
            self.trained(NOISE + BODY + x, "precision: FP16") for x in (PYTHON_LOSS, LOSS)
        )
        np.testing.assert_allclose(own, wanted, atol=2**-9)  # Two units of FP16 at 1.

    def test_parameters_learn_in_place_and_are_saved(self):
        own = self.solver(NOISE + BODY + GAIN + PYTHON_LOSS)
        own.step(5)
        self.close(weights_of(own.net), self.trained(NOISE + BODY + SCALE + LOSS))
        self.assertTrue(own.net.blobs["hidden"].diff.any())
        self.assertEqual(own.net.layer_dict["gain"].calls, ["forward", "backward"] * 5)
        own.net.save(self.folder / "w.caffemodel")
        nets = [
            self.net(FED + BODY + x, weights=self.folder / "w.caffemodel") for x in (SCALE, GAIN)
        ]
        wanted = nets[0].forward(x=X)["out"]
        self.close(nets[1].forward(x=X)["out"], wanted)
        model = lockstep.Model(self.folder / "net.prototxt", self.folder / "w.caffemodel")
        given = {"x": X, "y": Y}
        self.close(lockstep.Session(model).run(given)["out"], wanted)

    def test_a_net_runs_them_backward(self):
        nets = []
        for middle in (GAIN, SCALE):
            lockstep.set_random_seed(1)
            nets.append(self.net(FED + BODY + middle + LOSS))
            nets[-1].forward(x=X, y=Y)
            nets[-1].backward()
        for name in ("gain", "hidden"):
            self.close(nets[0].params[name][0].diff, nets[1].params[name][0].diff)
        self.assertEqual(nets[0].layer_dict["gain"].calls, ["forward", "backward"])

    def test_a_loop_over_all_layers_blobs_learns_saves_and_loads_theirs(self):
        results = []
        for middle in (GAIN, SCALE):
            lockstep.set_random_seed(1)
            net = self.net(FED + BODY + middle + LOSS)
            for _ in range(2):
                net.forward(x=X, y=Y)
                net.backward()
                for blob in (blob for own in net.layers for blob in own.blobs):
                    blob.data[...] -= 0.1 * blob.diff
                    blob.diff[...] = 0
            net.save(self.folder / "w")
            loaded = self.net(FED + BODY + middle, weights=self.folder / "w")
            results.append(loaded.layers[-1].blobs[0].data)
        self.close(*results)
        self.assertFalse(np.allclose(results[0], 2))

    def test_tops_may_take_their_shapes_in_forward(self):
        batches = [(noise(9, 3, seed=i), noise(9, 2, seed=i)) for i in range(5)]
        chosen = [(x[y[:, 0] > 0], y[y[:, 0] > 0]) for x, y in batches]
        self.assertGreater(len({len(x) for x, _ in chosen}), 1)
        tail = python("choose", "Positive", "out y", "a b") + layer("loss", "EuclideanLoss", "a b")
        own = self.trained(FED + BODY + tail, batches=batches)
        self.close(own, self.trained(FED + BODY + LOSS, batches=chosen))

    def test_a_data_layer_prefetches(self):
        own = self.trained(python("data", "Batches", tops="x y") + BODY + LOSS)
        batches = map(sys.modules["sample_layers"].Batches.batch, range(5))
        self.close(own, self.trained(FED + BODY + LOSS, batches=batches))

    def test_the_phase_suits_both_dialects(self):
        phase = self.net(FED + BODY + GAIN).layers[-1].phase
        self.assertTrue(phase == lockstep.TEST and phase == "test" and phase != "train")

    def test_faster_rcnns_spellings_work(self):
        gain = self.net(FED + BODY + GAIN).layers[-1]
        self.assertEqual((str(gain.phase), gain.param_str_), ("TEST", "2"))

    def test_caffes_submodules_are_ours_and_no_copies(self):
        self.net(FED + BODY + GAIN)
        self.assertIs(importlib.import_module("caffe.net_spec").NetSpec, lockstep.NetSpec)

    def test_exceptions_arrive_with_their_traceback(self):
        for method in ("setup", "forward", "backward"):
            faulty = python("faulty", "Faulty", "out", "out", text=method)
            try:
                self.solver(NOISE + BODY + faulty + LOSS).step(1)
            except ZeroDivisionError as error:
                frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
                self.assertEqual(frames[-2:], [method, "fail_in"])
            else:
                self.fail(method)

    def test_a_missing_module_or_class_is_named_with_its_layer(self):
        with self.refuses(r'net.prototxt:2: layer "p".* no class "Absent"'):
            self.net(FED + python("p", "Absent", "x"))
        with self.refuses('no module "absent". Add its folder to PYTHONPATH'):
            self.net(FED + python("p", "Gain", "x").replace("sample_layers", "absent"))
