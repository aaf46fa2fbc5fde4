"""Layers that get no weights, weights of all zeros, --set_layer's param blocks, and net.save."""

import json

import lockstep
import numpy as np
from support import (
    BODY,
    FED,
    FILLERS,
    LOSS,
    NOISE,
    NORMED,
    PROGRAMS,
    PYTHON_LOSS,
    Case,
    dense,
    inputs,
    layer,
    noise,
    run,
    weights_of,
)

ONLY_IN_TEST = "include { phase: TEST }"
TESTING = "test_iter: 1 test_interval: 5"
FROZEN = "param { lr_mult: 0 }"


def bare(name, bottom, count, rest=""):
    """An inner product that names no filler."""
    settings = f"inner_product_param {{ num_output: {count} }} {rest}"
    return layer(name, "InnerProduct", bottom, name, settings)


def act(kind, blob):
    return layer(f"{blob}_{kind}", kind, blob, blob)


def upsampling(filler=""):
    """Doubles the sides of `map`."""
    settings = f"convolution_param {{ num_output: 1 kernel_size: 4 stride: 2 pad: 1 {filler} }}"
    return layer("up", "Deconvolution", "map", "up", f"{FROZEN} {settings}")


def as_map(bottom):
    return layer("map", "Reshape", bottom, rest="reshape_param { shape { dim: [0, 1, 2, 2] } }")


BILINEAR = 'weight_filler { type: "bilinear" }'
SEGMENTER = NOISE + dense("hidden", "x", 4) + as_map("hidden")
SEGMENTER_HEAD = dense("out", "up", 2) + LOSS


def read_safetensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    del header["__metadata__"]
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], "<f4").reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }


class MissingWeights(Case):
    def saved(self, text):
        self.net(text).save(self.folder / "saved.caffemodel")
        return self.folder / "saved.caffemodel"

    def score(self, text, weights):
        model = self.write("scored.prototxt", text)
        flags = ["--model", model, "--weights", weights, "--iterations", 1]
        return run(PROGRAMS / "trainer", "test", *flags, check=False)

    def test_the_programs_refuse_a_renamed_layer(self):
        weights = self.saved(NOISE + NORMED + LOSS)
        self.assertEqual(self.score(NOISE + NORMED + LOSS, weights).returncode, 0)
        for name in ("bn", "out"):
            renamed = NOISE + NORMED.replace(f'name: "{name}"', 'name: "other"') + LOSS
            done = self.score(renamed, weights)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, 'error: .*layer "other".*got no weights')
        database = self.folder / "features"
        words = [weights, self.folder / "scored.prototxt", "out", database, 1, "lmdb"]
        self.assertIn('"other"', run(PROGRAMS / "extract_features", *words, check=False).stderr)
        self.assertFalse(database.exists())

    def test_a_fixed_filler_stands_in_for_weights(self):
        weights = self.saved(SEGMENTER)
        self.assertEqual(self.score(SEGMENTER + upsampling(BILINEAR), weights).returncode, 0)
        self.assertEqual(self.score(SEGMENTER + upsampling(), weights).returncode, 1)

        deploy = SEGMENTER.replace(NOISE, inputs(x=(5, 3))) + upsampling(BILINEAR)
        net = self.net(deploy, weights=weights)
        session = lockstep.Session(lockstep.Model(self.folder / "net.prototxt", weights))
        self.close(session.run({"x": noise(5, 3)})["up"], net.forward(x=noise(5, 3))["up"])

    def test_a_default_value_is_no_filler(self):
        scale = layer("scale", "Scale", "out", rest=ONLY_IN_TEST)
        with self.refuses('"scale".*got no weights'):
            self.solver(NOISE + BODY + LOSS + scale, TESTING).step(1)
        named = scale.replace("include", "scale_param { filler { value: 1 } } include")
        self.solver(NOISE + BODY + LOSS + named, TESTING).step(1)

    def test_a_test_net_is_refused_before_the_training_that_leads_to_it(self):
        text = NOISE + BODY + LOSS + bare("probe", "out", 1, ONLY_IN_TEST)
        solver = self.solver(text, TESTING + " test_initialization: false")
        with self.refuses('"probe".*got no weights'):
            solver.solve()
        self.assertEqual(solver.iter, 0)
        self.assertFalse(solver.test_nets[0].params["probe"][0].data.any())  # A look fills nothing.
        with self.refuses('"probe".*got no weights'):
            solver.test_nets[0].forward()
        solver.test_nets[0].params["probe"][0].data[...] = 1
        solver.solve()

    def test_every_test_net_takes_its_own_layers_from_the_weights(self):
        probe = dense("probe", "out", 1).replace("inner_p", ONLY_IN_TEST + " inner_p")
        weights = self.saved(NOISE + BODY + probe)
        solver = self.solver(
            NOISE + BODY + LOSS + probe, TESTING + " test_iter: 1", weights=weights
        )
        solver.step(1)
        wanted = self.net(NOISE + BODY + probe, weights=weights).params["probe"][0].data
        for test in solver.test_nets:
            self.close(test.params["probe"][0].data, wanted)


