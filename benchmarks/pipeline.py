"""Times a pipeline of several one-thread stages against a single stage, and prints its speed-up."""

from __future__ import annotations

import argparse
import time
from collections import deque
from functools import partial
from typing import Any

import lockstep
import numpy as np

import flags
import machine
import report
from measurement import Configuration, interleaved, require_agreement, run_benchmark
from model_files import ModelFiles, random_images


def rate_of(pipeline: lockstep.Pipeline, inputs: dict[str, Any], seconds: float) -> float:
    """Gives the samples a second while all stages are busy, as in a long job."""
    in_flight = deque(pipeline.submit(inputs) for _ in range(len(pipeline.stages) + 1))
    ends: list[float] = []
    while len(ends) < 3 or ends[-1] - ends[0] < seconds:
        in_flight.popleft().result()
        ends.append(time.perf_counter())
        in_flight.append(pipeline.submit(inputs))
    in_flight[-1].result()
    (samples,) = inputs.values()
    return len(samples) * (len(ends) - 1) / (ends[-1] - ends[0])


def measure(name: str, options: argparse.Namespace) -> tuple[list[str], list[report.Series]]:
    """Gives a row of the table, and the measurements behind it."""
    files, batch = ModelFiles(name, options.work), options.micro_batch
    if name == "gpt2":
        net = files.prototxt(options.tokens)
        ids = np.random.default_rng(1).integers(50257, size=(batch, options.tokens))
        inputs = {"input_ids": ids.astype(np.float32)}
    else:
        net, inputs = files.prototxt(), {"data": random_images(batch)}
    whole, split = (
        lockstep.Pipeline(net, files.weights(), devices=[None] * stages, threads=1)
        for stages in (1, options.stages)
    )
    (reference,), (scores,) = (own.submit(inputs).result().values() for own in (whole, split))
    require_agreement(f"{name}, 1 and {options.stages} stages", scores, reference)

    sides = {
        f"{name}, stages: {len(own.stages)}": partial(rate_of, own, inputs, options.seconds)
        for own in (whole, split)
    }
    rounds = interleaved(sides, options.rounds, "samples/s")
    results = [
        report.Series(name, batch, "Lockstep", Configuration(stages, 1), 0, own, "samples/s")
        for stages, own in zip((1, options.stages), rounds.values())
    ]
    rates = [series.median for series in results]
    weights = [
        " + ".join(f"{stage.weight_bytes / 1e6:.0f}" for stage in pipeline.stages)
        for pipeline in (whole, split)
    ]
    figures = [f"{figure:,.2f}" for figure in (*rates, rates[1] / rates[0])]
    return [name, *figures, *weights], results


def compare(options: argparse.Namespace) -> None:
    sizes = ["1 stage", f"{options.stages} stages"]
    rows = [["Net", *(f"{size}, samples/s" for size in sizes), "Speed-up"]]
    rows[0] += [f"{size}, MB of weights" for size in sizes]
    results = []
    for name in options.nets:
        row, own = measure(name, options)
        rows.append(row)
        results += own
    setup = report.setup_of()
    setup["Rounds"] = f"{options.rounds}, of at least {options.seconds:g} s a measurement"
    print(report.table(rows, setup))
    report.write_json(options.json, results, setup)


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, ["gpt2", "resnet50"])
    parser.add_argument("--stages", type=int, default=2, help="each needs a core")
    parser.add_argument(
        "--micro_batch", type=flags.count, default=1, help="samples that travel together"
    )
    parser.add_argument("--tokens", type=flags.count, default=64, help="in a sample of GPT-2")
    flags.add_rounds(parser, 3, seconds=2)
    flags.add_work(parser)
    flags.add_json(parser)
    options = parser.parse_args()
    flags.require_packages(parser, "torch", "transformers")
    if not 2 <= options.stages <= len(machine.usable_cores()):
        parser.error("--stages must be at least 2, and at most the number of cores")
    if options.tokens > 1024:
        parser.error("--tokens must be at most 1024")
    run_benchmark(lambda _: compare(options), lockstep.Error)


if __name__ == "__main__":
    main()
