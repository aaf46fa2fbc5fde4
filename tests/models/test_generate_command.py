"""`lockstep generate` streams one answer, or answers a file as a job that survives reruns."""

import json
import shutil
import sys

import lockstep
import numpy as np
from lockstep.models.checkpoint import read_tensors
from safetensors.numpy import save_file
from support import DEVICE, FIXTURES, LONG_ANSWERS, ON_GPU, SENTENCES, ScriptTest

LLAMA = FIXTURES / "llama"
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())
VOCABULARY = json.loads((LLAMA / "tokenizer.json").read_text())["model"]["vocab"]
WORDS = {id: word for word, id in VOCABULARY.items()}
SPECIAL = (VOCABULARY["<start>"], VOCABULARY["<end>"])
# They make six parts, and each text comes three times.
PROMPTS = [{"prompt": text} for text in SENTENCES * 3]
SAMPLING = {"temperature": 1.5, "top_p": 0.95, "seed": 7, "max_new_tokens": 12}
SAMPLED = [f"--{name}={value}" for name, value in SAMPLING.items()]

# The command, but a rank is killed while it writes its second part.
DYING = """
import itertools, os, signal, sys
from lockstep.commands import main
from lockstep.models.language_model import LanguageModel
decode, calls = LanguageModel.decode, itertools.count()
def decode_or_die(model, tokens):
    if next(calls) == 6:
        os.kill(os.getpid(), signal.SIGKILL)
    return decode(model, tokens)
LanguageModel.decode = decode_or_die
main(sys.argv[1:])
"""


def text_of(tokens):
    return " ".join(WORDS[token] for token in tokens if token not in SPECIAL)


class CommandTest(ScriptTest):
    def setUp(self):
        super().setUp()
        self.write(PROMPTS)

    def write(self, rows):
        """A row is the bytes of a line, or what it has as JSON."""
        lines = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
        (self.folder / "prompts.jsonl").write_bytes(b"\n".join(lines) + b"\n")

    def words(self, *flags, model=LLAMA, output="out"):
        return "generate", "--model", model, "--input=prompts.jsonl", "--output", output, *flags

    def answers(self, *flags, model=LLAMA, output="out"):
        self.in_process(*self.words(*flags, model=model, output=output))
        return self.lines(f"{output}/metadata/*")

    def files(self, output="out"):
        root = self.folder / output
        return {x.relative_to(root): x.read_bytes() for x in root.rglob("*") if x.is_file()}

    def stamps(self):
        return {x.name: x.stat().st_mtime_ns for x in self.folder.glob("out/metadata/*")}

    def generator(self, model=LLAMA):
        return lockstep.Generator(model, **{"gpu": 0, "precision": "FP32"} if ON_GPU else {})


class OnEachDeviceTest(CommandTest):
    def test_a_job_gives_the_answers_of_transformers(self):
        model = self.edited("llama", **LONG_ANSWERS)
        prompt, answer = (ANSWERS["llama_adapter"][key] for key in ("prompt", "answer"))
        self.write([{"prompt": " ".join(map(WORDS.get, prompt)), "id": "x", "text": "own"}])
        flags = "--adapter", LLAMA / "adapter", "--max_new_tokens=64", "--tensor_parallel=2"
        self.lockstep(*self.words(*flags, model=model), ranks=2)
        wanted = {"text": text_of(answer), "token_ids": answer, "finish_reason": "length"}
        self.assertEqual(
            self.lines("out/metadata/*"), [{"index": 0, **wanted, "id": "x", "json_text": "own"}]
        )


class PromptTest(CommandTest):
    def test_the_answer_is_printed_once(self):
        wanted = self.generator().generate("red cat", chat=True, **SAMPLING).text
        self.assertGreater(len(wanted.split()), 3)
        words = "generate", "--model", LLAMA, "--prompt=red cat", *SAMPLED
        self.assertEqual(self.in_process(*words), wanted + "\n")
        printed = self.lockstep(*words, "--pipeline_parallel=2", ranks=2, GLOG_minloglevel="2")
        self.assertEqual(printed, wanted + "\n")

    def test_mistakes_are_named(self):
        for message, *flags in [
            ("give either --prompt",),
            ("--input needs --output", "--input=prompts.jsonl"),
            ("Leave out --output", "--prompt=a", "--output=out"),
            ("the prompt is empty", "--prompt="),
            ("llama/adapter\\.", "--prompt=a", "--adapter", LLAMA),
            ("as --adapter", "--prompt=a", "--model", LLAMA / "adapter"),
            ("a pipe or a device", "--input=/dev/null", "--output=out"),
            ("top_p is 2", "--prompt=a", "--top_p=2"),
            ("64", "--prompt=" + "a " * 70),
            ("rank", "--input=prompts.jsonl", "--output=out", "--tensor_parallel=2"),
        ]:
            with self.subTest(message):
                self.command_refused(message, "generate", "--model", LLAMA, *flags)
        self.assertFalse((self.folder / "out").exists())


