"""lockstep.Generator gives the answers that `transformers` does, whole and as streams."""

import json
import os
import random
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import lockstep
import numpy as np
from lockstep.models.checkpoint import read_tensors
from lockstep.models.generation_settings import GenerationSettings
from lockstep.models.incremental_decoder import IncrementalDecoder
from lockstep.models.language_model import LanguageModel
from safetensors.numpy import save_file
from support import FIXTURES, GENERATIONS, LONG_ANSWERS, ON_GPU, ScriptTest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

ANSWERS = json.loads((FIXTURES / "answers.json").read_text())
PROMPT, ANSWER = ANSWERS["llama"]["prompt"], ANSWERS["llama"]["answer"]
START, END = 20, 21
DEVICE = {"gpu": 0, "precision": "FP32"} if ON_GPU else {"threads": 1}
CHAT = [{"role": "user", "content": "red cat"}]
CHAT_IDS = [START, 0, 6, 4, END, START, 1]

TWO_RANKS = """
import json, sys, lockstep
for kind in ("tensor_parallel", "pipeline_parallel"):
    generator = lockstep.Generator(sys.argv[1], **{kind: 2})
    prompt = json.loads(sys.argv[2])
    stream = generator.stream(prompt)
    next(stream)
    answer = generator.generate(prompt, max_new_tokens=20)
    with open(f"{kind}_{lockstep.rank()}.json", "w") as file:
        json.dump([answer.token_ids, generator.weight_bytes, generator.data_parallel], file)
"""


class GenerationTest(ScriptTest):
    def llama(self, generation_config=None, **config):
        folder = self.edited("llama", **LONG_ANSWERS | config)
        if generation_config is not None:
            (folder / "generation_config.json").write_text(json.dumps(generation_config))
        return folder

    def generator(self, folder=None, **options):
        return lockstep.Generator(folder or self.llama(), **DEVICE | options)

    def refuses(self, message):
        return self.assertRaisesRegex(lockstep.Error, message)


class OnEachDeviceTest(GenerationTest):
    def test_greedy_answers_are_those_of_transformers(self):
        for name, (fixture, has_adapter, settings) in GENERATIONS.items():
            with self.subTest(name):
                folder = self.edited(fixture, **LONG_ANSWERS)
                generator = self.generator(
                    folder, adapter=folder / "adapter" if has_adapter else None
                )
                answer = generator.generate(ANSWERS[name]["prompt"], max_new_tokens=64, **settings)
                self.assertEqual(answer.token_ids, ANSWERS[name]["answer"])
                self.assertEqual(answer.finish_reason, "length")

    def test_a_prompts_place_in_the_list_keys_its_noise(self):
        generator, settings = self.generator(batch_size=2), {"temperature": 1, "max_new_tokens": 8}
        answers = generator.generate([PROMPT] * 3, **settings)
        self.assertEqual(len({tuple(answer.token_ids) for answer in answers}), 3)
        self.assertEqual(generator.generate(PROMPT, index=2, **settings), answers[2])
        self.assertNotEqual(generator.generate(PROMPT, seed=1, **settings), answers[0])


