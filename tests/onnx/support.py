"""Runs a model in Lockstep and in ONNX Runtime, and compares the two."""

import os
import tempfile
import unittest
import warnings
from pathlib import Path

try:
    import lockstep
    import numpy as np
    import onnx
    import onnxruntime
    from lockstep.onnx import export_model, import_model
except ModuleNotFoundError as error:
    raise unittest.SkipTest(f"SKIPPED: {error}") from error

SOURCE = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def run_onnx(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def run_lockstep(net, weights, inputs, outputs=None):
    model = lockstep.Model(net, weights, outputs=outputs, threads=1)
    return lockstep.Session(model).run({name: np.float32(x) for name, x in inputs.items()})


def dims_of(declaration):
    return [dim.dim_param or dim.dim_value for dim in declaration.type.tensor_type.shape.dim]


class ConversionTest(unittest.TestCase):
    """Works in a folder of its own, whose name has a space. Warnings are errors."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="lockstep onnx ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        filters = warnings.catch_warnings()
        filters.__enter__()
        self.addCleanup(filters.__exit__, None, None, None)
        warnings.simplefilter("error", UserWarning)

    def write_net(self, text):
        """Writes net.prototxt, and random weights for it as net.caffemodel."""
        Path("net.prototxt").write_text(text, encoding="utf-8")
        net = lockstep.Net("net.prototxt", lockstep.TEST)
        types = {name: layer.type for name, layer in net.layer_dict.items()}
        for seed, (name, blobs) in enumerate(net.params.items()):
            positive = {"BatchNorm": (1, 2), "BN": (3,), "SyncBN": (3,)}.get(types[name], ())
            for i, blob in enumerate(blobs):
                values = normal(*blob.data.shape, seed=8 * seed + i) / 2
                blob.data[...] = abs(values) + 0.5 if i in positive else values
        net.save("net.caffemodel")

    def export(self, net="net.prototxt", weights="net.caffemodel", **options):
        export_model(net, weights, "net.onnx", **options)
        onnx.checker.check_model("net.onnx", full_check=True)
        return onnx.load("net.onnx").graph

    def run_imported(self, inputs, path="net.onnx", **options):
        return run_lockstep(*import_model(path, "imported", **options), inputs)

    def assert_same(self, results, expected):
        """Gives the largest difference."""
        self.assertEqual(sorted(results), sorted(expected))
        largest = 0
        for name, wanted in expected.items():
            self.assertEqual(results[name].shape, wanted.shape, name)
            self.assertTrue(np.isfinite(wanted).all(), name)
            largest = max(largest, np.abs(results[name] - np.float64(wanted)).max())
            np.testing.assert_allclose(results[name], wanted, 0, TOLERANCE, err_msg=name)
        return largest

    def assert_refused(self, call, *phrases):
        """Also checks that no file has come or changed."""

        def files():
            return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

        before = files()
        with self.assertRaises(lockstep.Error) as caught:
            call()
        for phrase in phrases:
            self.assertIn(phrase, str(caught.exception))
        self.assertEqual(files(), before)
        return str(caught.exception)
