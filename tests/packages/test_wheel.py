"""What pip installs works outside the checkout.

scripts/test-packages runs this in environments where pip has built Lockstep. With LOCKSTEP_BUILD,
pip makes the wheel from that finished build instead, which takes seconds.
"""

import contextlib
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import sysconfig
import time
import unittest
from pathlib import Path

import numpy
from commands import ON_TWO_RANKS, SOURCE, VERSION, PackageTest, run
from PIL import Image

LENET = Path("examples/fashion_mnist")
TRAIN = ["lockstep-trainer", "--cpu", "--solver", LENET / "lenet_solver.prototxt", "--set"]


def install_finished_build(venv):
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps"]
    wheels = venv.with_name("wheels")
    build = [*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", wheels, SOURCE]
    run(*build, SKBUILD_CMAKE_SOURCE_DIR="tests/packages/prebuilt")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(*pip, "--python", venv / "bin/python", "install", *offline, *wheels.iterdir())
    # It borrows NumPy and Protobuf from here.
    (next(venv.glob("lib/*/site-packages")) / "tests.pth").write_text(sysconfig.get_path("purelib"))


def bars(labels):
    """Noisy images with a bright bar, whose height tells the class."""
    images = numpy.random.default_rng(len(labels)).integers(0, 64, (len(labels), 28, 28), "u1")
    for image, label in zip(images, labels):
        image[3 + 2 * label : 5 + 2 * label] = 255
    return images


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.tobytes())


def deploy_net(training_net):
    body = re.search(r'layer {\s+name: "conv1".*(?=layer { name: "loss")', training_net, re.S)[0]
    return f'input: "data" input_dim: [1, 1, 28, 28]\n{body}'


class Wheel(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.venv = Path(sys.prefix)
        if "LOCKSTEP_BUILD" in os.environ:
            cls.venv = cls.folder / "a venv"
            install_finished_build(cls.venv)
        cls.package = next(cls.venv.glob("lib/*/site-packages/lockstep"))
        os.environ["PATH"] = f"{cls.venv}/bin:{os.environ['PATH']}"
        os.environ.pop("PYTHONPATH", None)
        os.chdir(cls.folder)

        LENET.mkdir(parents=True)
        for name in ("lenet.prototxt", "lenet_solver.prototxt"):
            (LENET / name).write_text((SOURCE / LENET / name).read_text())
        labels = numpy.arange(100, dtype="u1") % 10
        write_idx(Path("labels"), labels)
        write_idx(Path("images"), bars(labels))
        for name in ("train", "test"):
            run("lockstep-convert_mnist_data", "images", "labels", LENET / "data" / name)

    def test_every_program_is_on_the_path(self):
        self.expect_every_program_in(self.venv / "bin")
        self.expect_own_library(self.package / "bin/trainer", self.package / "lib")

    def test_the_module_has_the_version_of_the_programs(self):
        script = "import importlib.metadata as m, lockstep as l\n"
        script += "print(m.version('lockstep'), l.__version__, l.__path__[0])"
        self.assertEqual(run("python", "-c", script), f"{VERSION} {VERSION} {self.package}\n")
        self.expect_own_library(next(self.package.glob("_core*.so")), self.package / "lib")

    def test_lenet_trains_on_two_ranks_and_the_predictor_runs_it(self):
        log = run(*ON_TWO_RANKS, *TRAIN, 'max_iter: 30 snapshot_prefix: "lenet"')
        self.assertRegex(log, "2 ranks, connected by MPI(?s:.*)Optimization Done")

        Path("deploy.prototxt").write_text(deploy_net((LENET / "lenet.prototxt").read_text()))
        labels = [3, 1, 4, 1, 5, 9, 2, 6, 8, 7, 0]
        numpy.save("unseen.npy", bars(labels)[:, None].astype("f4") / 256)
        model = ["--model", "deploy.prototxt", "--weights", "lenet_iter_30.caffemodel"]
        run("lockstep-predictor", "--cpu", *model, "--input", "unseen.npy", "--output", "out")
        (part,) = Path("out/scores").glob("*.npy")
        self.assertEqual(numpy.load(part).argmax(1).tolist(), labels)

    def test_a_pretrained_model_is_tuned_and_run(self):
        for label, images in enumerate(bars([1] * 4 + [8] * 4).reshape(2, 4, 28, 28)):
            Path(f"photos/bar {label}").mkdir(parents=True)
            for number, image in enumerate(images):
                Image.fromarray(image).save(f"photos/bar {label}/{number}.png")
        shutil.copytree(SOURCE / "tests/models/fixtures/timm_resnet", "resnet")
        tune = ["--model=resnet", "--data=photos", "--output=run", "--steps=2", "--batch_size=4"]
        run("lockstep-launcher", "--np", "2", "--", "lockstep", "finetune", "--cpu", *tune)
        self.assertIn("<style>body {", Path("run/report.html").read_text())
        given = ["--cpu", "--model=run/model", "--input=photos"]
        self.assertIn("bar 0/0.png: bar ", run("lockstep", "predict", *given, "--output=scores"))
        run("lockstep", "embed", *given, "--output=vectors")
        self.assertEqual(numpy.load("vectors/embeddings/embeddings_0.npy").shape, (8, 8))

    def test_the_module_launches_a_job_with_a_python_layer(self):
        self.expect_python_layers_in(self.package, "python")

    def terminate_in_training(self, prefix, *starter):
        """Returns the exit status."""
        log = Path(f"{prefix}.log")
        command = [*starter, *TRAIN, f'max_iter: 5000 display: 1 snapshot_prefix: "{prefix}"']
        with contextlib.ExitStack() as stack:
            output = stack.enter_context(log.open("w"))
            job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            stack.callback(job.kill)
            while "Iteration 1 " not in log.read_text():
                self.assertIsNone(job.poll(), log.read_text())
                time.sleep(0.02)
            job.send_signal(signal.SIGTERM)
            status = job.wait(60)
        self.assertIn("Stopped on request", log.read_text())
        self.assertEqual(len(list(Path().glob(f"{prefix}_iter_*.solverstate"))), 1)
        return status

    def test_sigterm_gives_a_snapshot(self):
        self.assertEqual(self.terminate_in_training("alone"), 0)
        launcher = ["lockstep-launcher", "--np", "2", "--"]
        self.assertEqual(self.terminate_in_training("launched", *launcher), 75)


if __name__ == "__main__":
    unittest.main()
