"""Times a segmentation net on images that all differ in size, and on images of one size.

The net is ResNet-20's convolutions. All images have about as many pixels, and a step takes one.
"""

from __future__ import annotations

import argparse
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import flags
import machine
from description import Convolution, GlobalAveragePooling
from lockstep_side import logged_rate, timed_steps
from measurement import interleaved, run, run_benchmark
from nets import IMAGE_NETS
from prototxt import LayerWriter, fields, layer_message, message, quoted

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

    layers = list(IMAGE_NETS["resnet20"].layers)
    writer = LayerWriter()
    body = [*layers[: layers.index(GlobalAveragePooling())], Convolution(64, CLASSES, 1, bias=True)]
    scores = writer.write(body, "data")
    files = fields(source=quoted(f"{folder}/list.txt"), root_dir=quoted(f"{folder}/"))
    source = message("seg_data_param", files)
    lines = layer_message("data", "SegData", [], ["data", "label"], source) + writer.lines
    lines += layer_message("large", "Interp", [scores, "label"], ["large"])
    lines += layer_message("loss", "SoftmaxWithLoss", ["large", "label"], ["loss"])
    solver = folder / "solver.prototxt"
    settings = 'base_lr: 0.001 lr_policy: "fixed" snapshot_after_train: false'
    solver.write_text("\n".join([settings, *message("net_param", lines)]))
    return str(solver)


def compare(options: argparse.Namespace, scratch: Path) -> None:
    heights = np.random.default_rng(1).permutation(np.arange(200, 400)).tolist()
    solvers = {
        "One size": write_job(scratch / "fixed", [(240, 320)] * 8),
        "200 sizes": write_job(scratch / "varying", [(h, round(PIXELS / h)) for h in heights]),
    }

    def rate_of(solver: str) -> float:
        words = ["--cpu", "--solver", solver, "--set", timed_steps(options.steps)]
        return logged_rate(run([options.trainer, *words], len(machine.usable_cores())).stderr)

    sides = {name: partial(rate_of, solver) for name, solver in solvers.items()}
    rates = interleaved(sides, options.rounds, "steps/s")
    print("| Images | Steps/s | Of one size's |\n|---|---:|---:|")
    for name, own in rates.items():
        rate = statistics.median(own)
        print(f"| {name} | {rate:.2f} | {rate / statistics.median(rates['One size']):.0%} |")


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--steps", type=flags.count, default=32, help="in a measurement")
    flags.add_rounds(parser, 3)
    flags.add_program(parser, "trainer")
    options = parser.parse_args()
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
