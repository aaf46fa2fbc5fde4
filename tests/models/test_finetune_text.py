"""`lockstep finetune` trains language models as transformers and PEFT do."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time

import lockstep
import numpy as np
from lockstep import models
from lockstep.commands.text_examples import labelled_tokens, parse
from lockstep.models.chat import ChatTokenizer
from safetensors.numpy import load_file, save_file
from support import CHATS, DECODER_SETTINGS, DEVICE, FIXTURES, SENTENCES, ScriptTest, expected
from tokenizers.processors import TemplateProcessing

LLAMA, ADAPTER = FIXTURES / "llama", ("--adapter", FIXTURES / "llama" / "adapter")
# The recipe of make_fixtures.py.
AS_PYTORCH = ["--steps=10", "--batch_size=4", "--no_shuffle", "--eval_data=none"]
AS_PYTORCH += ["--learning_rate=0.003", "--schedule=constant", "--warmup_steps=0"]
AS_PYTORCH += ["--weight_decay=0.1"]
LLAMA_8B = {
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}


class TextTest(ScriptTest):
    def setUp(self):
        super().setUp()
        self.write_lines("chats.jsonl", [{"messages": chat} for chat in CHATS])

    def write_lines(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def words(self, *flags, model=LLAMA, data="chats.jsonl", output="run"):
        return "finetune", "--model", model, "--data", data, "--output", output, *flags

    def curve(self, name="train/loss", run="run"):
        lines = self.lines(f"{run}/metrics.jsonl")
        return np.array(list({x["iteration"]: x[name] for x in lines if name in x}.values()))

    def logits(self, folder):
        weights = models.load(folder).language_model().write(self.folder / "net.prototxt")
        model = lockstep.Model(self.folder / "net.prototxt", weights, threads=1)
        return lockstep.Session(model).run({"input_ids": expected("llama")["input_ids"]})["logits"]

    def assert_adapter_is_pefts(self, run="run"):
        arrays, saved = (
            expected("llama"),
            load_file(self.folder / run / "adapter/adapter_model.safetensors"),
        )
        self.assert_near(self.curve(run=run), arrays["lora_losses"], 1e-4)
        self.assertEqual(set(saved), {name for name in arrays if name.startswith("base_model.")})
        for name, tensor in saved.items():
            self.assert_near(tensor, arrays[name], 1e-4)


class FamiliesTest(TextTest):
    def test_each_family_and_rotation_has_the_logits_of_transformers(self):
        for family, changes in DECODER_SETTINGS.items():
            for number, settings in enumerate(changes):
                with self.subTest(family, **settings):
                    logits = self.logits(self.edited(family, **settings))
                    self.assert_near(logits, expected(family)[f"logits_{number}"], 1e-4)

    def test_mistral_takes_each_layers_kind_of_attention(self):
        logits = self.logits(self.edited("mistral", layer_types=["full_attention"] * 2))
        self.assert_near(logits, expected("mistral")["logits_1"], 1e-4)

    def test_a_stored_head_outranks_the_setting_that_ties_it(self):
        logits = self.logits(self.edited("mistral", tie_word_embeddings=True))
        self.assert_near(logits, expected("mistral")["logits_0"], 1e-4)

    def test_other_settings_are_refused_by_name(self):
        for settings, message in [
            ({"model_type": "gemma2"}, '"model_type" is "gemma2"'),
            ({"architectures": ["LlamaForSequenceClassification"]}, '"architectures"'),
            ({"rope_parameters": {"rope_type": "dynamic"}}, '"rope_type" is "dynamic"'),
            ({"rope_scaling": {"type": "yarn", "factor": 2, "mscale": 1}}, '"mscale" is 1'),
            ({"is_causal": False}, '"is_causal" is false'),
            ({"partial_rotary_factor": 0.5}, '"partial_rotary_factor" is 0.5'),
            ({"quantization_config": {"bits": 4}}, '"quantization_config"'),
            ({"num_hidden_layers": 1}, "layers.1.* by config.json it is not there"),
            ({"tie_word_embeddings": False}, '"lm_head.weight" is missing'),
        ]:
            self.command_refused(message, *self.words(model=self.edited("llama", **settings)))
        self.assertFalse((self.folder / "run").exists())


class OnEachDeviceTest(TextTest):
    def test_lora_has_the_losses_and_the_adapter_of_peft(self):
        self.in_process(*self.words(*AS_PYTORCH, *ADAPTER, "--merge"))
        self.assert_adapter_is_pefts()
        self.assert_near(
            self.logits(self.folder / "run/model"), expected("llama")["lora_logits"], 2e-4
        )
        (snapshot,) = self.folder.glob("run/snapshots/*_10.safetensors")
        self.assertTrue(all("lora_" in name for name in load_file(snapshot)))

    def test_sharded_lora_has_them_too(self):
        flags = *AS_PYTORCH, *ADAPTER, "--shard=weights", "--micro_batch_size=1"
        self.assertIn("Sharding: WEIGHTS", self.lockstep(*self.words(*flags), ranks=2))
        self.assert_adapter_is_pefts()

    def test_all_weights_train_as_in_pytorch_on_any_ranks(self):
        self.in_process(*self.words(*AS_PYTORCH, output="alone"))
        self.lockstep(*self.words(*AS_PYTORCH, "--shard=optimizer"), ranks=2)
        for run in ("alone", "run"):
            self.assert_near(self.curve(run=run), expected("llama")["whole_losses"], 1e-4)
            logits = self.logits(self.folder / run / "model")
            self.assert_near(logits, expected("llama")["whole_logits"], 2e-4)


class RunTest(TextTest):
    def test_the_default_run_validates_and_leaves_an_adapter(self):
        self.write_lines("texts.jsonl", [{"text": text} for text in SENTENCES * 10])
        flags = "--lora_rank=2", "--lora_targets=q_proj,mlp.up_proj", "--learning_rate=0.02"
        log = self.lockstep(*self.words(*flags, data="texts.jsonl"))
        self.assertIn("on 63 examples, with 7 for validation, in 100 steps of 8", log)
        self.assertRegex(log, r"Speed: \d+ tokens/s")
        self.assertRegex(log, r"The loss on 7 validation examples is .*perplexity")
        losses = self.curve("test/loss")
        self.assertLess(losses[-1], losses[0])
        self.assert_near(self.curve("test/perplexity"), np.exp(losses), 1e-4)
        settings = json.loads((self.folder / "run/adapter/adapter_config.json").read_text())
        self.assertEqual([settings[x] for x in ("r", "lora_alpha")], [2, 4])
        self.assertEqual(len(load_file(self.folder / "run/adapter/adapter_model.safetensors")), 8)
        self.assertTrue((self.folder / "run/adapter/tokenizer.json").exists())
        self.assertIn("Perplexity", (self.folder / "run/report.html").read_text())

    def test_a_run_that_does_harm_says_so(self):
        words = self.words("--steps=2", "--learning_rate=5", "--eval_data=chats.jsonl")
        self.assertIn("has made the model worse", self.in_process(*words))

    def test_a_killed_run_goes_on_under_another_sharding(self):
        flags = [*AS_PYTORCH, *ADAPTER, "--steps=400", "--set=snapshot: 3"]
        words = [sys.executable, "-m", "lockstep", *map(str, self.words(*flags, *DEVICE))]
        with subprocess.Popen(words, cwd=self.folder, stderr=subprocess.DEVNULL) as job:
            while not (self.folder / "run/snapshots/run.latest").exists():
                self.assertIsNone(job.poll())
                time.sleep(0.002)
            job.send_signal(signal.SIGKILL)
        flags[-2] = "--steps=10"
        self.command_refused("differs in --steps, which was 400", *self.words(*flags))
        flags[-2] = "--steps=400"
        log = self.lockstep(*self.words(*flags, "--shard=weights"), ranks=2)
        self.assertRegex(log, "Resuming from")
        self.assertNotIn("Tokenised", log)
        self.assert_near(self.curve()[:10], expected("llama")["lora_losses"], 1e-4)
        self.assertEqual(len(self.curve()), 400)

    def test_a_plan_needs_only_config_json(self):
        (self.folder / "8b").mkdir()
        (self.folder / "8b/config.json").write_text(json.dumps(LLAMA_8B))

        def plan(*flags):
            return self.lockstep("finetune", "--model=8b", "--dry_run", *flags, device=())

        self.assertRegex(
            plan("--lora_rank=16", "--memory=24"), "(?s)fits 1 x 24 GiB.*2048 tokens.*BF16"
        )
        self.assertRegex(plan("--np=4", "--memory=48"), "(?s)fits 4 x 48 GiB.*Sharding: WEIGHTS")
        self.assertEqual(sorted(x.name for x in self.folder.iterdir()), ["8b", "chats.jsonl"])

    def test_adapters_that_would_be_misread_are_refused(self):
        def edited(**settings):
            return self.edited("llama/adapter", "adapter_config.json", **settings)

        other_size = edited()
        tensors = load_file(other_size / "adapter_model.safetensors")
        save_file(
            {name: x[:1] for name, x in tensors.items()}, other_size / "adapter_model.safetensors"
        )
        for flags, message in [
            (["--adapter", edited(use_dora=True)], '"use_dora" is true'),
            (["--adapter", edited(init_lora_weights="pissa")], '"init_lora_weights" is "pissa"'),
            (["--adapter", edited(modules_to_save=["lm_head"])], '"modules_to_save"'),
            (["--adapter", other_size], "do not fit it"),
            ([*ADAPTER, "--lora_rank=5"], '"r" is 4. Leave out --lora_rank'),
            (["--lora_rank=2", "--lora_targets=proj"], 'no layer is "proj". Choose from q_proj,'),
            (["--merge"], "--merge needs --lora_rank"),
            (["--no_augment"], "--no_augment does not suit"),
            (["--max_length=65"], "passes the 64 tokens"),
        ]:
            self.command_refused(message, *self.words(*flags))


class DataTest(TextTest):
    def scored(self, row, model=LLAMA):
        """The example's words, with the scored ones in capitals."""
        checkpoint = models.load(model).checkpoint
        tokenizer, words = ChatTokenizer(checkpoint), checkpoint.tokenizer().id_to_token
        ids, labels = labelled_tokens(parse(json.dumps(row), tokenizer), tokenizer)
        return " ".join(words(i).upper() if i == own else words(i) for i, own in zip(ids, labels))

    def with_template(self, text, **settings):
        return self.edited("llama", "tokenizer_config.json", chat_template=text, **settings)

    def test_only_what_the_model_should_say_is_scored(self):
        chat = [
            {"role": role, "content": text}
            for role, text in zip(["user", "assistant"] * 2, ["cat", "red dog", "sky", "sea"])
        ]
        first, second = (f"<start> a {word} <end> <start> the" for word in ("cat", "sky"))
        for row, wanted in [
            ({"text": "big cat"}, "BIG CAT <END>"),
            ({"text": "big cat <end>"}, "BIG CAT <END>"),
            ({"prompt": "big cat", "completion": " sits on"}, "big cat SITS ON <END>"),
            (
                {"messages": chat},
                f"{first} RED DOG <END> {second} SEA <END>",
            ),
            (
                {"prompt": chat[:3], "completion": chat[3:]},
                f"{first} red dog <end> {second} SEA <END>",
            ),
        ]:
            self.assertEqual(self.scored(row), wanted)

        # As Qwen3's does, this template writes the last answer differently.
        template = (
            "{% for m in messages %}<start> {% generation %}"
            "{{ 'small ' if loop.last and m.role != 'user' }}"
            "{{ m.content }} <end> {% endgeneration %}{% endfor %}"
            "{{ '<start>' if add_generation_prompt }}"
        )
        wanted = "<start> cat <end> <start> RED DOG <END> <start> sky <end> <start> SMALL SEA <END>"
        for end in ("<end>", "mat"):
            model = self.with_template(template, eos_token=end)
            self.assertEqual(self.scored({"messages": chat}, model), wanted)

        # As Mistral's does, this one writes the system's message only into a prompt.
        model = self.with_template(
            "{% for m in messages if m.role != 'system' %}"
            "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
            "{{ messages[0].content }} {% endif %}{{ m.content }} <end> {% endfor %}"
        )
        row = {"messages": [{"role": "system", "content": "blue"}, *chat]}
        self.assertEqual(
            self.scored(row, model), "cat <end> RED DOG <END> blue sky <end> SEA <END>"
        )

    def test_rows_of_a_table_have_nulls_and_tools_as_text(self):
        turns = "{% for m in messages %}{{ m.content if 'tool_calls' not in m }} {% endfor %}"
        texts = {"default": turns, "tool_use": "{{ tools | join(' ') }} " + turns}
        model = self.with_template([{"name": x, "template": text} for x, text in texts.items()])
        chat = [
            {"role": role, "content": text, "tool_calls": None}
            for role, text in (("user", "cat"), ("assistant", "dog"))
        ]
        for tools, wanted in [(None, "cat DOG"), ('["sky", "sea"]', "sky sea cat DOG")]:
            self.assertEqual(self.scored({"messages": chat, "tools": tools}, model), wanted)

    def test_a_text_gets_no_second_start_or_end(self):
        model = self.edited("llama", "tokenizer_config.json", bos_token="<start>")
        tokenizer = models.load(model).checkpoint.tokenizer()
        start = "<start>", tokenizer.token_to_id("<start>")
        tokenizer.post_processor = TemplateProcessing("<start> $A", special_tokens=[start])
        tokenizer.save(str(model / "tokenizer.json"))
        for prompt, completion in (("big", " cat"), ("<start> big", " cat <end>\n")):
            row = {"prompt": prompt, "completion": completion}
            self.assertEqual(self.scored(row, model), "<start> big CAT <END>")

    def test_the_template_for_tools_is_saved_too(self):
        model, name = self.edited("llama"), "additional_chat_templates/tool_use.jinja"
        (model / name).parent.mkdir()
        (model / name).write_text("{{ tools }}")
        self.in_process(*self.words("--steps=1", "--lora_rank=2", "--merge", model=model))
        for part in ("adapter", "model"):
            self.assertEqual((self.folder / "run" / part / name).read_text(), "{{ tools }}")

    def test_a_run_does_not_go_on_with_another_template(self):
        model = self.edited("llama")
        words = self.words("--steps=1", model=model)
        self.in_process(*words)
        (model / "chat_template.jinja").write_text(
            "{{ messages | map(attribute='content') | join }}"
        )
        self.command_refused("differs in --model", *words)

    def test_cut_and_empty_examples_are_counted(self):
        rows = [{"text": SENTENCES[2]}, {"text": "cat"}, {"messages": CHATS[0][:1]}, {"text": ""}]
        text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
        (self.folder / "rows.jsonl").write_bytes(text.encode())
        log = self.lockstep(*self.words("--dry_run", "--max_length=8", data="rows.jsonl"))
        self.assertIn("8 tokens, of which 8 are scored", log)
        self.assertEqual(
            re.findall(r"(\d) of 4 examples (are cut|have nothing)", log),
            [("1", "are cut"), ("2", "have nothing")],
        )

    def test_a_bad_line_is_named(self):
        escape = self.with_template("{{ messages.pop() }}")
        good = json.dumps({"messages": CHATS[0]}).encode()
        for line, message, model in [
            (b'{"text": "cat"', "bad.jsonl:3: the line is no JSON object", LLAMA),
            (b'{"text": "caf\xe9"}', "bad.jsonl:3: the line is not UTF-8", LLAMA),
            (b'[{"text": "cat"},', "bad.jsonl:3: the line starts a JSON array", LLAMA),
            (b'{"question": "cat"}', 'bad.jsonl:3: the line has "question"', LLAMA),
            (b'{"messages": [{"from": "human"}]}', 'bad.jsonl:3: .* needs a "role"', LLAMA),
            (b'{"messages": [{"role": "user"}]}', 'bad.jsonl:3: the "content" of its user', LLAMA),
            (good, "bad.jsonl:1: the model's chat template refuses .* unsafe", escape),
        ]:
            (self.folder / "bad.jsonl").write_bytes(good + b"\n\n" + line)
            self.command_refused(message, *self.words(data="bad.jsonl", model=model))
            self.assertEqual(list(self.folder.glob("run/**/*.npy")), [])
            shutil.rmtree(self.folder / "run", ignore_errors=True)
