"""A small project in a temporary folder, and trainer jobs that a test can watch and signal."""

import contextlib
import os
import random
import re
import shlex
import signal
import socket
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

TRAINER = str(Path(os.environ["LOCKSTEP_BIN"]).resolve() / "trainer")
RESTARTER = [str(Path(TRAINER).with_name("launcher")), "--np", "2", "--max_restarts", "2", "--"]
MPIRUN = os.environ["MPIRUN"]
HOST = socket.gethostname()
ON_GPU = os.environ.get("LOCKSTEP_TEST_DEVICE") == "gpu"
DEVICE_FLAG = "--gpu=all" if ON_GPU else "--cpu"
FOREVER = "max_iter: 2000000000"

NET = """name: "smooth"
layer { name: "data" type: "ImageData" top: "data" top: "label"
  image_data_param { source: "list.txt" batch_size: 4 shuffle: true }
  transform_param { crop_size: 8 mirror: true mean_value: 128 scale: 0.02 } }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
  inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "label" top: "accuracy"
  include { phase: TEST } }
"""
SOLVER = f"""net: "net.prototxt" solver_mode: {"GPU" if ON_GPU else "CPU"} precision: FP32
random_seed: 1 deterministic: true
base_lr: 0.001 lr_policy: "fixed" momentum: 0.9 max_iter: 20 display: 50 snapshot_prefix: "run"
"""


def write_bitmap(path, side, seed):
    pixels = random.Random(seed).randbytes(3 * side * side)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, side, side, 1, 24)
    path.write_bytes(header + pixels)


def write_project(folder):
    folder.mkdir(exist_ok=True)
    for i in range(30):
        write_bitmap(folder / f"{i}.bmp", 12, i)
    (folder / "list.txt").write_text("".join(f"{i}.bmp {i % 4}\n" for i in range(30)))
    (folder / "net.prototxt").write_text(NET)
    (folder / "solver.prototxt").write_text(SOLVER)


def trainer(changes="", *flags):
    return [TRAINER, "--solver", "solver.prototxt", "--set", changes, *flags]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for {what()}")
        time.sleep(0.01)
    return result


class Job:
    """Its processes are known by a variable that only they inherit."""

    def __init__(self, command, folder, **options):
        descriptor, self.log_path = tempfile.mkstemp(".log", dir=folder)
        self.mark = f"JOB_UNDER_TEST={self.log_path}".encode()
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            env={"OMP_NUM_THREADS": "1", **os.environ, "JOB_UNDER_TEST": self.log_path},
            **options,
        )
        os.close(descriptor)

    @property
    def log(self):
        return Path(self.log_path).read_text(errors="replace")

    def processes(self):
        """The environment of each, by process id."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                variables = (entry / "environ").read_bytes().split(b"\0")
                if self.mark in variables:
                    found[int(entry.name)] = variables
        return found

    def rank(self, number):
        marks = {f"{name}={number}".encode() for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK")}
        return next((pid for pid, own in self.processes().items() if marks & set(own)), None)

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), lambda: f"{pattern}:\n{self.log}")

    def finish(self, seconds=120):
        """Returns the exit status, once all of its processes are gone."""
        wait_until(
            lambda: self.process.poll() is not None and not self.processes(),
            lambda: f"the end of the job:\n{self.log[-3000:]}",
            seconds,
        )
        return self.process.returncode

    def signal_all(self, number):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()


class JobTest(unittest.TestCase):
    def setUp(self):
        temporary = tempfile.TemporaryDirectory(prefix="lockstep-")
        self.addCleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        write_project(self.folder)

    def start(self, command, ranks=2, **options):
        """No ranks means no mpirun."""
        job = Job(
            [MPIRUN, "-np", str(ranks), *command] if ranks else command, self.folder, **options
        )
        self.addCleanup(job.kill)
        return job

    def start_unlike(self, first, second):
        """A command for each of two ranks. Debian 13's mpirun crashes on its own `a : b`."""
        is_first = '[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 0 ]'
        script = f"{is_first} && exec {shlex.join(first)}; exec {shlex.join(second)}"
        return self.start(["sh", "-c", script])

    def run_to_end(self, command, ranks=2):
        job = self.start(command, ranks)
        self.assertEqual(job.finish(), 0, job.log)
        return job.log

    def expect_one_error(self, job, seconds, *patterns):
        self.assertNotEqual(job.finish(seconds), 0, job.log)
        errors = re.findall("^error: .*", job.log, re.MULTILINE)
        self.assertEqual(len(errors), 1, job.log)
        for pattern in patterns:
            self.assertRegex(errors[0], pattern)

    def snapshots(self, prefix="run"):
        states = self.folder.glob(f"{prefix}_iter_*.solverstate*")
        return sorted(int(re.findall(r"_iter_(\d+)", state.name)[-1]) for state in states)

    def expect_newest_snapshot_loads(self):
        newest = self.snapshots()[-1]
        log = self.run_to_end(trainer(f"max_iter: {newest}", "--resume"), ranks=0)
        self.assertIn(f"Resuming from run_iter_{newest}.solverstate", log)

    def weights(self, name):
        return (self.folder / f"{name}.caffemodel").read_bytes()