class JobTest(CommandTest):
    def test_sampled_answers_depend_on_neither_batch_nor_ranks_nor_a_kill(self):
        lines = self.answers(*SAMPLED, output="alone")
        wanted = self.generator().generate(SENTENCES * 3, **SAMPLING)
        self.assertEqual(lines, [{"index": i, **vars(x)} for i, x in enumerate(wanted)])
        self.assertEqual({x.finish_reason for x in wanted}, {"stop", "length"})
        self.assertNotEqual(wanted[:7], wanted[7:14])

        split = "--tensor_parallel=2", "--pipeline_parallel=2", "--batch_size=5"
        self.lockstep(*self.words(*SAMPLED, *split, output="split"), ranks=4)
        self.assertEqual(self.files("split"), self.files("alone"))

        words = self.words(*SAMPLED, "--batch_size=3", *DEVICE)
        self.command(sys.executable, "-c", DYING, *words, ranks=2, status=137)
        finished = len(list(self.folder.glob("out/receipts/*")))
        self.assertIn(finished, (1, 2))
        log = self.lockstep(*self.words(*SAMPLED, "--tensor_parallel=2"), ranks=4)
        self.assertIn(f"{6 - finished} of 6 parts to do", log)
        self.assertEqual(self.files(), self.files("alone"))

    def test_a_rerun_follows_the_inputs(self):
        greedy = ["--max_new_tokens=6"]
        for name, flags, kept in [("greedy", greedy, 21), ("sampled", SAMPLED, 10)]:
            with self.subTest(name):
                self.write(PROMPTS)
                self.answers(*flags, output=name)
                self.write([*PROMPTS[:10], {"prompt": "blue sky"}, *PROMPTS[10:]])
                log = self.lockstep(*self.words(*flags, output=name))
                self.assertIn(f"{22 - kept} computed, and {kept} kept", log)
                self.answers(*flags, output=f"fresh {name}")
                self.assertEqual(self.files(name), self.files(f"fresh {name}"))
        self.assertEqual(len(self.lines("sampled.backup_1/metadata/*")), 21)

    def test_a_rerun_mends_damaged_parts_and_leaves_the_others(self):
        self.answers(*SAMPLED)
        files, stamps = self.files(), self.stamps()
        for name in ("metadata/metadata_1.jsonl", "receipts/receipts_2.jsonl"):
            file = self.folder / "out" / name
            start, key, rest = file.read_text().rpartition('":[')
            file.write_text(start + key + ("2" if rest[0] == "1" else "1") + rest[1:])
        (self.folder / "out/receipts/receipts_4.jsonl").unlink()
        self.answers(*SAMPLED)
        self.assertEqual(self.files(), files)
        changed = sorted(name for name, stamp in self.stamps().items() if stamp != stamps[name])
        self.assertEqual(changed, [f"metadata_{part}.jsonl" for part in (1, 2, 4)])

    def test_a_template_that_prints_the_time_changes_no_prompt_in_a_rerun(self):
        digits = f"{{% for x in strftime_now('%f') %}}{{{{ {list(VOCABULARY)}[x | int] }}}} "
        model = self.edited("llama", "tokenizer_config.json", chat_template=digits + "{% endfor %}")
        self.write([{"messages": [{"role": "user", "content": "a"}]}])
        self.answers(model=model)
        stamps = self.stamps()
        self.answers(model=model)
        self.assertEqual((len(stamps), self.stamps()), (1, stamps))

    def test_other_settings_or_weights_are_refused(self):
        self.answers(*SAMPLED)
        files, other = self.files(), self.edited("llama")
        tensors = read_tensors(other / "model.safetensors")
        tensors["model.norm.weight"] = tensors["model.norm.weight"] * 2
        save_file(tensors, other / "model.safetensors")
        for message, model, *flags in [
            ("temperature: 1.5 there, and 0.7 here", LLAMA, "--temperature=0.7"),
            ("seed", LLAMA, "--seed=8"),
            ("max_new_tokens", LLAMA, "--max_new_tokens=13"),
            ("adapter", LLAMA, "--adapter", LLAMA / "adapter"),
            ("weights", other),
            ("net", self.edited("llama", rms_norm_eps=0.1)),
            ("end_tokens", self.edited("llama", eos_token_id=3)),
        ]:
            with self.subTest(message):
                words = self.words(*SAMPLED, *flags, model=model)
                self.command_refused(f"was made with other .*{message}", *words)
        self.assertEqual(self.files(), files)

    def test_bad_lines_are_listed_and_the_others_answered(self):
        chat = [{"role": "user", "content": "red cat"}]
        bad = [
            ({"prompt": "", "id": 5}, "the prompt is empty"),
            ({"prompt": " "}, "the prompt is empty"),
            (b'{"prompt": "the', "no JSON object"),
            (b'{"prompt": "caf\xe9"}', "not UTF-8"),
            ({"question": "a"}, 'has "question"'),
            ({"messages": "a"}, "no list of messages"),
            ({"prompt": "a " * 70}, "70 tokens.* 64"),
        ]
        first = b'\xef\xbb\xbf{"prompt": "the cat"}\r'
        self.write([first, b" \r", *(row for row, _ in bad), {"messages": chat}])
        wanted = self.generator().generate(["the cat", chat], max_new_tokens=5)
        lines = self.answers("--max_new_tokens=5")
        self.assertEqual(lines, [{"index": 0, **vars(wanted[0])}, {"index": 8, **vars(wanted[1])}])
        failures = self.lines("out/failures.jsonl")
        self.assertEqual([x["index"] for x in failures], list(range(1, 8)))
        self.assertEqual(failures[0]["id"], 5)
        for number, (failure, (_, cause)) in enumerate(zip(failures, bad), 3):
            self.assertRegex(failure["error"], f"^prompts.jsonl:{number}: .*{cause}")
        stamps = self.stamps()
        self.answers("--max_new_tokens=5")
        self.assertEqual(self.stamps(), stamps)

    def test_one_prompt_among_thousands_of_bad_lines_is_answered(self):
        self.write([{}, {"prompt": SENTENCES[0], "messages": []}, *[{}] * 1998])
        self.assertEqual([line["index"] for line in self.answers("--max_new_tokens=1")], [1])

    def test_no_field_of_a_line_is_lost(self):
        own, chat = {"id": 2**64 + 1, "error": "a", "input_ids": [1]}, {"role": "user"}
        parts = [{"type": "text", "text": text} for text in ("red", "cat")]
        self.write([{"prompt": "x", "messages": [chat | {"content": parts}]} | own, own])
        wanted = self.generator().generate([chat | {"content": "red\ncat"}], max_new_tokens=5)
        copied = {"id": str(2**64 + 1), "json_error": "a", "json_input_ids": [1]}
        lines = self.answers("--max_new_tokens=5")
        self.assertEqual(lines, [{"index": 0, **vars(wanted), "prompt": "x", **copied}])
        (failure,) = self.lines("out/failures.jsonl")
        self.assertRegex(failure.pop("error"), "^prompts.jsonl:2: the line has")
        self.assertEqual(failure, {"index": 1, **copied})

    def test_logits_that_are_not_finite_fail_only_their_prompt(self):
        model = self.edited("gpt2_bare", eos_token_id=None)
        shutil.copy(LLAMA / "tokenizer.json", model)
        wanted = self.generator(model).generate("the cat", max_new_tokens=4).token_ids
        tensors = read_tensors(model / "model.safetensors")
        tensors["wpe.weight"] = np.where(np.arange(80)[:, None] == 9, np.nan, tensors["wpe.weight"])
        save_file(tensors, model / "model.safetensors")
        self.write([{"prompt": "a " * 8}, {"prompt": "the cat"}])
        (line,) = self.answers("--max_new_tokens=4", model=model)
        self.assertEqual((line["index"], line["token_ids"]), (1, wanted))
        (failure,) = self.lines("out/failures.jsonl")
        self.assertRegex(failure["error"], "^prompts.jsonl:1: .*NaN or infinity")

    def test_a_file_without_prompts_is_refused(self):
        for message, contents in [
            ("has no prompts", b"\n"),
            ("not UTF-8", json.dumps(PROMPTS[0]).encode("utf-16")),
            ("starts a JSON array", json.dumps(PROMPTS, indent=1).encode()),
        ]:
            with self.subTest(message):
                (self.folder / "prompts.jsonl").write_bytes(contents)
                self.command_refused(message, *self.words())

    def test_too_many_ranks_for_the_model_are_refused_once(self):
        log = self.lockstep(*self.words("--tensor_parallel=3"), ranks=3, status=1)
        self.assertEqual(log.count("error: "), 1, log)
        self.assertNotIn("Tokenising", log)
