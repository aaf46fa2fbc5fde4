"""What each release's commands stored is finished. No archive in `stored` is ever rewritten."""

import shutil
from pathlib import Path

from safetensors.numpy import load_file
from store_outputs import EMBED, FINETUNE, GENERATE
from support import TEXTS, ScriptTest

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


class StoredOutputsTest(ScriptTest):
    def releases(self):
        """Makes each archive's contents the test's folder in turn."""
        self.assertTrue(ARCHIVES)
        scratch = self.folder
        for archive in ARCHIVES:
            self.folder = scratch / archive.name
            shutil.unpack_archive(archive, self.folder)
            yield

    def test_only_the_missing_answers_are_generated(self):
        for _ in self.releases():
            stored = self.lines("answers/metadata/*"), self.lines("answers/failures.jsonl")
            for file in self.folder.glob("answers/*/*_2.jsonl"):
                file.unlink()
            self.assertIn("2 computed, and 5 kept", self.lockstep(*GENERATE))
            self.assertEqual(self.lines("answers/metadata/*"), stored[0])
            self.assertEqual(self.lines("answers/failures.jsonl"), stored[1])

    def test_only_a_new_text_is_embedded(self):
        for _ in self.releases():
            stored = self.rows("embedded/embeddings")
            with (self.folder / "texts.txt").open("a") as texts:
                texts.write("\nthe blue dog")
            self.assertIn(f"1 computed, and {len(TEXTS)} kept", self.lockstep(*EMBED))
            self.assert_close(self.rows("embedded/embeddings")[:-1], stored, 0)

    def test_a_run_goes_on_to_its_adapter(self):
        for _ in self.releases():
            adapter = self.folder / "run/adapter/adapter_model.safetensors"
            stored = load_file(adapter)
            for file in (adapter, *self.folder.glob("run/snapshots/*_iter_10.*")):
                file.unlink()
            self.assertIn("at iteration 5", self.lockstep(*FINETUNE))
            trained = load_file(adapter)
            self.assertEqual(set(trained), set(stored))
            for name, tensor in trained.items():
                self.assert_close(tensor, stored[name], 1e-5)
