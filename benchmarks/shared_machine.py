"""Times the trainer's default threads on two cores: against one thread while two other processes
keep those cores busy, and against another build's trainer while nothing else runs.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import partial

import flags
import machine
import report
from description import Net
from lockstep_side import LockstepSide
from measurement import DEFAULT_THREADS, Configuration, calibrate, interleaved, run_benchmark
from nets import NETS

CORES = 2
# It ends by itself if this script is killed.
BUSY_LOOP = "import os\nwhile os.getppid() == {}: sum(range(100_000))"
Contenders = Mapping[str, tuple[LockstepSide, int]]  # A trainer and its threads.


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    command = [sys.executable, "-c", BUSY_LOOP.format(os.getpid())]
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        yield


def timed_row(net: Net, contenders: Contenders, options: argparse.Namespace) -> list[str]:
    """Gives both rates, and the first one's time for a step as a multiple of the second one's."""
    runs = {
        name: (side, net, Configuration(1, threads, bf16=options.bf16))
        for name, (side, threads) in contenders.items()
    }
    steps = calibrate(*list(runs.values())[-1], options.seconds)
    measurements = {
        f"{net.name}, {name}": partial(LockstepSide.steps_per_second, *run, steps)
        for name, run in runs.items()
    }
    first, second = interleaved(measurements, options.rounds, "steps/s").values()
    ratios = [theirs / ours for ours, theirs in zip(first, second)]
    rates = [f"{statistics.median(own):,.1f}" for own in (first, second)]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return [net.name, str(net.batch_size), *rates, f"{statistics.median(ratios):.2f}", spread]


def print_table(load: str, contenders: Contenders, options: argparse.Namespace) -> None:
    rates = [f"{name}, steps/s" for name in contenders]
    rows = [["Net", "Batch", *rates, "Ratio of times", "Range"]]
    for name in options.nets:
        net = dataclasses.replace(NETS[name], batch_size=options.batch_size)
        rows.append(timed_row(net, contenders, options))
    print(report.table(rows, {**report.setup_of(), "Load": load}), end="\n\n", flush=True)


def compare(options: argparse.Namespace) -> None:
    own = LockstepSide(options.trainer, "mpirun")
    with busy_processes(CORES):
        threads = {"Default threads": (own, DEFAULT_THREADS), "One thread": (own, 1)}
        print_table(f"{CORES} busy processes", threads, options)
    if options.baseline:
        other = LockstepSide(options.baseline, "mpirun")
        builds = {"This build": (own, DEFAULT_THREADS), "Baseline": (other, DEFAULT_THREADS)}
        print_table("none", builds, options)


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, ["lenet", "resnet20"], NETS)
    parser.add_argument("--batch_size", type=flags.count, default=8, help="samples in a step")
    parser.add_argument("--bf16", action="store_true", help="train with precision: BF16")
    flags.add_rounds(parser, 7, seconds=2)
    flags.add_program(parser, "trainer")
    parser.add_argument(
        "--baseline", help="the trainer of another build, to compare with when idle"
    )
    options = parser.parse_args()
    if len(machine.usable_cores()) < CORES:
        parser.error(f"this needs {CORES} cores")
    os.sched_setaffinity(0, machine.usable_cores()[:CORES])
    run_benchmark(lambda _: compare(options))


if __name__ == "__main__":
    main()
