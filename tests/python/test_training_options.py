"""Groups of parameters, rare classes, stochastic depth, several labels, and what the log says."""

import contextlib
import json
import re

import numpy as np
from data_files import image_list, needs_writers
from support import FED, LOSS, NORMED, Case, dense, inputs, layer, noise, training_log

SCALED = NORMED.replace('type: "BatchNorm"', 'type: "BN" bn_param { slope_filler { value: 1 } }')
NET = FED + SCALED + LOSS


class ParamGroupTest(Case):
    def changes(self, fields, net=NET):
        """What one step does to each learned blob."""
        solver = self.solver(net, fields)
        blobs = {
            f"{k}.{i}": x for k, own in solver.net.params.items() for i, x in enumerate(own[:2])
        }
        before = {name: blob.data.copy() for name, blob in blobs.items()}
        solver.net.feed([(noise(5, 3), noise(5, 2))])
        solver.step(1)
        return {name: blob.data - before[name] for name, blob in blobs.items()}, before

    def test_a_pattern_names_layers_or_tensors_and_a_later_group_wins(self):
        groups = """param_group { pattern: "*" lr_mult: 0 }
            param_group { pattern: "out" lr_mult: 3 }
            param_group { pattern: ["hid*.weight", "hidden.0"] lr_mult: 0.5 }"""
        (plain, _), (grouped, _) = self.changes(""), self.changes(groups)
        for name, change in plain.items():
            self.close(
                grouped[name], {"out.0": 3, "out.1": 3, "hidden.0": 0.5}.get(name, 0) * change
            )

    def test_biases_and_norms_can_be_spared_the_decay(self):
        plain, before = self.changes("")
        decayed, _ = self.changes(
            "weight_decay: 2 param_group { biases_and_norms: true decay_mult: 0 }"
        )
        for name, change in plain.items():
            self.close(decayed[name], change - 0.2 * before[name] * (name in ("hidden.0", "out.0")))

    def test_what_the_net_freezes_stays_frozen(self):
        net = NET.replace('name: "out"', 'name: "out" param { lr_mult: 0 }')
        changes, _ = self.changes('param_group { pattern: "out" lr_mult: 2 }', net)
        self.assertEqual((changes["out.0"].any(), changes["out.1"].any()), (False, True))

    def test_a_group_without_members_or_multipliers_is_refused(self):
        with self.refuses(r"solver.prototxt:\d+: this param_group has no learned parameter"):
            self.solver(NET, 'param_group { pattern: ["out", "ou"] lr_mult: 0 }')
        with self.refuses("needs an lr_mult or a decay_mult"):
            self.solver(NET, 'param_group { pattern: "out" }')


class LayerTest(Case):
    def test_a_weighting_that_a_layer_would_ignore_is_refused(self):
        for kind, setting in [
            ("SigmoidCrossEntropyLoss", "loss_param { class_weight: [1, 2] }"),
            ("EuclideanLoss", "loss_param { pos_weight: 2 }"),
            ("EuclideanLoss", "loss_param { label_smoothing: 0.1 }"),
            ("EuclideanLoss", "balance_classes: true"),
        ]:
            with self.subTest(setting), self.refuses("only .* takes"):
                self.solver(FED + NORMED + LOSS.replace('"EuclideanLoss"', f'"{kind}" {setting}'))

    def test_class_weights_count_over_all_passes(self):
        loss = layer(
            "loss", "SoftmaxWithLoss", "out y", rest="loss_param { class_weight: [0.1, 5] }"
        )
        x, y = noise(6, 3), np.float32([0, 0, 0, 1, 1, 0])
        results = []
        for passes in (1, 2):
            net = inputs(x=(6, 3), y=(6,)) + dense("out", "x", 2) + loss
            solver = self.solver(net, f"iter_size: {passes}")
            solver.net.feed(list(zip(np.split(x, passes), np.split(y, passes))))
            solver.step(1)
            results.append(np.append(solver.net.params["out"][0].data, solver.loss))
        self.close(*results)

    def test_class_weights_hold_for_a_large_vocabulary(self):
        weights = f"loss_param {{ class_weight: {[1 + i % 3 for i in range(2048)]} }}"
        net = inputs(x=(4, 3), y=(4,)) + dense("out", "x", 2048)
        results = []
        for fuses in ("true", "false"):
            solver = self.solver(
                net + layer("loss", "SoftmaxWithLoss", "out y", rest=weights), f"fuse: {fuses}"
            )
            solver.net.feed([(noise(4, 3), np.float32([0, 1, 2, 2047]))])
            solver.step(1)
            results.append(np.append(solver.net.params["out"][0].data, solver.loss))
        self.close(*results)

    def test_stochastic_depth_drops_whole_samples(self):
        settings = "dropout_param { dropout_ratio: 0.25 per_sample: true }"
        text = inputs(x=(2000, 2, 3)) + layer("y", "Dropout", "x", rest=settings)
        factors = self.net(text, 0).forward(x=np.ones((2000, 2, 3)))["y"].reshape(2000, 6)
        self.close(factors, np.broadcast_to(factors[:, :1], factors.shape))
        self.close(np.unique(factors), [0, 4 / 3])
        self.assertAlmostEqual(np.mean(factors == 0), 0.25, delta=0.04)

    def test_f1_is_that_of_the_whole_test(self):
        scores, targets = noise(7, 3), np.float32(noise(7, 3, seed=1) > 0)
        scores[:, 2], targets[:, 2], targets[0, 0] = -1, 0, 9
        net = inputs(x=(4, 3), y=(4, 3)) + layer("scores", "Bias", "x")
        net += layer("f1", "F1Score", "scores y", "f1 each", "accuracy_param { ignore_label: 9 }")
        solver = self.solver(
            net, "test_interval: 1 test_iter: 2 snapshot_after_train: false", set="max_iter: 0"
        )
        solver.test_nets[0].feed([(scores[:5], targets[:5]), (scores[5:], targets[5:])])
        solver.solve()
        guess, truth = ((scores > 0) & (targets != 9))[:, :2], targets[:, :2] == 1
        each = 2 * (guess & truth).sum(0) / (guess.sum(0) + truth.sum(0))
        self.close(solver.test_nets[0].blobs["each"].data, [*each, np.nan])
        self.close(solver.test_nets[0].blobs["f1"].data, each.mean())


