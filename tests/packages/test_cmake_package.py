"""`cmake --install` gives a package that works after it is moved."""

import os
import re
import shutil
import unittest
from pathlib import Path

from commands import ON_TWO_RANKS, SOURCE, PackageTest, run

CMAKE = os.environ["CMAKE"]
BUILD = Path(os.environ["LOCKSTEP_BUILD"])
PYTHON = os.environ.get("MODULE_PYTHON")


class CMakePackage(PackageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run(CMAKE, "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved prefix")

    def test_it_holds_the_public_headers_and_no_others(self):
        def headers(root):
            return sorted(path.relative_to(root) for path in root.rglob("*.h"))

        self.assertEqual(headers(self.prefix / "include"), headers(SOURCE / "include"))
        folders = ["bin", "include", "lib", "libexec"]
        self.assertEqual(sorted({*os.listdir(self.prefix)} - {"python"}), folders)

    def test_the_programs_know_their_installed_names(self):
        self.expect_every_program_in(self.prefix / "bin")
        self.expect_own_library(self.prefix / "libexec/lockstep/trainer", self.prefix / "lib")
        usage = run(self.prefix / "bin/lockstep-launcher", "--help")
        self.assertRegex(usage, "nohup lockstep-launcher .* -- lockstep-trainer --solver")

    def test_the_cuda_module_is_found_beside_the_library(self):
        modules = [path.name for path in BUILD.glob("lib/liblockstep_cuda*.so")]
        if not modules:
            self.skipTest("SKIPPED: this build has no CUDA back end")
        trainer = self.prefix / "bin/lockstep-trainer"
        log = run(trainer, "device_query", fails=True, LD_DEBUG="files", CUDA_VISIBLE_DEVICES="-1")
        self.assertIn(f"calling init: {self.prefix}/lib/{modules[0]}", log)

    @unittest.skipUnless(PYTHON, "SKIPPED: it needs LOCKSTEP_PYTHON, and no sanitizer")
    def test_the_module_launches_a_job_with_a_python_layer(self):
        self.expect_python_layers_in(
            self.prefix / "python/lockstep", PYTHON, self.prefix / "python"
        )

    def test_the_example_learns_the_same_on_one_and_two_ranks(self):
        example = shutil.copytree(SOURCE / "examples/cpp_api", self.folder / "example")
        run(CMAKE, "-B", "build", f"-DCMAKE_PREFIX_PATH={self.prefix}", folder=example)
        run(CMAKE, "--build", "build", folder=example)
        program = example / "build/train_and_serve"
        self.expect_own_library(program, self.prefix / "lib")

        def heights(*starter):
            log = run(*starter, program, "solver_mode: CPU", folder=example)
            self.assertIn("2 ranks, connected by MPI" if starter else "1 rank", log)
            found = re.findall(r"height at \((\S+), 0.5\): (\S+)", log)
            return {float(x): float(height) for x, height in found}

        alone, together = heights(), heights(*ON_TWO_RANKS)
        self.assertEqual(len(alone), 4)
        for x, height in alone.items():
            self.assertAlmostEqual(height, x * x + 0.25, delta=0.05)
            self.assertAlmostEqual(height, together[x], delta=2e-4)

    def test_a_build_that_lacks_libraries_names_them_all(self):
        absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("MPI", "HDF5", "fmt")]
        log = run(CMAKE, "-S", SOURCE, "-B", self.folder / "lacking", *absent, fails=True)
        self.assertIn("apt-get install libopenmpi-dev libfmt-dev libhdf5-dev", log)


if __name__ == "__main__":
    unittest.main()
