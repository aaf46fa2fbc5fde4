"""Measures generation on the CPU: its speed beside peers and on two ranks, and its memory."""

from __future__ import annotations

import argparse
import json
import math
import random
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import flags
import machine
import report
from embed_texts import sentences
from generation_sides import CTranslate2, Lockstep, OnnxRuntimeGenAi, Side, Texts, timed
from measurement import MeasurementError, fresh_process, interleaved, run, run_benchmark

ONE_PROMPT, MIXED_PROMPTS = [16], np.geomspace(8, 128, 32).round().astype(int).tolist()  # Lengths.
EARLY_TOKEN, LATE_TOKEN, NEIGHBOURS = 10, 500, 4
READ_TOKENS, REQUESTS = 512, 10_000
EVEN_LLAMA = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 8}
EVEN_LLAMA |= {"num_attention_heads": 12, "num_key_value_heads": 4, "vocab_size": 16384}
TINY_LLAMA = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
TINY_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 256}

# Prints the least seconds that a prompt takes, and the bytes of the rank's weights.
READ_PROMPT = """
import sys, timeit, lockstep
ranks = lockstep.world_size()  # Several take their threads from OMP_NUM_THREADS.
generator = lockstep.Generator(sys.argv[1], threads=int(ranks == 1), tensor_parallel=ranks)
read = lambda: generator.generate(list(range(int(sys.argv[2]))), max_new_tokens=1)
sys.stdout.write(f" {min(timeit.repeat(read, number=1, repeat=4))} {generator.weight_bytes} ")
"""


def peers(models: Path, prompts: int, tries_all: bool) -> dict[str, Side]:
    """Unless it `tries_all`, each peer gets only its first setting."""
    cores = len(machine.usable_cores())
    shares = [(prompts, 1)] if prompts == 1 else [(prompts, 1), (16, 1), (16, cores), (8, cores)]
    ctranslate2: dict[str, Side] = {
        f"CTranslate2, {workers} x batch {size}{', MKL' * mkl}": CTranslate2(
            models, size, workers, mkl
        )
        for mkl in (False, True)
        for size, workers in shares
    }
    genai: dict[str, Side] = {
        f"ONNX Runtime GenAI, batch {size}": OnnxRuntimeGenAi(models, size)
        for size in ([1] if prompts == 1 else [16, 8, prompts])
    }
    chosen = (list(own.items())[: None if tries_all else 1] for own in (ctranslate2, genai))
    return {name: side for own in chosen for name, side in own}


def median_rates(
    sides: dict[str, Side], prompts: Texts, options: argparse.Namespace
) -> dict[str, float]:
    """In new tokens a second. The time includes reading the prompts."""
    answers: dict[str, Texts] = {}

    def rate(name: str, process: Executor) -> float:
        work = sides[name], len(machine.usable_cores()), prompts, options.new_tokens
        seconds, answers[name] = process.submit(timed, *work).result()
        if any(len(answer) != options.new_tokens for answer in answers[name]):
            raise MeasurementError(f"{name} gave an answer of another length.")
        return float(len(prompts) * options.new_tokens / seconds)

    with ExitStack() as stack:
        turns = {name: partial(rate, name, stack.enter_context(fresh_process())) for name in sides}
        rates = interleaved(turns, options.rounds, "tokens/s")
    first, *others = sides
    for name in others:
        same = sum(ours == theirs for ours, theirs in zip(answers[first], answers[name]))
        print(f"{name}: {same} of {len(prompts)} answers are {first}'s", file=sys.stderr)
        if same < len(prompts) / 2:
            raise MeasurementError(f"{name} computes something else, so the times say nothing.")
    return {name: statistics.median(own) for name, own in rates.items()}


def checkpoint_and_prompts(model: str, lengths: list[int]) -> tuple[Path, Texts]:
    """The prompts are pieces of the manual, in a random order."""
    from lockstep import models

    checkpoint = models.load(model).checkpoint
    tokens = checkpoint.tokenizer().encode(" ".join(sentences(1000))).ids
    prompts = [tokens[i * max(lengths) :][:length] for i, length in enumerate(lengths)]
    random.Random(1).shuffle(prompts)
    return checkpoint.weight_files[0].parent, prompts


