"""Greedy FP32 generation from token ids, in Lockstep and its peers. No token ends an answer."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np

from measurement import DEFAULT_THREADS, run

Texts = list[list[int]]
Generate = Callable[[Texts, int], Texts]  # From prompts and a count of new tokens to the answers.

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Side(Hashable, Protocol):
    def convert(self, checkpoint: Path) -> None:
        """Writes the side's own folder."""

    def load(self, threads: int) -> Generate: ...


def _convert_once(folder: Path, module: str, output_flag: str, *flags: str) -> None:
    if not folder.exists():
        print(f"Converting the model into {folder}", file=sys.stderr, flush=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = folder.with_name(f"{folder.name}.draft")
        run([sys.executable, "-m", module, output_flag, str(draft), *flags], DEFAULT_THREADS)
        draft.rename(folder)


@dataclass(frozen=True)
class Lockstep:
    folder: Path

    def convert(self, checkpoint: Path) -> None:
        """Links the checkpoint's own files, and takes away its end tokens."""
        if not self.folder.exists():
            self.folder.mkdir()
            for file in checkpoint.iterdir():
                if file.name != "generation_config.json":
                    (self.folder / file.name).symlink_to(file)
            (self.folder / "generation_config.json").write_text('{"eos_token_id": null}')

    def load(self, threads: int) -> Generate:
        import lockstep

        generator = lockstep.Generator(self.folder, threads=threads)
        return lambda prompts, count: [
            answer.token_ids for answer in generator.generate(prompts, max_new_tokens=count)
        ]


@dataclass(frozen=True)
class CTranslate2:
    """It sorts the prompts by length, and gives batches to `workers` that divide the cores."""

    models: Path
    batch_size: int
    workers: int = 1
    uses_mkl: bool = False  # With packed weights. By default only Intel's processors get MKL.

    @property
    def folder(self) -> Path:
        return self.models / "ctranslate2"

    def convert(self, checkpoint: Path) -> None:
        flags = f"--model={checkpoint}", "--quantization=float32", "--force"
        _convert_once(self.folder, "ctranslate2.converters.transformers", "--output_dir", *flags)

    def load(self, threads: int) -> Generate:
        if self.uses_mkl:
            os.environ.update(CT2_USE_MKL="1", CT2_USE_EXPERIMENTAL_PACKED_GEMM="1")
        import ctranslate2

        generator = ctranslate2.Generator(
            str(self.folder),
            compute_type="float32",
            inter_threads=self.workers,
            intra_threads=max(1, threads // self.workers),
        )
        words = json.loads((self.folder / "vocabulary.json").read_bytes())

        def generate(prompts: Texts, count: int) -> Texts:
            results = generator.generate_batch(
                [[words[token] for token in prompt] for prompt in prompts],
                max_batch_size=self.batch_size,
                max_length=count,
                include_prompt_in_result=False,
                end_token=[],
            )
            return [result.sequences_ids[0] for result in results]

        return generate


@dataclass(frozen=True)
class OnnxRuntimeGenAi:
    """It gets batches of prompts of like lengths, padded on the right."""

    models: Path
    batch_size: int

    @property
    def prunes_head(self) -> bool:
        """Such a model gives only the last position's logits, so it takes no padding."""
        return self.batch_size == 1

    @property
    def folder(self) -> Path:
        return self.models / ("genai_pruned" if self.prunes_head else "genai")

    def convert(self, checkpoint: Path) -> None:
        flags = ["-i", str(checkpoint), "-p", "fp32", "-e", "cpu", "-c", str(self.models / "cache")]
        flags += ["--extra_options", f"prune_lm_head={str(self.prunes_head).lower()}"]
        _convert_once(self.folder, "onnxruntime_genai.models.builder", "-o", *flags)

    def load(self, threads: int) -> Generate:
        import onnxruntime_genai as genai

        genai.disable_telemetry_events()
        config = genai.Config(str(self.folder))
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
        model = genai.Model(config)
        pad = json.loads((self.folder / "genai_config.json").read_bytes())["model"]["pad_token_id"]

        def generate_batch(prompts: Texts, count: int) -> Texts:
            longest = max(map(len, prompts))
            settings = genai.GeneratorParams(model)
            lengths = dict.fromkeys(("min_length", "max_length"), longest + count)
            settings.set_search_options(batch_size=len(prompts), **lengths)
            generator = genai.Generator(model, settings)
            generator.append_tokens(np.array([x + [pad] * (longest - len(x)) for x in prompts]))
            while not generator.is_done():
                generator.generate_next_token()
            return [generator.get_sequence(i)[longest:].tolist() for i in range(len(prompts))]

        def generate(prompts: Texts, count: int) -> Texts:
            order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
            answers: dict[int, list[int]] = {}
            for first in range(0, len(order), self.batch_size):
                batch = order[first : first + self.batch_size]
                answers |= zip(batch, generate_batch([prompts[i] for i in batch], count))
            return [answers[i] for i in range(len(prompts))]

        return generate


@cache
def _warmed_up(side: Side, threads: int, prompts: tuple[tuple[int, ...], ...]) -> Generate:
    generate = side.load(threads)
    generate([list(prompt) for prompt in prompts], 2)
    return generate


def timed(side: Side, threads: int, prompts: Texts, count: int) -> tuple[float, Texts]:
    """Gives the seconds and the answers. A process loads and warms up a side only once."""
    generate = _warmed_up(side, threads, tuple(map(tuple, prompts)))
    time.sleep(0.5)  # The threads of the side before spin for a while after their work.
    start = time.perf_counter()
    answers = generate(prompts, count)
    return time.perf_counter() - start, answers
