"""Measures the peak resident memory of FP32 training, in Lockstep and in PyTorch."""

from __future__ import annotations

import argparse
import re
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import flags
import machine
import prototxt
from lockstep_side import logged_rate, timed_steps
from measurement import run, run_benchmark
from nets import IMAGE_NETS
from torch_side import WORKER

PLAN_LINE = re.compile(r"Planned memory of a rank: (\S+) MiB")


def output_and_peak(command: list[str]) -> tuple[str, float]:
    process = run(command, len(machine.usable_cores()))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return process.stderr + process.stdout, peak


def measured(command: list[str]) -> tuple[str, float]:
    """A process knows only the largest peak of its children, so each gets a parent of its own."""
    with ProcessPoolExecutor(1) as parent:
        return parent.submit(output_and_peak, command).result()


def compare(options: argparse.Namespace, scratch: str) -> None:
    net = IMAGE_NETS[options.net]
    peer = [sys.executable, str(WORKER), net.name, f"--threads={len(machine.usable_cores())}"]
    output, theirs = measured([*peer, "--ranks=1", "--warm_up=1", f"--steps={options.steps}"])
    print("| Side | Peak, MiB | Of PyTorch's | Plan, MiB | Images/s |\n|---|---:|---:|---:|---:|")
    print(f"| PyTorch | {theirs:,.0f} | | | {float(output.split()[-1]) * net.batch_size:,.1f} |")
    trainer = [options.trainer, "--cpu", "--solver", prototxt.write_files(net, scratch), "--set"]
    for name, field in (("Lockstep", ""), ("Lockstep, `recompute`", "recompute: true")):
        log, ours = measured([*trainer, f"{timed_steps(options.steps)} {field}"])
        plan = float(PLAN_LINE.findall(log)[0])
        rate = logged_rate(log) * net.batch_size
        print(f"| {name} | {ours:,.0f} | {ours / theirs:.0%} | {plan:,.0f} | {rate:,.1f} |")


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--net", choices=IMAGE_NETS, default="resnet50", help="net to train")
    parser.add_argument("--steps", type=flags.count, default=2, help="steps after the warm-up")
    flags.add_program(parser, "trainer")
    options = parser.parse_args()
    run_benchmark(lambda scratch: compare(options, str(scratch)))


if __name__ == "__main__":
    main()
