"""Times a pipeline of several one-thread stages against a single stage, and prints its speed-up."""

from __future__ import annotations

import argparse
import sys
import time
from collections import deque
from typing import Any

import lockstep
import numpy as np

import machine
import report
from inference import ModelFiles, parse_options, print_report, random_images, require_agreement
from measurement import Configuration, MeasurementError


def rate_of(pipeline: lockstep.Pipeline, inputs: dict[str, Any], seconds: float) -> float:
    """Gives the micro-batches a second while all stages are busy, as in a long job."""
    in_flight = deque(pipeline.submit(inputs) for _ in range(len(pipeline.stages) + 1))
    ends: list[float] = []
    while len(ends) < 3 or ends[-1] - ends[0] < seconds:
        in_flight.popleft().result()
        ends.append(time.perf_counter())
        in_flight.append(pipeline.submit(inputs))
    in_flight[-1].result()
    return (len(ends) - 1) / (ends[-1] - ends[0])


def measure(name: str, options: argparse.Namespace) -> tuple[list[str], list[report.Series]]:
    """Gives a row of the table, and the measurements behind it."""
    files, batch = ModelFiles(name, options.work), options.micro_batch
    if name == "gpt2":
        net = files.prototxt("--tokens", str(options.tokens))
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

    results = [
        report.Series(name, batch, "Lockstep", Configuration(stages, 1), 0)
        for stages in (1, options.stages)
    ]
    for number in range(1, options.rounds + 1):
        for pipeline, series in zip((whole, split), results):
            rate = rate_of(pipeline, inputs, options.seconds) * batch
            series.images_per_second.append(rate)
            label = f"{name}, round {number}, stages: {len(pipeline.stages)}"
            print(f"{label}: {rate:,.2f} samples/s", file=sys.stderr)
    rates = [series.median for series in results]
    weights = [
        " + ".join(f"{stage.weight_bytes / 1e6:.0f}" for stage in pipeline.stages)
        for pipeline in (whole, split)
    ]
    figures = [f"{figure:,.2f}" for figure in (*rates, rates[1] / rates[0])]
    return [name, *figures, *weights], results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=2, help="each needs a core")
    parser.add_argument("--micro_batch", type=int, default=1, help="samples that travel together")
    parser.add_argument("--tokens", type=int, default=64, help="in a sample of GPT-2")
    options = parse_options(parser, ["gpt2", "resnet50"], 2, ["torch", "transformers"])
    if not 2 <= options.stages <= len(machine.usable_cores()):
        parser.error("--stages must be at least 2, and at most the number of cores")
    if options.micro_batch < 1 or not 1 <= options.tokens <= 1024:
        parser.error("--micro_batch must be at least 1, and --tokens from 1 to 1024")
    sizes = ["1 stage", f"{options.stages} stages"]
    rows = [["Net", *(f"{size}, samples/s" for size in sizes), "Speed-up"]]
    rows[0] += [f"{size}, MB of weights" for size in sizes]
    results = []
    try:
        for name in options.nets:
            row, own = measure(name, options)
            rows.append(row)
            results += own
        print_report(rows, results, options)
    except (MeasurementError, OSError, lockstep.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
