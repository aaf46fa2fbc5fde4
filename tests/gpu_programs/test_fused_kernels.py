"""Compiling fused kernels, and keeping them on disk."""

from gpu_case import GpuTest, trainer

SHORT = "max_iter: 4 display: 1 global_batch_size: 6 snapshot_after_train: false"


class FusedKernels(GpuTest):
    def train(self, changes="", ranks=0, cache="cache", **variables):
        command = trainer(f"{SHORT} {changes}", "--gpu", "all" if ranks else "0")
        return self.run_with(command, ranks, LOCKSTEP_CACHE_DIR=cache, **variables)

    def cached(self):
        """When each file was written."""
        return {file: file.stat().st_mtime_ns for file in self.folder.glob("cache/kernels/*")}

    def expect_cpus_losses(self, log):
        self.expect_same_losses(log, self.run_with(trainer(SHORT, "--cpu")), 5)

    def test_without_fusion_nothing_is_generated(self):
        self.expect_cpus_losses(self.train("fuse: false"))
        self.assertEqual(self.cached(), {})

    def test_ranks_fill_one_cache_and_later_runs_compile_only_what_is_damaged(self):
        self.expect_cpus_losses(self.train(ranks=3))
        self.assertEqual({file.suffix for file in self.cached()}, {".kernel"})
        cut, changed, swapped, *whole = self.cached()
        cut.write_bytes(cut.read_bytes()[:-100])
        changed.write_bytes(changed.read_bytes().replace(b"ret;", b"nop;"))
        swapped.write_bytes(whole[0].read_bytes())
        before = self.cached()
        self.expect_cpus_losses(self.train(ranks=3))
        stored = {file for file, time in self.cached().items() if time != before.get(file)}
        self.assertEqual(stored, {cut, changed, swapped})

    def test_a_cache_that_cannot_be_written_only_costs_time(self):
        self.expect_cpus_losses(self.train(cache="list.txt/cache"))

    def test_each_kind_of_card_gets_code_of_its_own(self):
        for capability in (90, 100):
            self.train("precision: BF16", LOCKSTEP_SIMULATOR_CAPABILITY=capability)
        targets = {file.read_bytes().partition(b".target ")[2].split()[0] for file in self.cached()}
        self.assertEqual(targets, {b"sm_90", b"sm_100"})

    def test_a_card_that_nvrtc_does_not_know_trains_without_fusion(self):
        log = self.train(status=1, LOCKSTEP_SIMULATOR_CAPABILITY=990)
        self.assertRegex(log, r"error: .*NVRTC .* cannot compile .*sm_990.*`fuse: false`")
        self.expect_cpus_losses(self.train("fuse: false", LOCKSTEP_SIMULATOR_CAPABILITY=990))
