"""Times a rank alone against two ranks of one core each, with and without synchronised batch norm.

Every rank has half of the net's batch. Two jobs of one rank that run side by side show how much of
any loss is the machine's own, from sharing caches and memory.
"""

from __future__ import annotations

import argparse
import dataclasses
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from lockstep_side import DEFAULT_TRAINER, LockstepSide
from measurement import Configuration, MeasurementError, calibrate
from nets import NETS


def compare(options: argparse.Namespace) -> None:
    net = NETS[options.net]
    half = dataclasses.replace(net, batch_size=net.batch_size // 2)
    side = LockstepSide(options.trainer, options.mpirun)
    unsynchronised = dataclasses.replace(side, fields="sync_batch_norm: false")
    one, two = Configuration(1, 1), Configuration(2, 1)
    steps = calibrate(side, half, one, options.seconds)

    def side_by_side() -> float:
        with ThreadPoolExecutor(2) as jobs:
            return min(jobs.map(lambda _: side.steps_per_second(half, one, steps), range(2)))

    cases: dict[str, Callable[[], float]] = {
        "1 rank": lambda: side.steps_per_second(half, one, steps),
        "2 separate jobs": side_by_side,
        "2 ranks, `sync_batch_norm: false`": lambda: unsynchronised.steps_per_second(
            net, two, steps
        ),
        "2 ranks": lambda: side.steps_per_second(net, two, steps),
    }
    rounds = [{name: case() for name, case in cases.items()} for _ in range(options.rounds)]
    print("| Job | Steps/s | Of 1 rank's |\n|---|---:|---:|")
    for name in cases:
        rate = statistics.median(rates[name] for rates in rounds)
        share = statistics.median(rates[name] / rates["1 rank"] for rates in rounds)
        print(f"| {name} | {rate:.2f} | {share:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--net", choices=NETS, default="resnet20", help="net to train")
    parser.add_argument("--rounds", type=int, default=5, help="measurements behind each median")
    parser.add_argument("--seconds", type=float, default=3, help="length of a measurement")
    parser.add_argument("--trainer", default=str(DEFAULT_TRAINER), help="Lockstep's trainer")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    options = parser.parse_args()
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    try:
        compare(options)
    except MeasurementError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
