"""A small net with its answers in NumPy, some images, and a way to run predictor on them."""

import contextlib
import json
import os
import struct
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
    from PIL import Image
except ImportError as missing:
    print(f"SKIPPED: {missing}. Set LOCKSTEP_OPENCV_PYTHON.")
    raise unittest.SkipTest(str(missing)) from None

sys.path.append(str(Path(__file__).parents[1] / "jobs"))
import harness

BIN = Path(harness.TRAINER).parent
CLASSES = 7

BODY = """
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }
layer { name: "relu" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "conv2" type: "Convolution" bottom: "conv1" top: "conv2"
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }
layer { name: "tanh" type: "TanH" bottom: "conv2" top: "tanh" }
layer { name: "sum" type: "Eltwise" bottom: "conv1" bottom: "tanh" top: "sum/out" }
layer { name: "fc" type: "InnerProduct" bottom: "sum/out" top: "fc"
  inner_product_param { num_output: 7 } }
"""
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }\n'
TRANSFORM = "transform_param { mean_value: [100, 110, 120] scale: 0.02 }"


def input_layer(shape, settings=""):
    return f"""layer {{ name: "data" type: "Input" top: "data"
      input_param {{ shape {{ dim: {list(shape)} }} }} {settings} }}\n"""


def make_weights(seed=1):
    random = np.random.default_rng(seed)
    shapes = {"conv1": (4, 3, 3, 3), "conv2": (4, 4, 3, 3), "fc": (CLASSES, 4 * 8 * 8)}
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    return {name: array.astype("<f4") for name, array in weights.items()}


def save_weights(path, weights):
    header, data = {}, b""
    for name, array in weights.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def forward(data):
    """The blobs of BODY and SOFTMAX."""
    weights = make_weights()

    def convolve(name, x):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        result = np.einsum("nchwij,ocij->nohw", windows, weights[f"{name}.weight"])
        return result + weights[f"{name}.bias"][:, None, None]

    first = np.maximum(convolve("conv1", np.asarray(data, np.float64)), 0)
    both = first + np.tanh(convolve("conv2", first))
    scores = both.reshape(len(both), -1) @ weights["fc.weight"].T + weights["fc.bias"]
    powers = np.exp(scores)
    return {"sum/out": both, "fc": scores, "prob": powers / powers.sum(1, keepdims=True)}


def pixels(seed, height=8, width=8):
    """In Pillow's order: rows, columns, and red first."""
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def prepared(images):
    """What TRANSFORM makes of them."""
    return ((np.array(images)[..., ::-1] - np.array([100, 110, 120])) * 0.02).transpose(0, 3, 1, 2)


def expect_close(actual, expected, tolerance=2e-5):
    assert actual.shape == np.shape(expected), (actual.shape, np.shape(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


class PredictorTest(harness.JobTest):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory(prefix="lockstep-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.write("net.prototxt", input_layer([1, 3, 8, 8], TRANSFORM) + BODY + SOFTMAX)
        save_weights(self.folder / "net.safetensors", make_weights())

    def write(self, name, contents):
        """Text, bytes, or an image as an array."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, np.ndarray):
            Image.fromarray(contents).save(path)
        else:
            path.write_bytes(os.fsencode(contents))
        return path

    def write_images(self, count):
        for i in range(count):
            self.write(f"images/{i:02}.png", pixels(i))

    @contextlib.contextmanager
    def stuck(self, name):
        """Whoever reads the image then waits for ever."""
        path = self.folder / "images" / name
        image = path.read_bytes()
        path.unlink()
        os.mkfifo(path)
        yield path
        path.unlink()
        path.write_bytes(image)

    def command(self, *flags, **named):
        usual = {"model": "net.prototxt", "weights": "net.safetensors", "input": "images"}
        if harness.ON_GPU:
            usual["precision"] = "FP32"
        settings = {**usual, "output": "out", **named}
        for flag in flags:
            settings.pop(flag.removeprefix("--").partition("=")[0], None)
        named_flags = [f"--{name}={value}" for name, value in settings.items()]
        return [str(BIN / "predictor"), harness.DEVICE_FLAG, *named_flags, *flags]

    def predict(self, *flags, ranks=0, **named):
        return self.run_to_end(self.command(*flags, **named), ranks)

    def expect_refusal(self, pattern, *flags, ranks=0, **named):
        self.expect_one_error(self.start(self.command(*flags, **named), ranks), 60, pattern)

    def array(self, blob, output="out"):
        return np.concatenate([np.load(p) for p in sorted((self.folder / output / blob).iterdir())])

    def lines(self, pattern="metadata/*", output="out"):
        files = sorted((self.folder / output).glob(pattern))
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]

    def column(self, key, pattern="metadata/*", output="out"):
        return [line.get(key) for line in self.lines(pattern, output)]

    def stamps(self, pattern):
        return {p: p.stat().st_mtime_ns for p in (self.folder / "out").glob(pattern)}

    def contents(self, output="out"):
        root = self.folder / output
        return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