@needs_writers
class ImageTest(Case):
    def setUp(self):
        super().setUp()
        self.enterContext(contextlib.chdir(self.folder))
        image_list("set", [np.full((1, 1), i) for i in range(20)], [0] * 17 + [1, 1, 2])

    def source(self, batch, rest="", names=""):
        settings = f'image_data_param {{ source: "set.txt" batch_size: {batch} {names} }} {rest}'
        return layer("data", "ImageData", "", "x label", settings)

    def test_balanced_sampling_draws_classes_and_then_their_samples_evenly(self):
        drawn = self.net(self.source(3000, "balance_classes: true"), 0).forward()["x"][:, 0, 0, 0]
        shares = np.bincount(drawn.astype(int)) / 3000
        np.testing.assert_allclose(shares, [1 / 51] * 17 + [1 / 6, 1 / 6, 1 / 3], atol=0.025)
        self.assertGreater(shares.min(), 0.01)
        tested = self.net(self.source(20, "balance_classes: true")).forward()["x"][:, 0, 0, 0]
        self.assertEqual(tested.tolist(), list(range(20)))

    def test_the_log_and_the_curves_of_a_run(self):
        net = self.source(4, "balance_classes: true", 'class_names: ["yak", "cat", "eel"]')
        net += dense("out", "x", 3) + layer("loss", "SoftmaxWithLoss", "out label")
        net += layer("top", "Accuracy", "out label", "accuracy recall", "include { phase: TEST }")
        fields = "global_batch_size: 4 test_interval: 4 snapshot: 4 test_after_train: true "
        fields += "record_each_iteration: true param_group { pattern: '*.bias' lr_mult: 0 }"
        curves = []
        for ranks in (1, 2):
            log = training_log(
                self.solver_file(net, fields),
                "--set=base_lr: 0.001",
                f"--log_dir={ranks}",
                ranks=ranks,
            )
            lines = list(
                map(json.loads, (self.folder / f"{ranks}/metrics.jsonl").read_text().splitlines())
            )
            curves.append({x["iteration"]: x["train/loss"] for x in lines if "train/loss" in x})
        self.assertEqual(list(curves[0]), list(range(10)))
        self.close(*(list(curve.values()) for curve in curves))
        self.assertIn("Trained parameters: 9 of 12", log)
        self.assertEqual(re.findall(r"recall = \S+ \((\w+)\)", log)[:3], ["yak", "cat", "eel"])
        tests = {x["iteration"]: x["test/accuracy"] for x in lines if "test/accuracy" in x}
        self.assertEqual(list(tests), [0, 4, 8, 10])
        self.assertEqual(
            re.findall(
                r"Iteration (\d+), Testing",
                training_log(self.solver_file(net, "test_after_train: true")),
            ),
            ["10"],
        )
        best = max((10, 8, 4), key=tests.get)
        self.assertRegex(log, f"tested best is .*_iter_{best}.caffemodel")
