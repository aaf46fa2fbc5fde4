"""The passes of iter_size train as one large batch does, however many labels each one counts."""

import importlib
import re
import unittest

import numpy as np
from labelled_layers import FIRST, IGNORED, SECOND, X
from support import (
    BODY,
    FED,
    LOSS,
    PYTHON_LOSS,
    Case,
    dense,
    inputs,
    layer,
    noise,
    python,
    training_log,
    weights_of,
)

IGNORING = f"loss_param {{ ignore_label: {IGNORED} }}"
SCORES = dense("hidden", "x", 4) + layer("tanh", "TanH", "hidden", "hidden")
SCORES += dense("scores", "hidden", 3)
SOFTMAX = layer("loss", "SoftmaxWithLoss", "scores first", rest=IGNORING)
SIGMOID = dense("logit", "hidden", 1) + layer(
    "other",
    "SigmoidCrossEntropyLoss",
    "logit second",
    rest=f"loss_weight: 0.5 loss_param {{ ignore_label: {IGNORED} normalization: VALID }}",
)
XAVIER = 'weight_filler { type: "xavier" }'
UNEVEN = (slice(0, 2), slice(2, 9), slice(9, 12))
FED_ON_RANKS = """
import sys
import lockstep
import numpy as np
from labelled_layers import FIRST, X
from support import weights_of
solver = lockstep.get_solver(sys.argv[1])
parts = ((slice(0, 1), slice(1, 7)), (slice(7, 9), slice(9, 12)))[lockstep.rank()]
solver.net.feed([(X[part], FIRST[part]) for part in parts])
solver.step(4)
if lockstep.rank() == 0:
    np.save(sys.argv[2], weights_of(solver.net))
"""


def optional_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"SKIPPED: no {name}") from None


def labelled(name, kind, bottoms, tops, text=""):
    return python(name, kind, bottoms, tops, text=text).replace("sample_", "labelled_")


def cross_entropies(net, labels):
    """Those of SCORES for X, with NaN where the label is ignored."""
    (w1, b1), (w2, b2) = ([blob.data for blob in net.params[n]] for n in ("hidden", "scores"))
    scores = np.tanh(X @ w1.T + b1) @ w2.T + b2
    picked = scores[np.arange(len(X)), labels.astype(int)]
    return np.where(labels == IGNORED, np.nan, np.log(np.exp(scores).sum(axis=1)) - picked)


