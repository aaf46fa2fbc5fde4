"""However the ranks are placed on GPUs, they train as the CPU does."""

import random
import re
import struct
from pathlib import Path

from gpu_case import TOP, TRAINER, GpuTest, trainer

SHORT = "max_iter: 6 display: 1 global_batch_size: 7"
LAUNCHER = Path(TRAINER).with_name("launcher")
CONVOLUTION_3D = """net_param {
  layer { name: "data" type: "DummyData" top: "x" top: "y" dummy_data_param {
    shape { dim: [2, 8, 4, 6, 6] } shape { dim: [2, 8, 2, 4, 4] }
    data_filler { type: "gaussian" } } }
  layer { name: "volume" type: "Convolution" bottom: "x" top: "v"
    convolution_param { num_output: 8 kernel_size: 3 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "EuclideanLoss" bottom: "v" bottom: "y" top: "loss" loss_weight: 0.01 }
} base_lr: 0.1 lr_policy: "fixed" random_seed: 1 max_iter: 3 display: 1"""


class Training(GpuTest):
    def test_lenet_on_four_gpus_logs_the_losses_of_the_cpu(self):
        draws = random.Random(1)
        images = struct.pack(">4I", 2051, 99, 28, 28) + draws.randbytes(99 * 28 * 28)
        (self.folder / "images").write_bytes(images)
        (self.folder / "labels").write_bytes(struct.pack(">2I", 2049, 99) + bytes(range(9)) * 11)
        example = self.folder / "examples/fashion_mnist"
        example.mkdir(parents=True)
        (example / "lenet.prototxt").symlink_to(TOP / "examples/fashion_mnist/lenet.prototxt")
        for part in ("train", "test"):
            converter = Path(TRAINER).with_name("convert_mnist_data")
            self.run_with([converter, "images", "labels", example / "data" / part])
        command = [TRAINER, "--solver", TOP / "examples/fashion_mnist/lenet_solver.prototxt"]
        command += ["--set", "max_iter: 5 display: 1 test_initialization: false precision: FP32"]
        log = self.run_with([*command, "--gpu", "all"], ranks=4)
        self.assertIn("4 ranks, connected by NCCL", log)
        self.assertIn("GPU 3, Simulated H100", log)
        self.expect_same_losses(log, self.run_with([*command, "--cpu"]), 6)

    def expect_cpus_run(self, log, transport, *gpus):
        self.assertIn(f"{len(gpus)} ranks, connected by {transport}", log)
        self.assertEqual(re.findall(r"Rank \d: \S+ GPU (\d)", log), list(map(str, gpus)))
        self.expect_same_losses(log, self.run_with(trainer(SHORT, "--cpu")), 7)

    def test_ranks_that_share_a_gpu_go_through_host_memory(self):
        log = self.run_with(trainer(f"{SHORT} device_id: [3, 1, 3]"), ranks=3)
        self.expect_cpus_run(log, "MPI, through host memory", 3, 1, 3)

    def test_each_task_may_see_only_its_own_gpu(self):
        script = 'CUDA_VISIBLE_DEVICES=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$@"'
        log = self.run_with(["sh", "-c", script, "sh", *trainer(SHORT)], ranks=3)
        self.expect_cpus_run(log, "NCCL", 0, 0, 0)

    def test_the_launcher_takes_the_gpus_that_are_named(self):
        log = self.run_with([LAUNCHER, "--include", "localhost:2,3", "--", *trainer(SHORT)])
        self.expect_cpus_run(log, "NCCL", 0, 1)

    def test_a_cudnn_that_gets_3d_convolutions_wrong_takes_fp32_or_is_refused(self):
        (self.folder / "solver.prototxt").write_text(CONVOLUTION_3D)
        on_cpu = self.run_with(trainer("", "--cpu"))
        for version in (90800, 91501):
            log = self.run_with(trainer("", "--gpu", "0"), LOCKSTEP_SIMULATOR_CUDNN=version)
            self.expect_same_losses(log, on_cpu, 4)
        narrow = trainer("precision: BF16", "--gpu", "0")
        log = self.run_with(narrow, status=1, LOCKSTEP_SIMULATOR_CUDNN=91002)
        self.assertRegex(log, r'error: .*"volume".*cuDNN 9.10 can give wrong .* 9.16 or later')
        self.expect_same_losses(
            self.run_with(narrow, LOCKSTEP_SIMULATOR_CUDNN=91600), on_cpu, 4, 2e-2
        )
