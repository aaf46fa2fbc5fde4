"""Continues prompts with GPT-2, on stages that each hold only part of it."""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lockstep
import numpy as np
from lockstep import models

Choice = Callable[[Any], int]  # From the logits to the next token.


def gpu_list(text: str) -> list[int]:
    return [int(gpu) for gpu in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--checkpoint", default="openai-community/gpt2", help="or a folder")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--stages", type=int, default=2, help="which share the CPU's cores")
    where.add_argument("--gpu", type=gpu_list, metavar="0,1", help="a GPU for each stage")
    parser.add_argument("--new_tokens", type=int, default=30, help="at most, for each prompt")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0, help="for a temperature above 0")
    options = parser.parse_args()
    if options.stages < 1 or options.new_tokens < 1:
        parser.error("--stages and --new_tokens must be at least 1")
    if not 0 <= options.temperature < math.inf or options.seed < 0:
        parser.error("--temperature and --seed must be finite, and not negative")
    return options


def sampler(temperature: float, seed: int) -> Choice:
    random = np.random.default_rng(seed)
    # The largest logit after Gumbel noise is a draw from the softmax.
    return lambda logits: int(np.argmax(logits + temperature * random.gumbel(size=logits.shape)))


def extend(
    pipeline: lockstep.Pipeline, texts: list[list[int]], count: int, end: int, choose: Choice
) -> None:
    """A text needs its last token before it can have the next, so the others fill the stages."""

    def submit(text: list[int]) -> lockstep.inference.Pending:
        return pipeline.submit({"input_ids": np.array([text], np.float32)})

    in_flight = deque((text, count, submit(text)) for text in texts)
    while in_flight:
        text, wanted, future = in_flight.popleft()
        token = choose(future.result()["logits"][0])
        if token == end:
            continue
        text.append(token)
        if wanted > 1:
            in_flight.append((text, wanted - 1, submit(text)))


def generate(options: argparse.Namespace) -> list[str]:
    model = models.load(options.checkpoint)
    config, tokenizer = model.config, model.checkpoint.tokenizer()
    if config.get("model_type", "") != "gpt2":
        raise config.unsupported("model_type", "Name a checkpoint of GPT-2.")
    start = [config.get("bos_token_id", 50256)]
    texts = [tokenizer.encode(prompt).ids or start.copy() for prompt in options.prompts]
    longest, positions = max(map(len, texts)), config.get("n_positions", 1024)
    if longest + options.new_tokens > positions:
        raise ValueError(
            f"a prompt of {longest} tokens and {options.new_tokens} new ones exceed the model's "
            f"{positions} positions. Shorten it, or lower --new_tokens."
        )

    network = model.language_model(longest + options.new_tokens // 2, last_token=True)
    with tempfile.TemporaryDirectory() as scratch:
        prototxt, devices = Path(scratch, "gpt2.prototxt"), options.gpu or [None] * options.stages
        weights = network.write(prototxt)
        pipeline = lockstep.Pipeline(prototxt, weights, devices=devices)
    for number, stage in enumerate(pipeline.stages, 1):
        print(f"Stage {number} holds {stage.weight_bytes / 1e6:.1f} MB of weights", file=sys.stderr)

    choose = sampler(options.temperature, options.seed)
    extend(pipeline, texts, options.new_tokens, config.get("eos_token_id", 50256), choose)
    return [tokenizer.decode(text) for text in texts]


def main() -> None:
    try:
        print(*generate(parse_options()), sep="\n---\n")
    except (OSError, ValueError, lockstep.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
