"""The launches and bytes of full-size steps in BF16, and the machine code that moves the bytes."""

import json

import machine_code
from gpu_case import BUILD, SIMULATE, GpuTest

(MODULE,) = (BUILD / "lib").glob("liblockstep_cuda*.so")
LIBRARY_CALLS = ("cuDNN", "cuBLASLt")

# Lower a budget when a change does better. The kernels are those that a cold cache compiles.
RESNET50 = {"launches": 601, "gigabytes": 91, "generated kernels": 24}
GPT2 = {"launches": 403, "gigabytes": 53, "generated kernels": 20}


class Budgets(GpuTest):
    def expect_step_within(self, budgets, net, batch):
        cache = self.folder / "cache"
        command = self.benchmark(net, f"precision: BF16 global_batch_size: {batch} max_iter: 4")
        self.run_with([SIMULATE, "--count", "step.json", *command], LOCKSTEP_CACHE_DIR=cache)
        step = json.loads((self.folder / "step.json").read_text())
        counts = {
            "launches": step["launches"],
            "gigabytes": step["bytes"] / 1e9,
            "generated kernels": len(list(cache.glob("kernels/*"))),
        }
        print(f"{net}: {counts}")
        for figure, budget in budgets.items():
            with self.subTest(figure):
                self.assertLessEqual(counts[figure], budget)

        if not machine_code.HAS_TOOLS:
            self.skipTest("SKIPPED: the machine code, without cuobjdump, nvdisasm and c++filt")
        heavy = [
            name
            for name, kernel in step["kernels"].items()
            if kernel["bytes"] > step["bytes"] / 100 and not name.startswith(LIBRARY_CALLS)
        ]
        self.assertGreater(len(heavy), 3)
        for name in heavy:
            with self.subTest(name):
                self.expect_streaming_code(name, cache)

    def expect_streaming_code(self, name, cache):
        if name.startswith("fused_"):
            code = machine_code.generated_kernel(name, cache)
        else:
            code = self.compiled(name)
        self.assertFalse(code.spills())
        self.assertFalse(code.converts_fp16())
        self.assertGreaterEqual(code.wide_loads_in_flight(), 4)

    def compiled(self, name):
        code = machine_code.compiled_kernel(name, MODULE)
        if not code.instructions:
            self.skipTest(f"SKIPPED: {name}, since this build has no machine code of it for sm_90")
        return code

    def test_resnet50_with_a_batch_of_256(self):
        self.expect_step_within(RESNET50, "resnet50", 256)

    def test_gpt2_with_16_sequences_of_1024_tokens(self):
        self.expect_step_within(GPT2, "gpt2", 16)

    def test_the_kernel_for_any_type_would_fail_these_checks(self):
        if not machine_code.HAS_TOOLS:
            self.skipTest("SKIPPED: the machine code, without cuobjdump, nvdisasm and c++filt")
        code = self.compiled("map<Elementwise, 4>")
        self.assertTrue(code.converts_fp16())
        self.assertEqual(code.wide_loads_in_flight(), 1)
