"""Snapshots and exports as safetensors, read by that format's own library."""

import sys

import numpy as np
from safetensors.numpy import load_file
from support import (
    BODY,
    CONSTANT,
    FED,
    FILLERS,
    LOSS,
    NORMED,
    Case,
    by_formula,
    dense,
    inputs,
    layer,
    python,
    run,
    training_log,
    weights_of,
)

WITHOUT_ONNX = """import runpy, sys
sys.modules["onnx"] = None
runpy.run_module("lockstep", run_name="__main__")"""


class Snapshots(Case):
    def streaming(self, fields=""):
        return f'snapshot_format: SAFETENSORS snapshot_prefix: "{self.folder}/run" {fields}'

    def test_the_state_has_adams_moments_by_name(self):
        solver = self.solver(CONSTANT + BODY + LOSS, self.streaming("type: 'Adam' ema_decay: 0.5"))
        gradient = by_formula(solver.net, np.ones((5, 3)), np.ones((5, 2)))["d_w2"]
        solver.step(1)
        path = solver.snapshot()
        self.assertEqual(path, f"{self.folder}/run_iter_1.solverstate.safetensors")
        state = load_file(path)
        self.close(state["history/0/out.weight"], 0.1 * gradient)
        self.close(state["history/1/out.weight"], (1 - np.float32(0.999)) * gradient**2)
        averaged = load_file(self.folder / "run_iter_1_ema.safetensors")
        np.testing.assert_array_equal(state["average/out.weight"], averaged["out.weight"])
        solver.net.save(self.folder / "saved.safetensors")
        self.assertEqual(
            (self.folder / "run_iter_1.safetensors").read_bytes(),
            (self.folder / "saved.safetensors").read_bytes(),
        )

        solver.step(2)
        later = weights_of(solver.net)
        solver.restore(path)
        solver.step(2)
        np.testing.assert_array_equal(weights_of(solver.net), later)

    def test_snapshot_diff_adds_the_last_step(self):
        solver = self.solver(CONSTANT + BODY + LOSS, self.streaming("snapshot_diff: true"))
        before = solver.net.params["out"][0].data.copy()
        solver.step(1)
        solver.snapshot()
        weights = load_file(self.folder / "run_iter_1.safetensors")
        self.close(weights["diff/out.weight"], before - weights["out.weight"])

    def test_a_python_layers_frozen_blob_keeps_its_average_since_it_may_change(self):
        gain = python("gain", "Gain", "out", rest="param { lr_mult: 0 }", text="1")
        text = CONSTANT + BODY + gain + layer("loss", "EuclideanLoss", "gain y")
        solver = self.solver(text, self.streaming("ema_decay: 0.5"))
        solver.step(1)
        solver.net.params["gain"][0].data[...] = 2
        solver.step(1)
        average = load_file(solver.snapshot())["average/gain.weight"]
        self.assertTrue(np.all((average > 1) & (average < 2)), average)

    def test_the_log_names_what_was_frozen_before(self):
        frozen = BODY.replace('name: "hidden"', 'name: "hidden" param { lr_mult: 0 }')
        training_log(self.solver_file(CONSTANT + frozen + LOSS, self.streaming()))
        log = training_log(self.solver_file(CONSTANT + BODY + LOSS, self.streaming()), "--resume")
        self.assertRegex(log, "zero history.*: hidden.weight\n")


class Export(Case):
    def export(self, text, weights, *flags, check=True):
        model = self.write("model.prototxt", text)
        files = [
            "--model",
            model,
            "--weights",
            weights,
            "--output",
            self.folder / "out.safetensors",
        ]
        return run(sys.executable, "-c", WITHOUT_ONNX, "export", *files, *flags, check=check)

    def test_any_file_gives_what_net_save_does_without_the_data(self):
        tied = f'param {{ name: "tied" }} inner_product_param {{ num_output: 2 {FILLERS} }}'
        body = NORMED + layer("norm", "BN", "out") + layer("norm", "ReLU", "norm", "norm")
        body += layer("a", "InnerProduct", "norm", rest=tied)
        body += layer("b", "InnerProduct", "a", rest=tied)
        body += layer("steps", "Reshape", "b", rest="reshape_param { shape { dim: [5, 1, 2] } }")
        lstm = f"recurrent_param {{ num_output: 2 {FILLERS} }}"
        body += layer("lstm", "LSTM", "steps on", rest=lstm)
        net = self.net(inputs(x=(5, 3), on=(5, 1)) + body)
        net.save(self.folder / "wanted.safetensors")
        wanted = (self.folder / "wanted.safetensors").read_bytes()
        absent = layer("data", "Data", tops="x on", rest='data_param { source: "absent" }')
        for name in ("w.caffemodel", "w.h5", "w.safetensors"):
            net.save(self.folder / name)
            self.export(absent + body, self.folder / name)
            self.assertEqual((self.folder / "out.safetensors").read_bytes(), wanted, name)

    def test_layers_of_one_name_find_their_own_weights_again(self):
        text = FED + NORMED.replace('name: "bn"', 'name: "hidden"').replace(
            'name: "out"', 'name: "hidden"'
        )
        net = self.net(text)
        net.save(self.folder / "w.caffemodel")
        self.export(text, self.folder / "w.caffemodel")
        other = self.net(text.replace("xavier", "msra"), weights=self.folder / "out.safetensors")
        for own, theirs in zip(net.layers, other.layers, strict=True):
            for a, b in zip(own.blobs, theirs.blobs, strict=True):
                np.testing.assert_array_equal(a.data, b.data)

    def test_what_does_not_fit_is_named(self):
        weights = self.folder / "w.caffemodel"
        self.net(FED + BODY).save(weights)
        self.assertRegex(self.export(FED + dense("hidden", "x", 4), weights).stderr, "uses: out\n")
        for text, flags, words in (
            (FED + dense("other", "x", 4), [], "weights for no layer"),
            (FED + BODY, ["--blobs", "out"], "only for ONNX"),
        ):
            done = self.export(text, weights, *flags, check=False)
            self.assertEqual(done.returncode, 1)
            self.assertIn(words, done.stderr)