class IterSizeTest(Case):
    def source(self, batch, first=FIRST, more=""):
        if not (self.folder / "set.h5").exists():
            with optional_module("h5py").File(self.folder / "set.h5", "w") as file:
                file["x"], file["first"], file["second"] = X, first, SECOND
        listed = self.write("set.txt", str(self.folder / "set.h5"))
        settings = f'hdf5_data_param {{ source: "{listed}" batch_size: {batch} {more} }}'
        return layer("data", "HDF5Data", "", "x first second", settings)

    def trained(self, net, passes, fields="", batches=None):
        solver = self.solver(net, f"iter_size: {passes} {fields}")
        solver.net.feed(batches)
        losses = []
        for _ in range(4):
            solver.step(1)
            losses += [solver.loss, solver.net.blobs["loss"].data.item()]
        return [*losses, *weights_of(solver.net)]

    def test_the_loss_is_the_mean_over_the_labels_of_all_passes(self):
        solver = self.solver(self.source(4) + SCORES + SOFTMAX, "iter_size: 3")
        wanted = np.nanmean(cross_entropies(solver.net, FIRST))
        solver.step(1)
        self.close([solver.loss, solver.net.blobs["loss"].data.item()], [wanted] * 2)

    def test_each_loss_has_its_own_count(self):
        infogain = layer(
            "matrix",
            "DummyData",
            rest="dummy_data_param { shape { dim: [3, 3] } data_filler { value: 0.5 } }",
        ) + layer("loss", "InfogainLoss", "scores first matrix", rest=IGNORING)
        for name, losses, fields in (
            ("two", SOFTMAX + SIGMOID, ""),
            ("clipped", SOFTMAX + SIGMOID, "max_grad_norm: 0.1 recompute: true debug_info: true"),
            ("infogain", infogain, ""),
        ):
            with self.subTest(name):
                # The shuffle gives each iteration other counts.
                split, whole = (
                    self.trained(
                        self.source(size, more="shuffle: true") + SCORES + losses, n, fields
                    )
                    for size, n in ((2, 4), (8, 1))
                )
                self.close(split, whole)

    def test_a_loss_that_a_later_layer_weights_is_counted_too(self):
        inner = layer("inner", "SoftmaxWithLoss", "scores first", rest=f"loss_weight: 0 {IGNORING}")
        outer = layer("loss", "Power", "inner", rest="loss_weight: 1 power_param { scale: 2 }")
        solver = self.solver(self.source(4) + SCORES + inner + outer, "iter_size: 3")
        wanted = 2 * np.nanmean(cross_entropies(solver.net, FIRST))
        solver.step(1)
        self.close(solver.loss, wanted)

    def test_an_iteration_without_any_label_has_no_loss(self):
        labels = FIRST.copy()
        labels[:3] = IGNORED
        solver = self.solver(self.source(1, labels) + SCORES + SOFTMAX, "iter_size: 3")
        before = weights_of(solver.net)
        solver.step(1)
        self.assertEqual(solver.loss, 0)
        np.testing.assert_array_equal(weights_of(solver.net), before)

    def test_labels_that_are_only_moved_count_as_data_and_computed_ones_by_pass(self):
        column = "reshape_param { shape { dim: [-1, 1] } }"
        moved = layer("a", "Reshape", "first", rest=column) + layer("b", "Concat", "a a")
        moved += layer("cut", "Slice", "b", "labels spare") + layer("end", "Silence", "spare", "")
        computed = layer("labels", "Power", "first", rest="power_param { shift: 1 }")
        computed += layer("back", "Power", "labels", "labels", "power_param { shift: -1 }")
        loss = SOFTMAX.replace('"first"', '"labels"')
        for labels, groups in ((moved, 1), (computed, 3)):
            solver = self.solver(self.source(4) + SCORES + labels + loss, "iter_size: 3")
            terms = cross_entropies(solver.net, FIRST).reshape(groups, -1)
            counts = np.maximum(np.isfinite(terms).sum(axis=1), 1)
            solver.step(1)
            self.close(solver.loss, np.mean(np.nansum(terms, axis=1) / counts))

    def test_batch_norm_sees_each_pass_once(self):
        norm = layer(
            "norm", "BatchNorm", "x", "x", "batch_norm_param { moving_average_fraction: 1 }"
        )
        solver = self.solver(self.source(4) + norm + SCORES + SOFTMAX, "iter_size: 3")
        solver.step(1)
        means, _, passes = (blob.data for blob in solver.net.params["norm"])
        self.close(passes, [3])
        self.close(means, X.reshape(3, 4, 3).mean(axis=1).sum(axis=0))

    def test_fed_batches_count_by_their_labels(self):
        gain = python("gain", "Gain", "scores", "scores", text="2")
        for between in ("", gain):
            net = inputs(x=(1, 3), first=(1,), second=(1, 1)) + SCORES + between + SOFTMAX + SIGMOID
            whole = (X, FIRST, SECOND[:, None])
            parts = [tuple(array[part] for array in whole) for part in UNEVEN]
            self.close(self.trained(net, 3, batches=parts), self.trained(net, 1, batches=[whole]))

    def test_fed_batches_count_by_their_sizes(self):
        y = noise(12, 2)
        mean = layer(
            "loss", "Reduction", "out", rest="loss_weight: 1 reduction_param { operation: MEAN }"
        )
        for loss in (LOSS, PYTHON_LOSS, mean):
            net = FED + BODY + loss
            self.close(
                self.trained(net, 3, batches=[(X[part], y[part]) for part in UNEVEN]),
                self.trained(net, 1, batches=[(X, y)]),
            )

    def test_a_python_data_layer_gives_each_batch_once(self):
        split, whole = (
            labelled("data", "Labelled", "", "x first", sizes) + SCORES + SOFTMAX
            for sizes in ("2 7 3", "12")
        )
        self.close(self.trained(split, 3), self.trained(whole, 1))
        solver = self.solver(split, "iter_size: 3")
        solver.step(2)
        self.assertEqual(solver.net.layers[0].calls, 6)
        self.close(solver.net.blobs["x"].data, X[9:])

    def test_a_python_layer_before_a_counted_loss_must_reshape(self):
        late = labelled("late", "ShapedLate", "x", "x2")
        net = inputs(x=(1, 3), first=(1,)) + late + dense("scores", "x2", 3) + SOFTMAX
        solver = self.solver(net, "iter_size: 2")
        solver.net.feed([(X, FIRST)])
        with self.refuses("its reshape must give the shapes"):
            solver.step(1)

    def test_images_of_different_sizes_count_by_their_pixels(self):
        images, sizes = optional_module("PIL.Image"), (2, 6)
        for side in sizes:
            images.new("RGB", (side, side)).save(self.folder / f"{side}.png")
            images.new("L", (side, side), side // 6).save(self.folder / f"labels{side}.png")
        listed = self.write("set.txt", "".join(f"{n}.png labels{n}.png\n" for n in sizes))
        settings = (
            f'seg_data_param {{ source: "{listed}" root_dir: "{self.folder}" batch_size: 1 }}'
        )
        net = layer("data", "SegData", "", "x labels", settings) + layer(
            "scores",
            "Convolution",
            "x",
            rest=f"convolution_param {{ num_output: 2 kernel_size: 1 {XAVIER} }}",
        )
        solver = self.solver(
            net + layer("loss", "SoftmaxWithLoss", "scores labels"), "iter_size: 2"
        )
        solver.step(1)
        # Both classes start out at 1/2, and have 4 and 36 of the 40 pixels.
        self.close(solver.net.params["scores"][1].data, 0.1 * (np.array([4, 36]) / 40 - 0.5))

    def test_a_bad_sample_ends_its_own_iteration_before_the_update(self):
        optional_module("PIL.Image").new("RGB", (1, 1), (9, 5, 2)).save(self.folder / "good.png")
        (self.folder / "bad.png").write_text("no image")
        names = ["good.png"] * 6 + ["bad.png"] + ["good.png"] * 2
        listed = self.write("set.txt", "".join(f"{self.folder / name} 1\n" for name in names))
        data = layer(
            "data",
            "ImageData",
            "",
            "x first",
            f'image_data_param {{ source: "{listed}" batch_size: 1 }}',
        )
        solver = self.solver(data + SCORES + SOFTMAX, "iter_size: 3")
        solver.step(2)
        before = weights_of(solver.net)
        with self.refuses("bad.png"):
            solver.step(1)
        self.assertEqual(solver.iter, 2)
        np.testing.assert_array_equal(weights_of(solver.net), before)

    def test_a_resumed_run_takes_the_batches_that_were_read_ahead(self):
        net = self.source(2, more="shuffle: true") + SCORES + SOFTMAX
        whole = self.solver(net, "iter_size: 4")
        whole.step(2)
        state = whole.snapshot()
        whole.step(2)
        resumed = self.solver(net, "iter_size: 4", snapshot=state)
        resumed.step(2)
        self.close(weights_of(resumed.net), weights_of(whole.net))

    def test_ranks_and_passes_log_the_losses_of_the_large_batch(self):
        def logged(batch, ranks):
            fields = f"global_batch_size: {batch} iter_size: {12 // batch} display: 2"
            net = self.source(1) + SCORES + SOFTMAX + SIGMOID
            path = self.solver_file(net, fields + " snapshot_after_train: false")
            log = training_log(path, ranks=ranks)
            return [float(x) for x in re.findall(r"(?:loss|other) = (\S+)", log)]

        whole = logged(12, 1)
        self.assertEqual(len(whole), 5 * 3 + 1)  # With the outputs, and the loss after the end.
        np.testing.assert_allclose(logged(4, 3), whole, rtol=2e-5)  # The log has six digits.

    def test_ranks_that_feed_uneven_batches_train_as_one_batch(self):
        net = inputs(x=(1, 3), first=(1,)) + SCORES + SOFTMAX
        self.script(FED_ON_RANKS, self.solver_file(net, "iter_size: 2"), self.folder / "w", ranks=2)
        whole = self.solver(net)
        whole.net.feed([(X, FIRST)])
        whole.step(4)
        self.close(np.load(self.folder / "w.npy"), weights_of(whole.net))