class FrozenZeros(Case):
    def test_they_are_refused_until_a_script_fills_them(self):
        solver = self.solver(SEGMENTER + upsampling() + SEGMENTER_HEAD, "ema_decay: 0.9")
        solver.net.forward()
        with self.refuses('"up".*frozen and all zero'):
            solver.step(1)
        solver.net.params["up"][0].data[...] = 0.25
        solver.step(1)
        averaged = solver.snapshot().replace(".solverstate", "_ema.caffemodel")
        net = self.net(SEGMENTER + upsampling(), weights=averaged)
        self.close(net.params["up"][0].data, np.full((1, 1, 4, 4), 0.25))

    def test_other_kinds_of_layer_are_refused(self):
        tokens = layer("t", "Reshape", "x", rest="reshape_param { shape { dim: [0, 1, 3] } }")
        table = "position_embed_param { num_positions: 1 } " + FROZEN
        for cold in (
            layer("cold", "BN", "x", rest="bn_param { frozen: true }"),
            tokens + layer("cold", "PositionEmbed", "t", rest=table),
        ):
            with self.subTest(cold), self.refuses('"cold".*frozen and all zero'):
                self.solver(NOISE + cold + dense("out", "cold", 2) + LOSS).step(1)

    def test_biases_statistics_and_zeros_that_are_asked_for_pass(self):
        settings = 'inner_product_param { num_output: 4 weight_filler { type: "xavier" } }'
        body = layer("hidden", "InnerProduct", "x", rest=f"{FROZEN * 2} {settings}")
        body += layer("bn", "BatchNorm", "hidden", "hidden", FROZEN * 3)
        body += layer("shift", "Bias", "hidden", "hidden", FROZEN) + as_map("hidden")
        zeros = upsampling('weight_filler { type: "constant" }')
        solver = self.solver(NOISE + body + zeros + SEGMENTER_HEAD)
        solver.step(1)
        solver.net.save(self.folder / "zeros.caffemodel")
        unnamed = NOISE + body + upsampling() + SEGMENTER_HEAD
        self.solver(unnamed, weights=self.folder / "zeros.caffemodel").step(1)


class DeadLayers(Case):
    def filled(self, body, loss=LOSS):
        """The layers whose weights a step changes, although its rate is 0."""
        solver = self.solver(NOISE + body + loss, set="base_lr: 0")
        before = {name: blobs[0].data.copy() for name, blobs in solver.net.params.items()}
        solver.step(1)
        after = solver.net.params
        return {name for name in after if (after[name][0].data != before[name]).any()} - {"bn"}

    def test_a_relu_or_another_zero_layer_blocks_learning(self):
        a, out = bare("a", "x", 4), dense("out", "a", 2)
        norm = layer("bn", "BatchNorm", "a", "a") + layer("scale", "Scale", "a", "a")
        joined = layer("j", "Concat", "a x") + act("ReLU", "j") + dense("out", "j", 2)
        gated = bare("b", "x", 4) + layer(
            "g", "Eltwise", "a b", rest="eltwise_param { operation: PROD }"
        )
        for body, wanted in {
            a + act("ReLU", "a") + out: {"a"},
            a + act("ReLU", "a") + bare("out", "a", 2): {"a"},
            a + act("Sigmoid", "a") + bare("out", "a", 2): {"a"},
            a + norm + act("ReLU6", "a") + out: {"a"},
            a + joined: {"a"},
            a + gated + dense("out", "g", 2): {"a", "b"},
        }.items():
            with self.subTest(body):
                self.assertEqual(self.filled(body), wanted)
        self.assertEqual(self.filled(a + act("ReLU", "a") + out, PYTHON_LOSS), {"a"})

    def test_zeros_that_can_learn_or_are_asked_for_stay(self):
        branch = bare("a", "x", 3) + layer("sum", "Eltwise", "x a") + act("ReLU", "sum")
        named = bare("a", "x", 4).replace("4 }", '4 weight_filler { type: "constant" } }')
        for body in (
            bare("out", "x", 2),
            bare("a", "x", 4) + act("TanH", "a") + dense("out", "a", 2),
            branch + bare("out", "sum", 2),
            named + act("ReLU", "a") + dense("out", "a", 2),
            bare("a", "x", 4) + act("ReLU", "a") + dense("out", "x", 2),
        ):
            with self.subTest(body):
                self.assertEqual(self.filled(body), set())

    def test_a_recurrent_layer_blocks_itself(self):
        text = inputs(x=(2, 1, 3), go=(2, 1), y=(2, 1, 2))
        text += layer("out", "RNN", "x go", rest="recurrent_param { num_output: 2 }") + LOSS
        solver = self.solver(text, set="base_lr: 0")
        solver.step(1)
        filled = [bool(blob.data.any()) for blob in solver.net.params["out"]]
        self.assertEqual(filled, [True, False, True, True, False])

    def test_the_fill_is_that_of_a_named_xavier(self):
        body = bare("a", "x", 4) + act("ReLU", "a") + bare("out", "a", 2)
        named = body.replace("4 }", '4 weight_filler { type: "xavier" } }')
        solvers = [self.solver(NOISE + text + LOSS) for text in (body, named)]
        for solver in solvers:
            solver.step(3)
        np.testing.assert_array_equal(*(weights_of(solver.net) for solver in solvers))

    def test_resumed_runs_and_two_ranks_end_as_the_plain_run(self):
        text = NOISE + bare("a", "x", 4) + act("ReLU", "a") + bare("out", "a", 2) + LOSS
        path = self.solver_file(text, "global_batch_size: 5")
        plain = lockstep.get_solver(path)
        states = [plain.snapshot()]
        plain.step(4)
        states.append(plain.snapshot())
        plain.step(6)
        for state in states:
            resumed = lockstep.get_solver(path, snapshot=state)
            resumed.step(10 - resumed.iter)
            self.close(weights_of(resumed.net), weights_of(plain.net))
        prefix = f'snapshot_prefix: "{self.folder}/two"'
        run(PROGRAMS / "trainer", "--solver", path, "--set", prefix, ranks=2)
        two = self.net(text, weights=self.folder / "two_iter_10.caffemodel")
        self.close(weights_of(two), weights_of(plain.net))


