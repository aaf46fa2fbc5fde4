"""Times a segmentation net on images that all differ in size, and on images of one size.

The net is ResNet-20's convolutions. All images have about as many pixels, and a step takes one.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import machine
from description import Convolution, GlobalAveragePooling
from lockstep_side import DEFAULT_TRAINER, logged_rate, timed_steps
from measurement import MeasurementError, run
from nets import NETS
from prototxt import LayerWriter, layer_message

CLASSES = 21
PIXELS = 320 * 240


def write_job(folder: Path, sizes: list[tuple[int, int]]) -> str:
    """Returns the solver's path."""
    folder.mkdir()
    random = np.random.default_rng(1)
    for i, size in enumerate(sizes):
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(folder / f"{i}.bmp")
        Image.fromarray(random.integers(0, CLASSES, size, np.uint8)).save(folder / f"{i}.png")
    (folder / "list.txt").write_text("".join(f"{i}.bmp {i}.png\n" for i in range(len(sizes))))

    layers = list(NETS["resnet20"].layers)
    writer = LayerWriter()
    body = [*layers[: layers.index(GlobalAveragePooling())], Convolution(64, CLASSES, 1, bias=True)]
    scores = writer.write(body, "data")
    source = [f'seg_data_param {{ source: "{folder}/list.txt" root_dir: "{folder}/" }}']
    lines = layer_message("data", "SegData", [], ["data", "label"], source) + writer.lines
    lines += layer_message("large", "Interp", [scores, "label"], ["large"])
    lines += layer_message("loss", "SoftmaxWithLoss", ["large", "label"], ["loss"])
    solver = folder / "solver.prototxt"
    fields = 'base_lr: 0.001 lr_policy: "fixed" snapshot_after_train: false'
    solver.write_text("\n".join([fields, "net_param {", *lines, "}"]))
    return str(solver)


def compare(options: argparse.Namespace, scratch: Path) -> None:
    heights = np.random.default_rng(1).permutation(np.arange(200, 400)).tolist()
    solvers = {
        "One size": write_job(scratch / "fixed", [(240, 320)] * 8),
        "200 sizes": write_job(scratch / "varying", [(h, round(PIXELS / h)) for h in heights]),
    }
    rates: dict[str, list[float]] = {name: [] for name in solvers}
    for _ in range(options.rounds):
        for name, solver in solvers.items():
            command = [
                options.trainer,
                "--cpu",
                "--solver",
                solver,
                "--set",
                timed_steps(options.steps),
            ]
            rates[name].append(logged_rate(run(command, len(machine.usable_cores())).stderr))
    print("| Images | Steps/s | Of one size's |\n|---|---:|---:|")
    for name, own in rates.items():
        rate = statistics.median(own)
        print(f"| {name} | {rate:.2f} | {rate / statistics.median(rates['One size']):.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=32, help="in a measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements behind each median")
    parser.add_argument("--trainer", default=str(DEFAULT_TRAINER), help="Lockstep's trainer")
    options = parser.parse_args()
    if min(options.steps, options.rounds) < 1:
        parser.error("--steps and --rounds must be positive")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            compare(options, Path(scratch))
    except (MeasurementError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
