"""AdamW, max_grad_norm and skipped FP16 updates, against PyTorch's formulas."""

import re
from pathlib import Path

import lockstep
import numpy as np
from lockstep.proto import caffe_pb2
from support import Case, inputs, layer, training_log

START = np.array([3.0, -4.0])
# A convolution, so that in FP16 its gradient can overflow. That of w is x, for the loss w . x.
LINEAR = inputs(x=(1, 2)) + layer(
    "w",
    "Convolution",
    "x",
    rest="loss_weight: 1 convolution_param { num_output: 1 bias_term: false } "
    "blobs { shape { dim: [1, 2] } data: [3, -4] }",
)
GRADIENTS = np.array([[0.5, -0.25], [0.125, 1.0], [-0.75, 0.5], [0.25, 0.25]])
OVERFLOWING = np.array([1000.0, 1000.0])


def adam_w(gradients, beta=0.9, epsilon=1e-8, decay=0.0):
    """The weights after each step of torch.optim.AdamW, at a rate of 0.1."""
    w, first, second = START, 0, 0
    for t, g in enumerate(gradients, 1):
        first, second = beta * first + (1 - beta) * g, 0.999 * second + 0.001 * g**2
        step = first / (1 - beta**t) / (np.sqrt(second / (1 - 0.999**t)) + epsilon)
        w = w * (1 - 0.1 * decay) - 0.1 * step
        yield w


class UpdateRulesTest(Case):
    def fed(self, fields, gradients, net=LINEAR, **options):
        path = self.solver_file(net, fields)
        path.write_text(path.read_text().replace("momentum: 0.9 ", "", 1))
        solver = lockstep.get_solver(path, **options)
        solver.net.feed(iter([(gradient[None],) for gradient in gradients]))
        return solver

    def weights(self, fields, gradients, steps, net=LINEAR):
        solver = self.fed(fields, gradients, net)
        solver.step(steps)
        return solver.net.params["w"][0].data[0]

    def test_adam_w_is_pytorchs(self):
        for fields, options in (
            ("", {}),
            ("delta: 0.1 weight_decay: 0.5", {"epsilon": 0.1, "decay": 0.5}),
            ("momentum: 0", {"beta": 0}),
        ):
            with self.subTest(fields):
                own = self.weights(f'type: "AdamW" {fields}', GRADIENTS, 4)
                self.close(own, list(adam_w(GRADIENTS, **options))[-1])

    def test_adam_keeps_caffes_epsilon_and_momentum(self):
        g, root = GRADIENTS[0], np.sqrt(0.001)
        self.close(
            self.weights('type: "Adam" delta: 0.1', GRADIENTS, 1),
            START - 0.1 * root * g / (root * np.abs(g) + 0.1),
        )
        self.assertEqual(self.fed('type: "Adam"', []).param.momentum, 0)

    def test_max_grad_norm_clips_the_average_and_clip_gradients_the_sum(self):
        gradients = np.array([[0.5, 0.25], [0.25, 0.75]])  # Their mean has a norm of 0.625.
        for fields, norm in (
            ("max_grad_norm: 0.25", 0.25),
            ("max_grad_norm: 0.25 precision: FP16", 0.25),
            ("max_grad_norm: 1", 0.625),
            ("clip_gradients: 1", 0.5),
            ("clip_gradients: 1 max_grad_norm: 0.55", 0.5),
            ("clip_gradients: 1 max_grad_norm: 0.25", 0.25),
        ):
            with self.subTest(fields):
                own = self.weights(f"iter_size: 2 {fields}", gradients, 1)
                self.close(own, START - 0.1 * norm * np.array([0.6, 0.8]))
        with self.refuses("max_grad_norm must be above 0"):
            self.fed("max_grad_norm: -1", [])

    def test_max_grad_norm_leaves_out_frozen_weights(self):
        frozen = LINEAR.replace("bias_term: false }", "} param {} param { lr_mult: 0 }").replace(
            "data: [3, -4] }", "data: [3, -4] } blobs { shape { dim: 1 } data: 0 }"
        )
        own = self.weights(
            "max_grad_norm: 1", np.array([[3.0, 4.0]]), 1, "force_backward: true " + frozen
        )
        self.close(own, START - 0.1 * np.array([0.6, 0.8]))

    def test_skipped_updates_count_neither_for_adam_nor_for_the_average(self):
        weights = list(adam_w(GRADIENTS))
        average = START
        for t, w in enumerate(weights, 1):
            decay = min(0.25, t / (t + 9))
            average = decay * average + (1 - decay) * w
        fed = [OVERFLOWING, GRADIENTS[0], OVERFLOWING, *GRADIENTS[1:], OVERFLOWING]
        fields = 'type: "AdamW" ema_decay: 0.25 precision: '

        def check(solver):
            self.close(solver.net.params["w"][0].data[0], weights[-1])
            path = solver.snapshot().replace(".solverstate", "_ema.caffemodel")
            stored = caffe_pb2.NetParameter.FromString(Path(path).read_bytes())
            self.close(stored.layer[-1].blobs[0].data, average)

        whole = self.fed(fields + "FP16", fed)
        whole.step(4)
        state = whole.snapshot()
        whole.step(3)
        check(whole)
        for precision, steps in (("FP16", 3), ("FP32", 2)):
            with self.subTest(precision):
                resumed = self.fed(fields + precision, fed[4:], snapshot=state)
                resumed.step(steps)
                check(resumed)

    def test_each_skipped_update_is_logged_once_with_its_iteration(self):
        data = layer(
            "x",
            "DummyData",
            rest="dummy_data_param { shape { dim: [1, 2] } data_filler { value: 6 } }",
        )
        net = data + LINEAR.split("\n", 1)[1]
        path = self.solver_file(
            net, "precision: FP16 iter_size: 2 display: 10 snapshot_after_train: false"
        )
        log = training_log(path)
        # 6 x 2^13 is the first to fit.
        skips = re.findall(r"Skipped the update of iteration (\d+),.* now (\d+)", log)
        self.assertEqual(skips, [("0", "16384"), ("1", "8192")])