class GeneratorTest(GenerationTest):
    def test_an_answer_ends_before_the_first_of_the_end_tokens(self):
        answer = self.generator(self.llama({"eos_token_id": [6, 12]})).generate(PROMPT)
        text = "sky on on on the the the the the on the sea"
        self.assertEqual(answer.token_ids, ANSWER[: ANSWER.index(12)])
        self.assertEqual((answer.text, answer.finish_reason), (text, "stop"))

    def test_an_answer_ends_at_the_greatest_length(self):
        self.assertEqual(len(self.generator().generate(PROMPT).token_ids), 80 - len(PROMPT))
        self.assertEqual(self.generator(max_length=1000).max_length, 80)
        answer = self.generator(max_length=20).generate(PROMPT)
        self.assertEqual((answer.token_ids, answer.finish_reason), (ANSWER[:11], "length"))

    def test_the_usual_cache_holds_the_longest_text(self):
        generator = self.generator(self.llama(max_position_embeddings=4096), batch_size=2)
        self.assertEqual(generator.cache_tokens, 4096)

    def test_prompts_of_all_forms_get_their_own_answers_in_order(self):
        generator = self.generator(self.llama(eos_token_id=END))
        chat, text, ids = map(generator.generate, (CHAT_IDS, [6, 4], PROMPT))
        self.assertEqual(len({chat.text, text.text, ids.text}), 3)
        mixed = generator.generate([np.array(PROMPT), CHAT, "red cat"])
        self.assertEqual(mixed, [ids, chat, text])
        self.assertEqual(generator.generate(CHAT), chat)
        self.assertEqual(generator.generate("red cat", chat=True), chat)
        self.assertEqual(generator.generate(np.array([PROMPT])), [ids])
        self.assertEqual(generator.generate([]), [])

    def test_a_bad_prompt_is_named_and_leaves_no_request_behind(self):
        generator = self.generator()
        for prompt, message in [
            ("", "is empty"),
            ([], "is empty"),
            (" ", "empty"),
            ("\udc80", "not UTF-8"),
            ([1, 23], "token 23, but the model's are 0 to 22"),
            ([2**40], "token 1099511627776"),
            ([1.5], "not of messages or of token ids"),
            (None, "type is NoneType"),
            ([{"content": "cat"}], 'needs a "role"'),
            ([1] * 80, "80"),
        ]:
            with self.subTest(prompt), self.refuses(f"^prompt 1: .*{message}"):
                generator.generate([PROMPT, prompt])
            self.assertEqual(generator.request_count, 0)

    def test_logits_that_are_not_finite_are_an_error(self):
        file = self.llama() / "model.safetensors"
        tensors = read_tensors(file)
        save_file(tensors | {"model.norm.weight": tensors["model.norm.weight"] * np.nan}, file)
        with self.refuses("NaN or infinity"):
            self.generator(file.parent).generate(PROMPT)

    def test_threads_share_a_generator(self):
        generator, counts = self.generator(), range(40, 48)
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(lambda n: generator.generate(PROMPT, max_new_tokens=n), counts)
        self.assertEqual([x.token_ids for x in answers], [ANSWER[:count] for count in counts])

    def test_two_ranks_each_hold_a_part_and_get_the_whole_answer(self):
        folder = self.edited("mistral", **LONG_ANSWERS)
        shutil.copy(FIXTURES / "llama/tokenizer.json", folder)
        prompt, wanted = ANSWERS["mistral"].values()
        self.command(sys.executable, "-c", TWO_RANKS, folder, prompt, ranks=2)
        results, whole = self.lines("*_parallel_?.json"), self.generator(folder).weight_bytes
        self.assertEqual(len(results), 4)
        for tokens, weight_bytes, data_parallel in results:
            self.assertEqual((tokens, data_parallel), (wanted[:20], [0, 1]))
            self.assertLess(weight_bytes, whole)


class StreamTest(GenerationTest):
    def test_open_streams_each_give_their_own_answer(self):
        generator, prompts = self.generator(batch_size=2), [PROMPT, CHAT, "a dog"]
        wanted = generator.generate(prompts)
        streams = list(map(generator.stream, prompts))
        firsts = list(map(next, reversed(streams)))[::-1]
        for answer, first, stream in zip(wanted, firsts, streams):
            self.assertNotIn(" ", first)
            text = first + "".join(stream)
            self.assertEqual(lockstep.Answer(text, stream.token_ids, stream.finish_reason), answer)

    def test_a_stream_that_is_closed_or_dropped_gives_up_its_place(self):
        generator = self.generator(batch_size=1)
        with generator.stream(PROMPT) as stream:
            next(stream)
            unread = generator.stream(PROMPT)
            self.assertEqual(generator.request_count, 2)
        self.assertEqual((list(stream), stream.finish_reason), ([], "cancelled"))
        self.assertEqual(generator.request_count, 1)
        del unread
        self.assertEqual(generator.request_count, 0)
        self.assertEqual(generator.generate(PROMPT, max_new_tokens=64).token_ids, ANSWER)

    def test_ctrl_c_cancels_its_own_call_and_no_other(self):
        generator = self.generator(self.llama(max_position_embeddings=100_000), batch_size=2)
        other = generator.stream(PROMPT, max_new_tokens=64)
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with self.assertRaises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            generator.generate([PROMPT] * 2, max_new_tokens=90_000)
        stream = generator.stream(PROMPT)
        interruption = mock.patch.object(IncrementalDecoder, "add", side_effect=KeyboardInterrupt)
        with self.assertRaises(KeyboardInterrupt), interruption:
            next(stream)
        list(other)
        self.assertEqual((other.token_ids, generator.request_count), (ANSWER, 0))

    def test_pieces_join_to_the_text_of_any_tokens(self):
        """Both tokenizers need several tokens for an é or a 🙂."""
        ((as_bytes, _),) = pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(
            "é🙂 a"
        )
        byte_tokens = [f"<0x{byte:02X}>" for byte in "é🙂\n".encode()]
        pieces = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        for words, decoder in [
            ([*as_bytes, as_bytes[1:3], as_bytes[-2:] + as_bytes[0]], decoders.ByteLevel()),
            ([*byte_tokens, "▁", "▁a", "b"], decoders.Sequence([*pieces, decoders.Strip(" ", 1)])),
            (["▁", "▁a", "b"], decoders.Metaspace()),
        ]:
            tokenizer = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, []))
            tokenizer.decoder = decoder
            tokenizer.add_special_tokens(["<end>"])
            runs = [[0, 1], [2, 3, 4, 5], *([token] for token in range(len(words) + 2))]
            for seed in range(300):
                tokens = [x for run in random.Random(seed).choices(runs, k=8) for x in run]
                own = IncrementalDecoder(tokenizer)
                self.assertEqual(
                    "".join(map(own.add, tokens)) + own.rest(), tokenizer.decode(tokens)
                )