def compare_with_peers(options: argparse.Namespace, scratch: Path, lengths: list[int]) -> str:
    checkpoint, prompts = checkpoint_and_prompts(options.model, lengths)
    models = options.work / "generation" / options.model.strip("/").replace("/", "--")
    sides: dict[str, Side] = {"Lockstep": Lockstep(scratch / "model")}
    sides |= peers(models, len(prompts), options.all_settings)
    for side in sides.values():
        side.convert(checkpoint)
    rates = median_rates(sides, prompts, options)
    rows = [[name, f"{x:,.1f}", f"{rates['Lockstep'] / x:.2f}"] for name, x in rates.items()]
    setup = {
        "Model": options.model,
        "Prompts": f"{len(prompts)}, of {statistics.mean(lengths):.0f} tokens on average",
        "New tokens": f"{options.new_tokens} for each",
        **report.setup_of("ctranslate2", "onnxruntime-genai"),
    }
    return report.table([["Side", "New tokens/s", "Lockstep / side"], *rows], setup)


def token_seconds(folder: Path, prompt: list[int], rounds: int) -> Any:
    """Gives each token's time in each round."""
    import lockstep

    generator, seconds = lockstep.Generator(folder), np.zeros((rounds, LATE_TOKEN + NEIGHBOURS))
    generator.generate(prompt, max_new_tokens=2)
    for own in seconds:
        stream = generator.stream(prompt, max_new_tokens=len(own))
        while stream.finish_reason is None:
            first, start = len(stream.token_ids), time.perf_counter()
            next(stream, None)
            end = len(stream.token_ids)  # A piece of text may take several tokens.
            own[first:end] = (time.perf_counter() - start) / max(end - first, 1)
    return seconds


def matrix_bytes(model: str) -> int:
    """What each token reads. That leaves out the table of embeddings, unless it is the head too."""
    from lockstep import models

    loaded = models.load(model)
    shapes, types = loaded.checkpoint.shapes, loaded.checkpoint.types
    layers = loaded.language_model().net.layer
    names = [layer.param[0].name for layer in layers if layer.type == "InnerProduct"]
    return sum(math.prod(shapes[name]) * (2 if "16" in types[name] else 4) for name in names)


def time_tokens(options: argparse.Namespace, scratch: Path) -> str:
    checkpoint, (prompt,) = checkpoint_and_prompts(options.model, ONE_PROMPT)
    (side := Lockstep(scratch / "model")).convert(checkpoint)
    with fresh_process() as process:
        seconds = process.submit(token_seconds, side.folder, prompt, options.rounds).result()
    size, bandwidth = matrix_bytes(options.model), machine.memory_bandwidth()
    early, late = (
        float(np.median(seconds[:, token - 1 - NEIGHBOURS : token + NEIGHBOURS]))
        for token in (EARLY_TOKEN, LATE_TOKEN)
    )
    rows = [["Token", "ms", f"Of the {EARLY_TOKEN}th", "Matrices read, GB/s"]]
    for token, own in ((EARLY_TOKEN, early), (LATE_TOKEN, late)):
        read = report.with_share(f"{size / own / 1e9:.1f}", size / own, bandwidth)
        rows.append([f"{token}th", f"{own * 1e3:.2f}", f"{own / early:.2f}", read])
    setup = {"Model": f"{options.model}, with {size / 1e6:.0f} MB of matrices"}
    if bandwidth:
        setup["Memory bandwidth"] = f"{bandwidth / 1e9:.1f} GB/s; shares of it are in brackets"
    return report.table(rows, setup)