class ParamBlocks(Case):
    def test_set_layer_keeps_what_a_block_does_not_name(self):
        tied = 'param { name: "w" } param { name: "b" lr_mult: 0 }'
        settings = f"{tied} inner_product_param {{ num_output: 3 {FILLERS} }}"
        body = layer("a", "InnerProduct", "x", rest=settings)
        body += layer("b", "InnerProduct", "a", rest=settings) + dense("out", "b", 2)
        changes = "a: param { lr_mult: 0 }; out: param { } param { lr_mult: 0 }"
        solver = self.solver(NOISE + body + LOSS, set_layer=changes)
        blobs = [*solver.net.params["b"], *solver.net.params["out"]]
        before = [blob.data.copy() for blob in blobs]
        solver.step(1)
        moved = [bool((blob.data != old).any()) for blob, old in zip(blobs, before, strict=True)]
        self.assertEqual(moved, [False, False, True, False])


class Saving(Case):
    def test_the_extension_chooses_the_format(self):
        text = FED + NORMED + layer("norm", "BN", "out")
        net = self.net(text)
        for i, blob in enumerate(blob for blobs in net.params.values() for blob in blobs):
            blob.data[...] = noise(*blob.shape, seed=i)
        for name in ("w.safetensors", "w.h5", "w.hdf5", "w.caffemodel", "w"):
            net.save(self.folder / name)
            is_hdf5 = (self.folder / name).read_bytes().startswith(b"\x89HDF")
            self.assertEqual(is_hdf5, name.endswith("5"))
            loaded = self.net(text, weights=self.folder / name)
            np.testing.assert_array_equal(weights_of(loaded), weights_of(net))
        tensors = read_safetensors(self.folder / "w.safetensors")
        self.close(tensors["hidden.weight"], net.params["hidden"][0].data)
        self.close(tensors["bn.1"], net.params["bn"][1].data)
        self.close(tensors["norm.running_var"], net.params["norm"][3].data)

    def test_safetensors_hold_a_shared_blob_once_and_kernels_in_caffes_order(self):
        shared = 'param { name: "tied" share_mode: PERMISSIVE }'
        conv = f"convolution_param {{ num_output: 2 kernel_size: 2 {FILLERS} }} {shared}"
        text = inputs(x=(1, 3, 3, 3)) + layer("conv", "Convolution", "x", rest=conv)
        text += bare("fc", "conv", 3, shared)
        net = self.net(text)
        net.save(self.folder / "w.safetensors")
        tensors = read_safetensors(self.folder / "w.safetensors")
        self.assertEqual(set(tensors), {"tied", "conv.bias", "fc.bias"})
        self.close(tensors["tied"], net.params["conv"][0].data)
        self.close(
            weights_of(self.net(text, weights=self.folder / "w.safetensors")), weights_of(net)
        )

    def test_no_file_is_written_that_could_not_be_read_back(self):
        net = self.net(FED + BODY)
        twins = self.net(FED + BODY.replace('name: "out"', 'name: "hidden"'))
        clashing = self.net(FED + BODY + bare("more", "out", 2, 'param { name: "hidden.weight" }'))
        for save, name, words in (
            (net.save, "w.onnx", "cannot be saved as .onnx"),
            (net.save_hdf5, "w.safetensors", "could not be read"),
            (clashing.save, "w.safetensors", '"hidden.weight" is taken'),
            (twins.save, "w.h5", "name of its own"),
        ):
            with self.refuses(words):
                save(self.folder / name)
            self.assertFalse((self.folder / name).exists())
