"""Trains LoRA with PEFT on the tokens that `lockstep finetune` has written, in their order.

It prints the scored tokens a second of the steps after the first, and then each step's loss.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

UNSCORED = -100
Example = tuple[torch.Tensor, torch.Tensor]  # The ids, and each one's next token.


def read_examples(folder: Path) -> list[Example]:
    pairs = torch.from_numpy(np.load(folder / "tokens.npy")).long()
    pairs[pairs[:, 1] < 0, 1] = UNSCORED
    return [(x[:, 0], x[:, 1]) for x in pairs.split(np.load(folder / "lengths.npy").tolist())]


def passes(batch: list[Example], size: int, packs: bool) -> Iterator[dict[str, Any]]:
    """Examples of like lengths go together, so that there is little padding."""
    batch = sorted(batch, key=lambda example: len(example[0]))
    for first in range(0, len(batch), size):
        ids, labels = map(list, zip(*batch[first : first + size]))
        if packs:
            positions = torch.cat([torch.arange(len(own)) for own in ids])
            inputs = {"input_ids": torch.cat(ids)[None], "position_ids": positions[None]}
            targets = torch.cat(labels)[None]
        else:  # Padding on the right needs no mask.
            inputs = {"input_ids": pad_sequence(ids, True)}
            targets = pad_sequence(labels, True, UNSCORED)
        yield inputs | {"labels": targets, "shift_labels": targets}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tokens", type=Path)
    for name in ("steps", "batch_size", "micro_batch_size", "lora_rank"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--packs", action="store_true", help="one row for each pass")
    options = parser.parse_args()

    base = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    rank = options.lora_rank
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    trained = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, fused=True)
    examples, size = read_examples(options.tokens), options.batch_size
    ends, counts, losses = [], [], []
    for step in range(options.steps):
        batch = [examples[(step * size + i) % len(examples)] for i in range(size)]
        counts.append(sum(int((labels != UNSCORED).sum()) for _, labels in batch))
        losses.append(0.0)
        for inputs in passes(batch, options.micro_batch_size, options.packs):
            loss = model(**inputs, num_items_in_batch=counts[-1], use_cache=False).loss
            loss.backward()
            losses[-1] += loss.item()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    print(sum(counts[1:]) / (ends[-1] - ends[0]), *losses)


if __name__ == "__main__":
    main()
