"""Measures LoRA's speed and memory in `lockstep finetune`, beside PEFT in several settings."""

from __future__ import annotations

import argparse
import importlib
import inspect
import json
import random
import sys
from pathlib import Path

import numpy as np

import flags
import report
from measurement import run_benchmark
from memory import measured

BATCH, LORA_RANK = 8, 16
MODULES = "argparse asyncio collections decimal difflib email.message http.client inspect ipaddress"
MODULES += " logging os pathlib pickle random shutil statistics subprocess tarfile unittest zipfile"
PEER_SETTINGS = {
    "one example a pass": ["--micro_batch_size=1"],
    "pairs of like lengths": ["--micro_batch_size=2"],
    "four of like lengths": ["--micro_batch_size=4"],
    "four packed": ["--micro_batch_size=4", "--packs"],
    "all packed": [f"--micro_batch_size={BATCH}", "--packs"],
}


def write_chats(path: Path, count: int) -> None:
    """The questions ask for parts of Python's library, and the answers are their docstrings."""
    answers = {}
    for name in MODULES.split():
        for member, value in inspect.getmembers(importlib.import_module(name), callable):
            if not member.startswith("_") and len(text := inspect.getdoc(value) or "") >= 100:
                answers[text] = f"What does {name}.{member} do?"
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for answer, question in answers.items()
    ]
    random.Random(0).shuffle(chats)
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats[:count]))


def lockstep_rate(folder: Path, steps: int) -> float:
    """The log counts all tokens of the steps after the first, and this takes the scored ones."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    (rate,) = (x["speed/tokens_per_second"] for x in lines if "speed/tokens_per_second" in x)
    tokens, lengths = (np.load(folder / f"tokens/train/{x}.npy") for x in ("tokens", "lengths"))
    labels = np.split(tokens[:, 1], np.cumsum(lengths))
    timed = np.concatenate([labels[i % len(lengths)] for i in range(BATCH, BATCH * steps)])
    return float(rate * (timed >= 0).mean())


def compare(options: argparse.Namespace, scratch: Path) -> None:
    data, folder = options.data or scratch / "chats.jsonl", scratch / "run"
    if not options.data:
        write_chats(data, BATCH * options.steps)
    recipe = [f"--steps={options.steps}", f"--batch_size={BATCH}", f"--lora_rank={LORA_RANK}"]
    ours = [sys.executable, "-m", "lockstep", "finetune", f"--model={options.model}", "--cpu"]
    ours += [f"--data={data}", f"--output={folder}", "--eval_data=none", "--no_shuffle"]
    _, peak = measured([*ours, *recipe, f"--set=display: {options.steps - 1}"])
    rate = lockstep_rate(folder, options.steps)

    rows = [["Side", "Scored tokens/s", "Lockstep's lead", "Peak, MiB", "Lockstep's share"]]
    rows.append(["Lockstep", f"{rate:.0f}", "", f"{peak:,.0f}", ""])
    peer = [sys.executable, str(Path(__file__).with_name("peft_finetune.py")), options.model]
    for name in options.settings or PEER_SETTINGS:
        output, own_peak = measured(
            [*peer, f"{folder}/tokens/train", *recipe, *PEER_SETTINGS[name]]
        )
        own_rate = float(output.splitlines()[-1].split()[0])
        figures = f"{own_rate:.0f}", f"{rate / own_rate:.2f}x", f"{own_peak:,.0f}"
        rows.append([f"PEFT, {name}", *figures, f"{peak / own_peak:.0%}"])
    setup = {"Model": options.model, **report.setup_of("torch", "transformers", "peft")}
    print(report.table(rows, setup))


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a decoder")
    parser.add_argument("--data", type=Path, help="JSON lines; by default Python's docstrings")
    parser.add_argument("--steps", type=flags.count, default=13, help="the first is not timed")
    parser.add_argument("--settings", nargs="+", choices=PEER_SETTINGS, help="those of PEFT to try")
    options = parser.parse_args()
    if options.steps < 3:
        parser.error("--steps must be at least 3")
    flags.require_packages(parser, "torch", "peft", "lockstep")
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
