"""Times training steps in Lockstep and in PyTorch, and prints each one's median rate."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from functools import partial

import flags
import machine
import report
import zoo
from description import Net, Text, forward_flops
from lockstep_side import LockstepSide
from measurement import (
    Configuration,
    Side,
    calibrate,
    configurations,
    fresh_process,
    interleaved,
    run_benchmark,
)
from nets import IMAGE_NETS, NETS
from torch_side import TorchSide, can_import_torch

SIDES = ("lockstep", "pytorch", "compiled")
DEFAULT_SIDES = ["lockstep", "pytorch"]


def chosen_net(name: str, options: argparse.Namespace) -> tuple[Net, float]:
    """Also gives the operations of a sample's forward pass."""
    if zoo.library_of(name):
        from model_files import ModelFiles  # It needs NumPy.

        files = ModelFiles(name, options.work)
        with fresh_process() as exporter:
            net, flops = exporter.submit(files.training_net).result(), files.sizes().flops
    else:
        net = NETS[name].cut_to(options.tokens)
        flops = forward_flops(net)
    return replace(net, batch_size=options.batch_size or net.batch_size), flops


def measure(name: str, sides: list[Side], options: argparse.Namespace) -> list[report.Series]:
    net, forward = chosen_net(name, options)
    # The backward pass has two products for each one of the forward pass.
    flops = 3 * forward / (net.sample.tokens if isinstance(net.sample, Text) else 1)

    def rate(side: Side, configuration: Configuration, steps: int) -> float:
        return net.rate(side.steps_per_second(net, configuration, steps))

    def steps_for(side: Side, configuration: Configuration) -> int:
        return options.steps or calibrate(side, net, configuration, options.seconds)

    if not options.steps:
        print(f"{net.name}: calibrating", file=sys.stderr)
    cores = len(machine.usable_cores())
    plan = {
        f"{net.name}, {side.name}, {own}": (side, own, steps_for(side, own))
        for own in configurations(net, cores, options.gpu, options.bf16, options.ranks or ())
        for side in sides
    }
    measurements = {label: partial(rate, *job) for label, job in plan.items()}
    rates = interleaved(measurements, options.rounds, net.rate_unit)
    return [
        report.Series(
            net.name, net.batch_size, side.name, own, steps, rates[label], net.rate_unit, flops
        )
        for label, (side, own, steps) in plan.items()
    ]


def chosen_sides(options: argparse.Namespace) -> list[Side]:
    """Lockstep comes first, since the table divides the first side's rate by the others'."""
    names = options.sides
    if names is DEFAULT_SIDES and not can_import_torch():
        print(
            f"{sys.executable} cannot import torch, so only Lockstep is timed. "
            "To compare, install benchmarks/requirements.txt.",
            file=sys.stderr,
        )
        names = ["lockstep"]
    sides: dict[str, Side] = {
        "lockstep": LockstepSide(options.trainer, options.mpirun),
        "pytorch": TorchSide(),
        "compiled": TorchSide(compiled=True),
    }
    return [sides[name] for name in SIDES if name in names]


def setup_of(sides: list[Side], options: argparse.Namespace) -> dict[str, str]:
    versions = [side.version for side in sides if isinstance(side, TorchSide)]
    length = f"{options.steps} steps" if options.steps else f"{options.seconds:g} s"
    return {
        **report.setup_of(gpu=options.gpu),
        "PyTorch": versions[0] if versions else "not timed",
        "Rounds": f"{options.rounds}, of about {length} a measurement",
    }


def compare(options: argparse.Namespace) -> None:
    sides = chosen_sides(options)
    peak = None if options.gpu or options.bf16 else machine.peak_flops()
    results = []
    for name in options.nets:
        results += measure(name, sides, options)
        setup = setup_of(sides, options) | report.peak_setup(peak)
        report.write_json(options.json, results, setup)  # A later net may meet a time limit.
    print(report.as_markdown(results, setup, peak))


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, IMAGE_NETS, others=NETS, takes_zoo=True)
    flags.add_rounds(parser, 3, seconds=8)
    parser.add_argument(
        "--steps",
        type=flags.count,
        help="steps of a measurement, in place of calibrating to --seconds",
    )
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=SIDES,
        default=DEFAULT_SIDES,
        help="what to time; compiled is torch.compile",
    )
    parser.add_argument("--gpu", action="store_true", help="time GPU 0 instead of the CPU")
    parser.add_argument(
        "--bf16", action="store_true", help="time BF16, which needs hardware for it"
    )
    parser.add_argument("--batch_size", type=flags.count, help="in place of each net's own")
    parser.add_argument("--tokens", type=flags.count, help="cuts a GPT's samples to this length")
    parser.add_argument(
        "--ranks", type=flags.counts, help="numbers of ranks, in place of 1 and one for each core"
    )
    flags.add_work(parser)
    flags.add_program(parser, "trainer")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    flags.add_json(parser)
    options = parser.parse_args()
    if options.sides is not DEFAULT_SIDES and set(options.sides) != {"lockstep"}:
        flags.require_packages(parser, "torch")
    flags.require_zoo(parser, options.nets)
    run_benchmark(lambda _: compare(options))


if __name__ == "__main__":
    main()
