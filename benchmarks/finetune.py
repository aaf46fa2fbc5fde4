"""Times `lockstep finetune` with its defaults, beside a PyTorch script with the same recipe."""

from __future__ import annotations

import argparse
import re
import sys
import time
from pathlib import Path

import flags
import report
from measurement import DEFAULT_THREADS, run, run_benchmark


def timed(*command: object) -> tuple[float, float]:
    """Returns the seconds of the whole command, and the accuracy that it prints in percent."""
    start = time.perf_counter()
    output = run([sys.executable, *map(str, command)], DEFAULT_THREADS).stdout
    return time.perf_counter() - start, float(re.findall(r"Accuracy ([\d.]+)%", output)[-1])


def compare(options: argparse.Namespace, scratch: Path) -> None:
    rows = [["Seed", "Lockstep, s", "PyTorch", "Ratio", "Lockstep's accuracy", "PyTorch's"]]
    for seed in range(options.rounds):
        folder = scratch / str(seed)
        given = [f"--model={options.model}", f"--data={options.data}", f"--seed={seed}", "--cpu"]
        ours = timed("-m", "lockstep", "finetune", *given, "--output", folder)
        theirs = timed(
            Path(__file__).with_name("torch_finetune.py"),
            options.model,
            folder,
            folder / "torch.pt",
        )
        times = [f"{ours[0]:.0f}", f"{theirs[0]:.0f}", f"{ours[0] / theirs[0]:.2f}"]
        rows.append([str(seed), *times, f"{ours[1]}%", f"{theirs[1]}%"])
    print(report.table(rows, {"Model": options.model, **report.setup_of("torch", "timm")}))


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("data", type=Path, help="a folder of class folders")
    parser.add_argument(
        "--model", default="timm/resnet18.a1_in1k", help="one of timm's, on the hub"
    )
    parser.add_argument("--rounds", type=flags.count, default=1, help="each has another seed")
    options = parser.parse_args()
    flags.require_packages(parser, "torch", "torchvision", "timm", "lockstep")
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
