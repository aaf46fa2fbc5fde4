"""Python sees the metrics of the log, and a test weights its batches by what they hold."""

import json

import lockstep
import numpy as np
from support import Case, inputs, layer, noise

SCORES = noise(7, 4)
SCORES[:, 3] = -9  # No sample has the last class, and none is taken for it.
LABELS = np.float32([0, 9, 2, 9, 1, 0, 2])
CUTS = [4, 5]  # Into batches of 4, 1 and 2.

IGNORE = "{ ignore_label: 9 }"
GIVEN = inputs(x=(4, 4), label=(4,))
METRICS = layer("scores", "Bias", "x")
METRICS += layer("loss", "SoftmaxWithLoss", "scores label", rest=f"loss_param {IGNORE}")
METRICS += layer("top", "Accuracy", "scores label", "accuracy recall", f"accuracy_param {IGNORE}")
METRICS += layer("iou", "MeanIoU", "scores label", "mean_iou class_iou", f"accuracy_param {IGNORE}")
ONE_TEST = "test_interval: 1 test_iter: 3 snapshot_after_train: false"
FROZEN = "base_lr: 0 max_iter: 0"


def expected(rows=slice(None)):
    scores, labels = SCORES[rows], LABELS[rows].astype(int)
    scores, labels = scores[labels != 9], labels[labels != 9]
    truth, guess = np.eye(4, dtype=bool)[labels], np.eye(4, dtype=bool)[scores.argmax(1)]
    with np.errstate(invalid="ignore"):
        ious = (truth & guess).sum(0) / (truth | guess).sum(0)
    return {
        "loss": np.mean(np.log(np.exp(scores).sum(1)) - scores[truth]),
        "accuracy": (truth & guess).sum() / len(labels),
        "recall": (truth & guess).sum(0) / np.maximum(truth.sum(0), 1),
        "mean_iou": np.nanmean(ious),
        "class_iou": ious,
    }


def batches():
    return list(zip(np.split(SCORES, CUTS), np.split(LABELS, CUTS), strict=True))


class ShortBatches(lockstep.Layer):
    """Gives this rank's part of each of batches(). That of rank 1 may be empty."""

    def setup(self, bottom, top):
        self.rest = batches()
        top[0].reshape(2, 4)
        top[1].reshape(2)

    def forward(self, bottom, top):
        for blob, values in zip(top, self.rest.pop(0), strict=True):
            own = values[lockstep.rank() :: lockstep.world_size()]
            blob.reshape(*own.shape)
            blob.data[...] = own


class MeanScore(lockstep.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data.sum() / max(bottom[0].count, 1)


def own_layer(name, kind, bottoms="", tops=None, rest=""):
    settings = f'python_param {{ module: "test_metrics" layer: "{kind}" }} {rest}'
    return layer(name, "Python", bottoms, tops, settings)


ON_RANKS = """
import sys
import lockstep
import numpy as np
from test_metrics import FROZEN, SCORES, batches, expected

def check(net, wanted):
    for name, value in wanted.items():
        np.testing.assert_allclose(net.blobs[name].data, value, rtol=1e-5, err_msg=name)

own = [[array[lockstep.rank() :: 2] for array in batch] for batch in batches()]
fed = lockstep.get_solver(sys.argv[1], set=FROZEN)
fed.test_nets[0].feed(own)
fed.net.feed(own)
fed.solve()
check(fed.test_nets[0], {**expected(), "mean": SCORES.mean()})
fed.test_nets[0].forward()
check(fed.test_nets[0], expected(slice(4)))
fed.step(1)
check(fed.net, expected(slice(4)))

layered = lockstep.get_solver(sys.argv[2], set=FROZEN)
layered.solve()
check(layered.test_nets[0], expected())
"""


class MetricsTest(Case):
    def expect_metrics(self, actual, wanted):
        for name, value in wanted.items():
            with self.subTest(name):
                self.assertEqual(np.shape(actual[name]), np.shape(value))
                self.close(actual[name], value)

    def test_a_net_and_a_session_give_the_metrics_of_their_batch(self):
        net = self.net(GIVEN + METRICS)
        self.expect_metrics(net.forward(x=SCORES, label=LABELS), expected())
        net.save(self.folder / "net.caffemodel")
        model = lockstep.Model(self.folder / "net.prototxt", self.folder / "net.caffemodel")
        self.expect_metrics(lockstep.Session(model).run({"x": SCORES, "label": LABELS}), expected())

    def test_a_layer_reads_the_metric(self):
        percent = layer("percent", "Power", "mean_iou", rest="power_param { scale: 100 }")
        tops = self.net(GIVEN + METRICS + percent).forward(x=SCORES, label=LABELS)
        self.close(tops["percent"], 100 * expected()["mean_iou"])

    def test_forward_all_counts_no_filling(self):
        net = self.net(GIVEN + METRICS)
        results = net.forward_all(x=SCORES, label=LABELS)
        for name, first in expected(slice(4)).items():
            self.close(results[name], np.append(first, expected(slice(4, 7))[name]))
        self.assertEqual(net.blobs["x"].shape, (4, 4))

    def test_a_fed_test_is_that_of_all_its_samples(self):
        solver = self.solver(GIVEN + METRICS, ONE_TEST, set=FROZEN, log_dir=self.folder / "logs")
        test = solver.test_nets[0]
        test.feed(batches())
        solver.solve()
        self.expect_metrics({name: blob.data for name, blob in test.blobs.items()}, expected())
        (path,) = (self.folder / "logs").rglob("metrics.jsonl")
        logged = json.loads(path.read_text())
        for name in ("loss", "accuracy", "mean_iou"):
            self.close(logged[f"test/{name}"], expected()[name])

    def test_a_batch_whose_labels_weigh_nothing_still_adds_its_smoothing(self):
        settings = "loss_param { ignore_label: 9 label_smoothing: 0.5 class_weight: [1, 0, 2, 1] }"
        net = GIVEN + layer("scores", "Bias", "x")
        net += layer("loss", "SoftmaxWithLoss", "scores label", rest=settings)
        solver = self.solver(net, ONE_TEST, set=FROZEN)
        solver.test_nets[0].feed(batches())  # The second has only the class 1.
        solver.solve()
        whole = self.net(net).forward(x=SCORES, label=LABELS)
        self.close(solver.test_nets[0].blobs["loss"].data, whole["loss"])

    def test_a_python_layers_short_batches_count_by_their_samples(self):
        data = own_layer("data", "ShortBatches", tops="x label")
        solver = self.solver(
            data + METRICS + own_layer("mean", "MeanScore", "x"), ONE_TEST, set=FROZEN
        )
        solver.solve()
        blobs = {name: blob.data for name, blob in solver.test_nets[0].blobs.items()}
        self.expect_metrics(blobs, {**expected(), "mean": [SCORES.mean()]})

    def test_uneven_ranks_give_the_same(self):
        mean = own_layer("mean", "MeanScore", "x", rest="loss_weight: 1")
        data = own_layer("data", "ShortBatches", tops="x label")
        fields = ONE_TEST + " global_batch_size: 4"
        fed = self.solver_file(GIVEN + METRICS + mean, fields, "fed")
        self.script(ON_RANKS, fed, self.solver_file(data + METRICS, fields, "layered"), ranks=2)
