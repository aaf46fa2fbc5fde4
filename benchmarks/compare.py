"""Times training steps in Lockstep and in PyTorch, and prints each one's median images a second."""

from __future__ import annotations

import argparse
import math
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import machine
import report
from description import Net
from lockstep_side import DEFAULT_TRAINER, LockstepSide
from measurement import MeasurementError, Side, calibrate, configurations
from nets import NETS
from torch_side import TorchSide, torch_version


def net_list(names: str) -> list[Net]:
    try:
        return [NETS[name] for name in dict.fromkeys(names.split(","))]
    except KeyError as name:
        raise argparse.ArgumentTypeError(f"no net {name}; choose from {', '.join(NETS)}") from None


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--nets", type=net_list, default=",".join(NETS), help="nets to time")
    parser.add_argument("--rounds", type=int, default=3, help="measurements behind each median")
    parser.add_argument("--seconds", type=float, default=8, help="length of a measurement")
    parser.add_argument("--gpu", action="store_true", help="time GPU 0 instead of the CPU")
    parser.add_argument(
        "--bf16", action="store_true", help="time BF16, which needs hardware for it"
    )
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--batch_size", type=int, help="in place of each net's own")
    parser.add_argument("--trainer", default=str(DEFAULT_TRAINER), help="Lockstep's trainer")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    parser.add_argument("--json", type=Path, help="also write every measurement to this file")
    options = parser.parse_args()
    if options.rounds < 1 or not 0 < options.seconds < math.inf:
        parser.error("--rounds and --seconds must be positive and finite")
    if options.batch_size is not None:
        if options.batch_size < 1:
            parser.error("--batch_size must be positive")
        options.nets = [replace(net, batch_size=options.batch_size) for net in options.nets]
    if not shutil.which(options.trainer):
        parser.error(f"no trainer at {options.trainer}; run make, or name one with --trainer")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: the folder {options.json.parent} does not exist")
    return options


def measure(net: Net, sides: list[Side], options: argparse.Namespace) -> list[report.Series]:
    """Interleaves the sides, so that a change in the machine's speed falls on both."""
    print(f"{net.name}: calibrating", file=sys.stderr)
    plan = []
    for configuration in configurations(
        net, len(machine.usable_cores()), options.gpu, options.bf16
    ):
        for side in sides:
            steps = calibrate(side, net, configuration, options.seconds)
            series = report.Series(net.name, net.batch_size, side.name, configuration, steps)
            plan.append((side, series))
    for number in range(1, options.rounds + 1):
        for side, series in plan:
            rate = side.steps_per_second(net, series.configuration, series.steps) * net.batch_size
            series.images_per_second.append(rate)
            label = f"{net.name}, round {number}, {side.name}, {series.configuration}"
            print(f"{label}: {rate:,.1f} images/s", file=sys.stderr)
    return [series for _, series in plan]


def main() -> None:
    options = parse_options()
    sides: list[Side] = [LockstepSide(options.trainer, options.mpirun)]
    version = torch_version()
    if version:
        sides += [TorchSide(), TorchSide(compiled=True)] if options.compile else [TorchSide()]
    else:
        print(
            f"{sys.executable} cannot import torch, so only Lockstep is timed. "
            "To compare, install benchmarks/requirements.txt.",
            file=sys.stderr,
        )
    setup = {
        "CPU": machine.cpu_model(),
        "Cores": str(len(machine.usable_cores())),
        **({"GPU": machine.gpu_model()} if options.gpu else {}),
        "PyTorch": version or "not importable",
        "Rounds": f"{options.rounds}, of about {options.seconds:g} s a measurement",
    }
    try:
        results = [series for net in options.nets for series in measure(net, sides, options)]
        print(report.as_markdown(results, setup))
        if options.json:
            options.json.write_text(report.as_json(results, setup))
    except (MeasurementError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
