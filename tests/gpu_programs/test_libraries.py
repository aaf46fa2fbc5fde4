"""Which module and libraries a host gets, and what is said when they do not suit it."""

import re
import shutil
from pathlib import Path

from gpu_case import BUILD, TRAINER, GpuTest

DOCTOR = [TRAINER, "doctor"]
(MODULE,) = BUILD.glob("lib/liblockstep_cuda*.so")
UNFUSED = "Attention is not fused"


def files_in(report):
    return dict(re.findall(r"^ +(\S.*?): .* \((/.*)\)$", report, re.MULTILINE))


class Libraries(GpuTest):
    def test_doctor_names_each_librarys_file_and_each_gpu(self):
        report = self.run_with([*DOCTOR, "--gpu", "all"], ranks=2)
        files = files_in(report)
        for name, file in {
            "NVIDIA driver": "libcuda.so",
            "CUDA back end": MODULE.name,
            "CUDA runtime": "libcudart.so",
            "cuDNN": "libcudnn.so",
            "cuBLASLt": "libcublasLt.so",
            "NCCL": "libnccl.so",
            "NVRTC": "libnvrtc.so",
            "NVRTC's built-ins": "libnvrtc-builtins.so",
        }.items():
            self.assertTrue(Path(files[name]).name.startswith(file), report)
            self.assertTrue(Path(files[name]).exists(), report)
        self.assertRegex(
            report, r"GPU 3: Simulated H100, sm_90, \d+ of 81079 MiB free, .* has code"
        )
        self.assertIn("All-reduce: correct", report)
        self.assertNotIn("PROBLEM: no GPU", report)

    def test_each_lack_of_a_usable_gpu_has_its_cause(self):
        def refusal(**variables):
            log = self.run_with([*DOCTOR, "--gpu", "0"], status=1, **variables)
            self.assertIn("PROBLEM: ", log)
            return log

        self.assertIn("driver supports CUDA 11.4", refusal(LOCKSTEP_SIMULATOR_DRIVER=11040))
        self.assertIn('"7" leaves no GPU visible', refusal(CUDA_VISIBLE_DEVICES=7))
        self.assertRegex(
            refusal(LOCKSTEP_SIMULATOR_CAPABILITY=37),
            r"has no code for it\n +PROBLEM: GPU 0 \(Simulated H100, sm_37\) is too old",
        )
        stubs = self.folder / "stubs"
        stubs.mkdir()
        (stubs / "libcuda.so.1").symlink_to((BUILD / "simulator/stub").resolve())
        self.assertIn("the CUDA toolkit's stub", refusal(LD_PRELOAD="", LD_LIBRARY_PATH=stubs))
        # This machine may have a real driver.
        self.assertRegex(
            refusal(LD_PRELOAD="", CUDA_VISIBLE_DEVICES=-1),
            "there is no NVIDIA driver|leaves no GPU visible",
        )

    def test_the_module_suits_the_driver_the_cards_and_cudnn(self):
        """A copy of the build's module stands for the other one."""
        shutil.copy(BUILD / "lib/liblockstep.so", self.folder)
        for major in (12, 13):
            shutil.copy(MODULE, self.folder / f"liblockstep_cuda{major}.so")

        def chosen(driver, capability, cudnn=13000):
            # The stand-in may be refused by the card, which doctor says after it has named it.
            script = f'LD_PRELOAD="$LD_PRELOAD:{self.folder}/liblockstep.so" "$@"; true'
            report = self.run_with(
                ["sh", "-c", script, "-", *DOCTOR],
                LOCKSTEP_SIMULATOR_DRIVER=driver,
                LOCKSTEP_SIMULATOR_CAPABILITY=capability,
                LOCKSTEP_SIMULATOR_CUDA_OF_CUDNN=cudnn,
            )
            return Path(files_in(report)["CUDA back end"]).stem[-2:]

        self.assertEqual([chosen(13000, 90), chosen(13010, 75)], ["13", "13"])
        self.assertEqual([chosen(12020, 90), chosen(13000, 70)], ["12", "12"])
        self.assertEqual(chosen(13000, 90, cudnn=12080), "12")
        (self.folder / "liblockstep_cuda13.so").write_text("As if its libraries were missing.")
        self.assertEqual(chosen(13000, 90), "12")


class Attention(GpuTest):
    def gpt(self, precision, **variables):
        changes = f"max_iter: 1 global_batch_size: 1 precision: {precision}"
        return self.run_with(self.benchmark("mini_gpt", changes), **variables)

    def test_cudnn_really_compiles_it_in_both_directions(self):
        self.assertNotIn(UNFUSED, self.gpt("BF16", LOCKSTEP_SIMULATOR_COMPILES=1))

    def test_in_tf32_it_is_composed_and_says_so_once(self):
        (line,) = re.findall(f"{UNFUSED}.*", self.gpt("TF32"))
        self.assertIn("BF16", line)

    def test_without_a_compiler_only_an_unfused_net_trains_and_the_error_says_so(self):
        files = files_in(self.run_with(DOCTOR))
        nvrtc, builtins = Path(files["NVRTC"]), Path(files["NVRTC's built-ins"])
        major, minor = re.search(r"\.so\.(\d+)\.(\d+)", builtins.name).groups()
        # An empty file ends the loader's search.
        (self.folder / f"libnvrtc-builtins.so.{major}.{minor}").touch()
        shutil.copy(nvrtc, self.folder / f"libnvrtc.so.{major}")
        preload = f'LD_PRELOAD="$LD_PRELOAD:{self.folder}/libnvrtc.so.{major}" "$@"'

        def train(changes, status):
            command = self.benchmark("mini_gpt", f"max_iter: 1 global_batch_size: 1 {changes}")
            folders = {"LD_LIBRARY_PATH": self.folder, "LOCKSTEP_CACHE_DIR": self.folder}
            return self.run_with(["sh", "-c", preload, "-", *command], status=status, **folders)

        log = train("precision: BF16", status=1)
        self.assertRegex(log, f"{UNFUSED}.*could not compile it.*NVRTC")
        self.assertRegex(log, r"(?s)error: .*could not compile a fused kernel.*`fuse: false`")
        train("precision: BF16 fuse: false", status=0)