def random_llama(folder: Path, sizes: dict[str, int]) -> Path:
    import ml_dtypes
    from lockstep import models
    from safetensors.numpy import save_file

    folder.mkdir()
    config = {"model_type": "llama", "max_position_embeddings": 1024, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    normal = partial(np.random.default_rng(1).standard_normal, dtype=np.float32)
    tensors = {
        name: ((len(shape) == 1) + 0.02 * normal(shape)).astype(ml_dtypes.bfloat16)
        for name, shape in models.load(folder).tensor_shapes().items()
    }
    save_file(tensors, folder / "model.safetensors")
    return folder


def compare_ranks(options: argparse.Namespace, scratch: Path) -> str:
    if len(machine.usable_cores()) < 2:
        raise MeasurementError("Two ranks need a core each.")
    folder, weight_bytes = random_llama(scratch / "even", EVEN_LLAMA), {}
    script = [sys.executable, "-c", READ_PROMPT, str(folder), str(READ_TOKENS)]

    def rate(ranks: int) -> float:
        output = run(
            ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks), *script], 1
        )
        seconds, weight_bytes[ranks] = np.array(output.stdout.split(), float).reshape(-1, 2).max(0)
        return float(READ_TOKENS / seconds)

    sides = {"1 rank": partial(rate, 1), "2 ranks": partial(rate, 2)}
    rates = list(map(statistics.median, interleaved(sides, options.rounds, "tokens/s").values()))
    rows = [["Ranks", "Prompt tokens/s", "Speed-up", "A rank's weights, MB", "Of the whole"]]
    for (ranks, size), own in zip(weight_bytes.items(), rates):
        weights = f"{size / 1e6:.0f}", f"{size / weight_bytes[1]:.1%}"
        rows.append([str(ranks), f"{own:,.0f}", f"{own / rates[0]:.2f}", *weights])
    return report.table(rows, {"Prompt": f"{READ_TOKENS} tokens", "Threads": "1 for each rank"})


def resident_mib(folder: Path) -> dict[int, float]:
    """By the number of requests so far. Their lengths vary, and so do the sizes of the batches."""
    import lockstep

    generator, own, done, sizes = lockstep.Generator(folder), random.Random(1), 0, {}
    for goal in (REQUESTS // 10, REQUESTS // 2, REQUESTS):
        while done < goal:
            count = min(own.randint(1, 100), goal - done)
            prompts = [own.choices(range(256), k=own.randint(1, 100)) for _ in range(count)]
            generator.generate(prompts, max_new_tokens=own.randint(1, 20), top_p=0.9, index=done)
            done += count
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        sizes[done] = pages * resource.getpagesize() / 2**20
    return sizes


def watch_memory(_options: argparse.Namespace, scratch: Path) -> str:
    with fresh_process() as process:
        sizes = process.submit(resident_mib, random_llama(scratch / "tiny", TINY_LLAMA)).result()
    rows = [[f"{count:,}", f"{size:.1f}"] for count, size in sizes.items()]
    return report.table([["Requests", "Resident memory, MiB"], *rows], {"Model": "a tiny Llama"})


PARTS: dict[str, Callable[[argparse.Namespace, Path], str]] = {
    "one": partial(compare_with_peers, lengths=ONE_PROMPT),
    "mixed": partial(compare_with_peers, lengths=MIXED_PROMPTS),
    "tokens": time_tokens,
    "ranks": compare_ranks,
    "memory": watch_memory,
}


def measure(options: argparse.Namespace, scratch: Path) -> None:
    for part in dict.fromkeys(options.parts):
        print(PARTS[part](options, scratch), end="\n\n", flush=True)


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="to measure")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a decoder")
    parser.add_argument("--new_tokens", type=flags.count, default=64, help="beside the peers")
    parser.add_argument("--all_settings", action="store_true", help="tries more of the peers'")
    flags.add_rounds(parser, 3)
    flags.add_work(parser)
    options = parser.parse_args()
    flags.require_packages(parser, "lockstep")
    if {"one", "mixed"} & set(options.parts):
        flags.require_packages(parser, "ctranslate2", "onnxruntime_genai", "transformers", "torch")
    run_benchmark(partial(measure, options))


if __name__ == "__main__":
    main()
