"""Real networks in both directions. They take minutes, so LOCKSTEP_LARGE_MODELS=1 asks for them."""

import os
import re
import subprocess
import sys
import unittest
import warnings
from pathlib import Path

from support import (
    SOURCE,
    ConversionTest,
    import_model,
    lockstep,
    normal,
    np,
    run_lockstep,
    run_onnx,
)

if not os.environ.get("LOCKSTEP_LARGE_MODELS"):
    raise unittest.SkipTest("SKIPPED: LOCKSTEP_LARGE_MODELS is not set")
try:
    import timm
    import torch
    import torchvision
    from PIL import Image
except ModuleNotFoundError as error:
    raise unittest.SkipTest(f"SKIPPED: {error}") from error

TRAINER = Path(os.environ.get("LOCKSTEP_BIN", SOURCE / "bin")).resolve() / "trainer"
MPIRUN = os.environ.get("MPIRUN", "mpirun")
IMAGES = (2, 3, 224, 224)

FINE_TUNING = """
layer { name: "data" type: "ImageData" top: "data" top: "label"
        image_data_param { source: "photos" batch_size: 4 }
        transform_param { crop_size: 64 rgb: true mean_value: [123.675, 116.28, 103.53]
                          std_value: [58.395, 57.12, 57.375] } }
%s
layer { name: "new_fc" type: "InnerProduct" bottom: "features" top: "scores"
        inner_product_param { num_output: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""


def report(name, difference, expected):
    size = max(np.abs(x).max() for x in expected.values())
    print(f"\n{name}: largest difference {difference:.1e}, output {size:.1f}", file=sys.stderr)


def settled(model):
    """Fresh statistics would let the signal die out, and any import would then match."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
    with torch.no_grad():
        model.train()(torch.from_numpy(normal(4, 3, 128, 128, seed=1)))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 0.1
    return model


def export_from_pytorch(model, x, dynamo, free=True, keeps_batch_norm=False):
    options = {"input_names": ["data"], "output_names": ["y"], "dynamo": dynamo}
    if dynamo:
        options.update(optimize=not keeps_batch_norm, verbose=False)
        options.update(dynamic_shapes=[{0: "batch"}] if free else None)
    else:
        options.update(do_constant_folding=not keeps_batch_norm)
        options.update(dynamic_axes={"data": {0: "batch"}} if free else None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), (torch.from_numpy(x),), "net.onnx", **options)


class ExportTest(ConversionTest):
    def test_the_benchmark_nets_export(self):
        subprocess.run([sys.executable, "-B", SOURCE / "benchmarks/make_nets.py", "."], check=True)
        for name, shape in [
            ("lenet", (2, 1, 28, 28)),
            ("resnet50", IMAGES),
            ("mobilenet_v2", IMAGES),
        ]:
            with self.subTest(name):
                layers = Path(f"{name}.prototxt").read_text().split("layer {")[2:-1]
                deploy = "layer {".join([f'input: "data" input_dim: {list(shape)}', *layers])
                Path("deploy.prototxt").write_text(deploy)
                lockstep.set_random_seed(1)
                net = lockstep.Net("deploy.prototxt", lockstep.TRAIN)
                # Residual branches are small, as after training. Otherwise they amplify rounding.
                for number in re.findall(r'"Eltwise"\s+bottom: "conv(\d+)"', deploy):
                    net.params[f"scale{number}"][0].data[...] = 0.25
                # One training pass gives the batch norms statistics that fit the random weights.
                net.forward(data=normal(*shape, seed=1))
                net.save("net.caffemodel")
                self.export(f"{name}.prototxt")
                x = {"data": normal(*shape)}
                expected = run_lockstep("deploy.prototxt", "net.caffemodel", x)
                report(name, self.assert_same(run_onnx("net.onnx", x), expected), expected)


