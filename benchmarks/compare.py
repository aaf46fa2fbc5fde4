"""Times training steps in Lockstep and in PyTorch, and prints each one's median rate."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from functools import partial

import flags
import machine
import report
from description import Net
from lockstep_side import LockstepSide
from measurement import Configuration, Side, calibrate, configurations, interleaved, run_benchmark
from nets import IMAGE_NETS, NETS
from torch_side import TorchSide, torch_version


def measure(net: Net, sides: list[Side], options: argparse.Namespace) -> list[report.Series]:
    def rate(side: Side, configuration: Configuration, steps: int) -> float:
        return net.rate(side.steps_per_second(net, configuration, steps))

    print(f"{net.name}: calibrating", file=sys.stderr)
    cores = len(machine.usable_cores())
    plan = {
        f"{net.name}, {side.name}, {own}": (side, own, calibrate(side, net, own, options.seconds))
        for own in configurations(net, cores, options.gpu, options.bf16)
        for side in sides
    }
    measurements = {label: partial(rate, *job) for label, job in plan.items()}
    rates = interleaved(measurements, options.rounds, net.rate_unit)
    return [
        report.Series(net.name, net.batch_size, side.name, own, steps, rates[label], net.rate_unit)
        for label, (side, own, steps) in plan.items()
    ]


def compare(options: argparse.Namespace) -> None:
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
        **report.setup_of(gpu=options.gpu),
        "PyTorch": version or "not importable",
        "Rounds": f"{options.rounds}, of about {options.seconds:g} s a measurement",
    }
    results = []
    for name in options.nets:
        net = replace(NETS[name], batch_size=options.batch_size or NETS[name].batch_size)
        results += measure(net, sides, options)
    print(report.as_markdown(results, setup))
    report.write_json(options.json, results, setup)


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, IMAGE_NETS, others=NETS)
    flags.add_rounds(parser, 3, seconds=8)
    parser.add_argument("--gpu", action="store_true", help="time GPU 0 instead of the CPU")
    parser.add_argument(
        "--bf16", action="store_true", help="time BF16, which needs hardware for it"
    )
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--batch_size", type=flags.count, help="in place of each net's own")
    flags.add_program(parser, "trainer")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    flags.add_json(parser)
    options = parser.parse_args()
    run_benchmark(lambda _: compare(options))


if __name__ == "__main__":
    main()
