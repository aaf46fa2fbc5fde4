"""Small nets, a folder for each test, and jobs."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import lockstep
import numpy as np

HERE = Path(__file__).resolve().parent
PROGRAMS = Path(lockstep.__file__).parent / "bin"
ON_GPU = os.environ.get("LOCKSTEP_TEST_DEVICE") == "gpu"
FILLERS = 'weight_filler { type: "xavier" } bias_filler { type: "gaussian" std: 0.1 }'


def layer(name, kind, bottoms="", tops=None, rest=""):
    wires = [f'bottom: "{b}"' for b in bottoms.split()]
    wires += [f'top: "{t}"' for t in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {rest} }}\n'


def inputs(**shapes):
    dims = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("input", "Input", "", " ".join(shapes), f"input_param {{ {dims} }}")


def dense(name, bottom, count):
    settings = f"inner_product_param {{ num_output: {count} {FILLERS} }}"
    return layer(name, "InnerProduct", bottom, name, settings)


def python(name, kind, bottoms="", tops=None, rest="", text=""):
    settings = f'python_param {{ module: "sample_layers" layer: "{kind}" param_str: "{text}" }}'
    return layer(name, "Python", bottoms, tops, f"{settings} {rest}")


NOISE = layer(
    "data",
    "DummyData",
    tops="x y",
    rest="dummy_data_param { shape { dim: [5, 3] } shape { dim: [5, 2] } "
    'data_filler { type: "gaussian" } }',
)
CONSTANT = NOISE.replace('type: "gaussian"', "value: 1")
FED = inputs(x=(5, 3), y=(5, 2))
BODY = dense("hidden", "x", 4) + layer("tanh", "TanH", "hidden", "hidden")
BODY += dense("out", "hidden", 2)
NORMED = BODY.replace(
    'layer { name: "tanh"', layer("bn", "BatchNorm", "hidden", "hidden") + 'layer { name: "tanh"'
)
LOSS = layer("loss", "EuclideanLoss", "out y")
PYTHON_LOSS = python("loss", "EuclideanLoss", "out y", rest="loss_weight: 1")


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def weights_of(net):
    return np.concatenate([blob.data.ravel() for blobs in net.params.values() for blob in blobs])


def by_formula(net, x, y):
    """The blobs and gradients of BODY and LOSS."""
    (w1, b1), (w2, b2) = ([blob.data.copy() for blob in net.params[n]] for n in ("hidden", "out"))
    hidden = np.tanh(x @ w1.T + b1)
    out = hidden @ w2.T + b2
    d_out = (out - y) / len(x)
    d_hidden = d_out @ w2 * (1 - hidden**2)
    loss = np.sum((out - y) ** 2) / len(x) / 2
    return {
        **{"hidden": hidden, "out": out, "loss": loss, "d_out": d_out, "d_hidden": d_hidden},
        **{"d_x": d_hidden @ w1, "d_w1": d_hidden.T @ x, "d_w2": d_out.T @ hidden},
    }


def run(*command, ranks=1, check=True):
    starter = [os.environ.get("MPIRUN", "mpirun"), "-np", ranks] if ranks > 1 else []
    path = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [str(word) for word in (*starter, *command)],
        env={**os.environ, **threads, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=150,
    )
    if check and done.returncode != 0:
        raise AssertionError(f"status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def training_log(solver, *flags, ranks=1):
    """All that `trainer train` logs, whatever level the tests run at."""
    trainer = ("env", "GLOG_minloglevel=0", PROGRAMS / "trainer")
    return run(*trainer, "train", "--solver", solver, *flags, ranks=ranks).stderr


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        lockstep.set_mode_gpu() if ON_GPU else lockstep.set_mode_cpu()
        lockstep.set_random_seed(1)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def net(self, text, phase=lockstep.TEST, **options):
        return lockstep.Net(self.write("net.prototxt", text), phase, precision="FP32", **options)

    def solver_file(self, net, fields="", name="solver", momentum=0.9):
        common = 'base_lr: 0.1 lr_policy: "fixed" max_iter: 10 random_seed: 3'
        common += "" if "precision" in fields else " precision: FP32"
        common += " solver_mode: GPU" if ON_GPU else " solver_mode: CPU"
        text = f"net_param {{ {net} }} {common} momentum: {momentum} {fields}"
        return self.write(f"{name}.prototxt", text)

    def solver(self, net, fields="", **options):
        return lockstep.get_solver(self.solver_file(net, fields), **options)

    def script(self, text, *arguments, **options):
        return run(sys.executable, "-B", self.write("script.py", text), *arguments, **options)

    def close(self, actual, wanted):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)

    def refuses(self, words):
        return self.assertRaisesRegex(lockstep.Error, words)
