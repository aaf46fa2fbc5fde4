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
    import onnx.parser
    import onnxruntime
    from lockstep.onnx import export_model, import_model
except ModuleNotFoundError as error:
    raise unittest.SkipTest(f"SKIPPED: {error}") from error

SOURCE = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4
MAPS = "float[N,4,7,6] x"
SOLVER = 'net: "train.prototxt" base_lr: %s lr_policy: "fixed" max_iter: 1 solver_mode: CPU'
SUM_OF_SQUARES = """layer { name: "loss" type: "Reduction" bottom: "y" top: "loss" loss_weight: 1
                            reduction_param { operation: SUMSQ } }"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def onnx_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def run_onnx(path, inputs):
    session = onnx_session(path)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def run_lockstep(net, weights, inputs, outputs=None):
    model = lockstep.Model(net, weights, outputs=outputs, threads=1)
    return lockstep.Session(model).run({name: np.float32(x) for name, x in inputs.items()})


def write_model(body, inputs=MAPS, opset=18, outputs="y", **constants):
    """A tuple among the constants is the shape of random weights, and a list holds integers."""
    declared = ", ".join(f"float[] {name}" for name in outputs.split())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "other": 1]> '
        f"net ({inputs}) => ({declared}) {{ {body} }}"
    )
    for seed, (name, value) in enumerate(constants.items()):
        array = normal(*value, seed=seed) / 2 if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for output, known in zip(model.graph.output, inferred.graph.output):
        output.type.tensor_type.shape.CopyFrom(known.type.tensor_type.shape)
    onnx.save(model, "net.onnx")
    return model


def inputs_for(model, batch):
    inputs = {}
    for seed, declared in enumerate(model.graph.input):
        tensor = declared.type.tensor_type
        x = normal(*(dim.dim_value or batch for dim in tensor.shape.dim), seed=seed) * 2
        inputs[declared.name] = (
            x if tensor.elem_type == onnx.TensorProto.FLOAT else np.int64(abs(x)) % 3
        )
    return inputs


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
        """An input of which only the shape counts is none of the imported net."""
        model = lockstep.Model(*import_model(path, "imported", **options), threads=1)
        return lockstep.Session(model).run({name: inputs[name] for name in model.inputs})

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

    def step_imported(self, inputs, rate, **options):
        """Imports net.onnx, and gives its y after a step of SGD on the sum of y's squares."""
        net, weights = import_model("net.onnx", "imported", **options)
        Path("train.prototxt").write_text(net.read_text() + SUM_OF_SQUARES)
        Path("solver.prototxt").write_text(SOLVER % rate)
        inputs = {name: np.float32(x) for name, x in inputs.items()}
        solver = lockstep.get_solver("solver.prototxt", weights=str(weights))
        solver.net.feed([inputs])
        solver.step(1)
        solver.net.save("stepped.caffemodel")
        return run_lockstep(net, "stepped.caffemodel", inputs)["y"]
