"""GPT-2 in stages gives the logits and the text that `transformers` does."""

import json
import re

import lockstep
from lockstep import models
from support import FIXTURES, PROMPTS, ScriptTest, expected

CHECKPOINT = FIXTURES / "gpt2"
GENERATE = "pipeline_gpt2/generate.py"


class PipelineTest(ScriptTest):
    def generate(self, *flags, checkpoint=CHECKPOINT):
        output = self.script(
            GENERATE, *PROMPTS, "--checkpoint", checkpoint, "--new_tokens=8", *flags
        )
        return output.removesuffix("\n").split("\n---\n")

    def wanted_texts(self):
        return json.loads((CHECKPOINT / "expected.json").read_text())["texts"]

    def test_stages_give_the_logits_of_the_whole(self):
        net, arrays = self.folder / "net.prototxt", expected("gpt2")
        models.load(CHECKPOINT).language_model().write(net)
        for stages in (2, 3):
            with self.subTest(stages=stages):
                pipeline = lockstep.Pipeline(net, CHECKPOINT, devices=[None] * stages)
                logits = pipeline.run({"input_ids": arrays["input_ids"]}, micro_batch=2)["logits"]
                self.assert_close(logits, arrays["logits"], 2e-5)

    def test_any_number_of_stages_generates_the_likeliest_text(self):
        for stages in (1, 2, 3):
            with self.subTest(stages=stages):
                self.assertEqual(self.generate("--stages", stages), self.wanted_texts())
                self.assertEqual(len(re.findall("Stage . holds", self.messages.getvalue())), stages)

    def test_each_text_ends_at_its_own_end_token(self):
        vocabulary = json.loads((CHECKPOINT / "tokenizer.json").read_text())["model"]["vocab"]
        texts = self.generate(checkpoint=self.edited("gpt2", eos_token_id=vocabulary["small"]))
        self.assertEqual(texts, [text.split(" small")[0] for text in self.wanted_texts()])
        self.assertNotEqual(texts, self.wanted_texts())

    def test_sampling_follows_the_seed(self):
        first, again, other = (self.generate("--temperature=1", "--seed", n) for n in (1, 1, 2))
        self.assertEqual(first, again)
        self.assertNotEqual(first, other)

    def test_text_that_would_outgrow_the_model_is_refused(self):
        arguments = ["a cat", "--checkpoint", CHECKPOINT, "--new_tokens", 15]
        self.refused("exceed the model's 16 positions", GENERATE, *arguments)