class LanguageModelTest(GenerationTest):
    def test_settings_default_to_the_models_own(self):
        sampling = {"do_sample": True, "temperature": 0.7, "top_p": 0.8, "repetition_penalty": 1.1}
        own = {"temperature": 0.7, "top_k": 50, "top_p": 0.8, "repetition_penalty": 1.1}
        for config, overrides, wanted in [
            ({}, {}, {}),
            ({"temperature": 0.7, "max_new_tokens": 9}, {}, {"max_new_tokens": 9}),
            ({}, {"top_p": 0.9}, {"temperature": 1, "top_k": 50, "top_p": 0.9}),
            ({}, {"top_k": 0, "top_p": 1, "min_p": 0}, {}),
            ({}, {"temperature": 2}, {"temperature": 2, "top_k": 50}),
            ({"temperature": 0}, {"top_k": 3}, {"temperature": 1, "top_k": 3}),
            (sampling, {"top_p": None}, own),
            (sampling, {"top_k": 0, "seed": 4}, own | {"top_k": 0, "seed": 4}),
            (sampling, {"temperature": 0}, {"repetition_penalty": 1.1}),
        ]:
            with self.subTest(config=config, overrides=overrides):
                settings = LanguageModel(self.llama(config)).settings(**overrides)
                self.assertEqual(settings, GenerationSettings(**wanted))

    def test_the_generator_follows_generation_config(self):
        prompt, wanted = ANSWERS["repetition_penalty"].values()
        folder = self.edited("qwen2", **LONG_ANSWERS)
        (folder / "generation_config.json").write_text(
            '{"repetition_penalty": 1.7, "max_new_tokens": 30, "do_sample": true, "top_k": 1}'
        )
        self.assertEqual(self.generator(folder).generate(prompt).token_ids, wanted[:30])

    def test_bad_settings_are_refused(self):
        model = LanguageModel(self.llama({"do_sample": True, "top_k": -1}))
        with self.refuses(r'generation_config.json: "top_k" is -1. It must be 0 for all'):
            model.settings()
        with self.refuses('"num_beams" is no setting'):
            model.settings(num_beams=2)
        bad = {"temperature": float("nan"), "top_p": 0, "min_p": 2, "top_k": 1.5, "seed": -1}
        for name, value in (bad | {"max_new_tokens": 0, "repetition_penalty": "1"}).items():
            with self.subTest(name), self.refuses(f"^{name} is {value!r}. It must be"):
                model.settings(**{name: value})

    def test_a_setting_that_is_not_applied_is_refused(self):
        with self.refuses('"no_repeat_ngram_size" is 3. Lockstep cannot apply it'):
            LanguageModel(self.llama({"num_beams": 1, "min_length": 0, "no_repeat_ngram_size": 3}))

    def test_only_plain_text_gets_the_tokenizers_special_tokens(self):
        file = str(self.llama() / "tokenizer.json")
        tokenizer = Tokenizer.from_file(file)
        tokenizer.post_processor = processors.TemplateProcessing(
            "<start> $A", special_tokens=[("<start>", START)]
        )
        tokenizer.save(file)
        model = LanguageModel(os.path.dirname(file))
        self.assertEqual(model.encode("red cat"), [START, 6, 4])
        self.assertEqual(model.encode("red cat", chat=None), CHAT_IDS)

    def test_a_model_without_a_template_takes_only_plain_text(self):
        model = LanguageModel(FIXTURES / "gpt2")
        self.assertEqual(model.encode("red cat", chat=None), [6, 4])
        with self.refuses("has no chat template"):
            model.encode(CHAT)

    def test_an_adapter_brings_its_own_template_and_end_token(self):
        folder = self.llama({"eos_token_id": 3})
        settings = {"eos_token": "<start>", "chat_template": "sky {{ messages[0].content }}"}
        (folder / "adapter/tokenizer_config.json").write_text(json.dumps(settings))
        model = LanguageModel(folder, folder / "adapter")
        self.assertEqual((model.encode(CHAT), model.end_tokens), ([13, 6, 4], [3, START]))