class ImportTest(ConversionTest):
    def setUp(self):
        super().setUp()
        torch.manual_seed(0)
        warnings.filterwarnings("ignore", "PyTorch has folded")

    def compare(self, name, model, x, *ways):
        with torch.no_grad():
            expected = {"y": model.eval()(torch.from_numpy(x)).numpy()}
        self.assertGreater(np.abs(expected["y"][0] - expected["y"][1]).max(), 1e-2)
        for way in ways:
            with self.subTest(name, **way):
                export_from_pytorch(model, x if way.get("free", True) else x[:1], **way)
                difference = self.assert_same(self.run_imported({"data": x}), expected)
                report(f"{name} {way}", difference, expected)
                if way.get("keeps_batch_norm"):
                    count = sum(isinstance(m, torch.nn.BatchNorm2d) for m in model.modules())
                    text = Path("imported.prototxt").read_text()
                    self.assertEqual(text.count('"BatchNorm"'), count)

    def compare_both(self, name, model):
        ways = {"dynamo": True, "free": False}, {"dynamo": False, "keeps_batch_norm": True}
        self.compare(name, model, normal(*IMAGES), *ways)

    def test_resnet18(self):
        model = timm.create_model("resnet18.a1_in1k", pretrained=True)
        self.compare_both("resnet18", model)
        ways = {"dynamo": True, "keeps_batch_norm": True}, {"dynamo": False, "free": False}
        self.compare("resnet18", model, normal(*IMAGES), *ways)

    def test_resnet50(self):
        self.compare_both("resnet50", timm.create_model("resnet50.a1_in1k", pretrained=True))
        files, x = ("imported.prototxt", "imported.caffemodel"), {"data": normal(*IMAGES)}
        self.export(*files)
        expected = run_lockstep(*files, x)
        report("resnet50, exported", self.assert_same(run_onnx("net.onnx", x), expected), expected)

    def test_mobilenet_v2(self):
        self.compare_both("mobilenet_v2", settled(torchvision.models.mobilenet_v2()))

    def test_efficientnet_b0(self):
        self.compare_both("efficientnet_b0", settled(torchvision.models.efficientnet_b0()))

    def test_small_transformers_and_their_kin(self):
        vision = {"num_classes": 5, "img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 1}
        encoder = torch.nn.TransformerEncoderLayer(12, 3, 16, activation="gelu", batch_first=True)
        images = normal(3, 3, 32, 32)
        for name, model, x in [
            ("vit", timm.create_model("vit_tiny_patch16_224", **vision), images),
            (
                "convnext",
                timm.models.ConvNeXt(depths=[1] * 4, dims=[8] * 4, ls_init_value=1),
                images,
            ),
            ("encoder", torch.nn.Sequential(encoder), normal(3, 5, 12)),
        ]:
            for weights in model.parameters():
                weights.data += torch.randn_like(weights) / 5
            ways = {"dynamo": True}, {"dynamo": False}, {"dynamo": False, "free": False}
            self.compare(name, model, x, *ways)

    def test_resnet18_fine_tunes_on_a_folder_on_two_ranks(self):
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        export_from_pytorch(model, normal(2, 3, 64, 64), dynamo=False, keeps_batch_norm=True)
        net, weights = import_model("net.onnx", "resnet18")
        body = net.read_text().split("layer {", 2)[2].replace('top: "y"', 'top: "features"')
        Path("train.prototxt").write_text(FINE_TUNING % ("layer {" + body))
        Path("solver.prototxt").write_text(
            'net: "train.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" max_iter: 12 '
            'display: 1 random_seed: 1 snapshot_prefix: "tuned"'
        )
        for axis, name in enumerate(["rows", "columns"]):
            Path("photos", name).mkdir(parents=True)
            for i in range(8):
                stripes = np.sin(np.indices((64, 64, 3))[axis] * (0.3 + i / 10))
                image = 128 + 80 * stripes + 10 * normal(64, 64, 3, seed=i)
                Image.fromarray(np.uint8(image)).save(f"photos/{name}/{i}.png")
        files = ["--solver", "solver.prototxt", "--weights", weights]
        done = subprocess.run(
            [MPIRUN, "-np", "2", TRAINER, "--cpu", *files],
            env={**os.environ, "GLOG_minloglevel": "0"},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        losses = [float(x) for x in re.findall(r"Iteration \d+.*, loss = (\S+)", done.stderr)]
        print(f"\nfine-tuning: loss from {losses[0]} to {losses[-1]}", file=sys.stderr)
        self.assertLess(losses[-1], losses[0] / 4)
        before, after = (
            lockstep.Net(net, file, lockstep.TEST).params
            for file in (weights, "tuned_iter_12.caffemodel")
        )
        for name in ("conv1", "bn1", "bn1/scale"):
            self.assertFalse(np.array_equal(before[name][0].data, after[name][0].data), name)
        np.testing.assert_allclose(after["conv1"][0].data, before["conv1"][0].data, atol=0.2)
