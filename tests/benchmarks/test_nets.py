"""The benchmark nets have their published sizes, and the trainer's log is read correctly."""

import re
import sys
import tempfile
import unittest
from collections import Counter
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

from description import forward_flops, parameter_count
from flags import TOP
from lockstep_side import logged_rate
from measurement import Configuration, MeasurementError
from nets import IMAGE_NETS, NETS
from prototxt import net_lines, quoted, solver_lines
from report import Series, as_markdown

PREFIX = "I0102 03:04:05.678901 4242 solver.cpp:218] "


def log_of(*rates):
    lines = ["Solving lenet"]
    for interval, rate in enumerate([0, *rates]):
        lines += [
            f"Iteration {10 * interval} ({rate} iter/s, 1.5s/10 iters), loss = 2.3",
            "    Train net output #0: loss = 2.3 (* 1 = 2.3 loss)",
            f"Iteration {10 * interval}, lr = 0.01",
        ]
    lines += [f"Iteration {10 * len(rates) + 1}, loss = 2.3", "Optimization Done."]
    return "".join(f"{PREFIX}{line}\n" for line in lines)


class NetTest(unittest.TestCase):
    def test_parameter_counts_are_the_published_ones(self):
        counts = {name: parameter_count(net.layers) for name, net in NETS.items()}
        published = {
            "lenet": 431_080,
            "resnet20": 272_474,
            "resnet50": 25_557_032,
            "mobilenet_v2": 3_504_872,
            "gpt2": 124_439_808,
            # Words and positions, two blocks of 12 w^2 + 13 w, and the last norm.
            "mini_gpt": (1003 + 128) * 128 + 2 * (12 * 128**2 + 13 * 128) + 2 * 128,
        }
        self.assertEqual(counts, published)

    def test_operations_are_the_published_ones(self):
        multiply_adds = {name: forward_flops(net) / 2 for name, net in NETS.items()}
        self.assertAlmostEqual(multiply_adds["resnet50"] / 1e9, 4.089, 3)
        self.assertAlmostEqual(multiply_adds["mobilenet_v2"] / 1e9, 0.301, 3)
        per_token = 12 * (12 * 768**2 + 256 * 768) + 768 * 50257
        self.assertEqual(forward_flops(NETS["gpt2"].cut_to(256)), 2 * 256 * per_token)

    def test_an_imported_net_gets_generated_data_a_loss_and_its_weights(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "net.prototxt")
            path.write_text('name: "m"\nlayer {\n  type: "Input"\n}\nlayer {\n  type: "ReLU"\n}\n')
            net = replace(NETS["lenet"], layers=(), imported=path)
            kinds = re.findall(r'^  type: "(\w+)"', "\n".join(net_lines(net)), re.MULTILINE)
        self.assertEqual(kinds, ["DummyData", "ReLU", "SoftmaxWithLoss"])
        self.assertIn(f'weights: "{folder}/net.caffemodel"', solver_lines(net, "net.prototxt"))

    def test_rates_count_images_or_tokens(self):
        resnet50, gpt2 = NETS["resnet50"], NETS["gpt2"]
        self.assertEqual((resnet50.rate(2), resnet50.rate_unit), (2 * 32, "images/s"))
        self.assertEqual((gpt2.rate(2), gpt2.rate_unit), (2 * 16 * 1024, "tokens/s"))

    def test_the_gpts_are_not_image_nets(self):
        self.assertEqual(NETS.keys() - IMAGE_NETS.keys(), {"gpt2", "mini_gpt"})

    def test_gpt2_has_its_layers_and_one_table(self):
        lines = net_lines(NETS["gpt2"])
        kinds = Counter(re.findall(r'^  type: "(\w+)"', "\n".join(lines), re.MULTILINE))
        blocks = {"LayerNorm": 2, "InnerProduct": 4, "Attention": 1, "GELU": 1, "Eltwise": 2}
        ends = [
            "DummyData",
            "Embed",
            "PositionEmbed",
            "LayerNorm",
            "InnerProduct",
            "SoftmaxWithLoss",
        ]
        self.assertEqual(
            kinds, Counter({kind: 12 * count for kind, count in blocks.items()}) + Counter(ends)
        )
        fields = Counter(line.strip() for line in lines)
        self.assertEqual(fields['name: "table1"'], 2)
        self.assertEqual(fields["causal: true"], 12)
        self.assertEqual(fields["approximate: true"], 12)
        self.assertEqual(fields["std: 0.00408248"], 24)  # 0.02 / sqrt(24)

    def test_the_gpts_have_the_optimizer_of_the_example(self):
        example = (TOP / "examples/transformers/solver.prototxt").read_text()
        optimizer = re.findall(
            r"(?m)^(?:type|momentum2?|weight_decay|max_grad_norm|base_lr):.*", example
        )
        self.assertEqual(len(optimizer), 6)
        for name in ("gpt2", "mini_gpt"):
            self.assertLessEqual(set(optimizer), set(solver_lines(NETS[name], "net.prototxt")))

    def test_paths_are_escaped(self):
        self.assertEqual(quoted('a "b"\\c\n'), r'"a \042b\042\134c\012"')


class LogTest(unittest.TestCase):
    def test_first_interval_is_warm_up(self):
        self.assertAlmostEqual(logged_rate(log_of(1, 50)), 50)

    def test_rate_is_total_steps_over_total_time(self):
        self.assertAlmostEqual(logged_rate(log_of(1, 10, 2.5)), 20 / (1 + 4))

    def test_rates_may_have_exponents(self):
        self.assertAlmostEqual(logged_rate(log_of(1, "1.5e+03")), 1500)

    def test_log_without_a_usable_rate_is_shown_in_the_error(self):
        for log in (log_of(), log_of(1), log_of(1, 0), log_of(1, "inf")):
            with self.subTest(log), self.assertRaisesRegex(MeasurementError, "Solving lenet"):
                logged_rate(log)


class ReportTest(unittest.TestCase):
    def test_best_row_compares_each_sides_best_median(self):
        threads, ranks = Configuration(1, 2), Configuration(2, 1)
        results = [
            Series("lenet", 128, "Lockstep", threads, 2, [10, 900, 20]),
            Series("lenet", 128, "PyTorch", threads, 2, [40, 40, 40]),
            Series("lenet", 128, "Lockstep", ranks, 2, [70, 50, 60]),
            Series("lenet", 128, "PyTorch", ranks, 2, [30, 30, 30]),
        ]
        self.assertIn(
            "| lenet | 128 | images/s | **best** | 60.0 | 40.0 | 1.50 |",
            as_markdown(results, {}, None),
        )

    def test_a_rate_is_also_a_share_of_the_peak(self):
        results = [Series("lenet", 128, "Lockstep", Configuration(1, 2), 2, [50], flops=3e9)]
        self.assertIn("| 50.0 (75%) |", as_markdown(results, {}, 200e9))


if __name__ == "__main__":
    unittest.main()
