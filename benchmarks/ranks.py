"""Times a rank alone against two ranks of one core each, with and without synchronised batch norm.

Every rank has half of the net's batch. Two jobs of one rank that run side by side show how much of
any loss is the machine's own, from sharing caches and memory.
"""

from __future__ import annotations

import argparse
import dataclasses
import statistics
from concurrent.futures import ThreadPoolExecutor

import flags
from lockstep_side import LockstepSide
from measurement import Configuration, Measurement, calibrate, interleaved, run_benchmark
from nets import IMAGE_NETS


def compare(options: argparse.Namespace) -> None:
    net = IMAGE_NETS[options.net]
    half = dataclasses.replace(net, batch_size=net.batch_size // 2)
    side = LockstepSide(options.trainer, options.mpirun)
    unsynchronised = dataclasses.replace(side, fields="sync_batch_norm: false")
    one, two = Configuration(1, 1), Configuration(2, 1)
    steps = calibrate(side, half, one, options.seconds)

    def side_by_side() -> float:
        with ThreadPoolExecutor(2) as jobs:
            return min(jobs.map(lambda _: side.steps_per_second(half, one, steps), range(2)))

    cases: dict[str, Measurement] = {
        "1 rank": lambda: side.steps_per_second(half, one, steps),
        "2 separate jobs": side_by_side,
        "2 ranks, `sync_batch_norm: false`": lambda: unsynchronised.steps_per_second(
            net, two, steps
        ),
        "2 ranks": lambda: side.steps_per_second(net, two, steps),
    }
    rates = interleaved(cases, options.rounds, "steps/s")
    print("| Job | Steps/s | Of 1 rank's |\n|---|---:|---:|")
    for name, own in rates.items():
        share = statistics.median(rate / alone for rate, alone in zip(own, rates["1 rank"]))
        print(f"| {name} | {statistics.median(own):.2f} | {share:.1%} |")


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--net", choices=IMAGE_NETS, default="resnet20", help="net to train")
    flags.add_rounds(parser, 5, seconds=3)
    flags.add_program(parser, "trainer")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    options = parser.parse_args()
    run_benchmark(lambda _: compare(options))


if __name__ == "__main__":
    main()
