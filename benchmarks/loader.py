"""Times Lockstep's loader and PyTorch's DataLoader on JPEGs, with random resized crops to 224."""

from __future__ import annotations

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

import flags
import machine
import report
from lockstep_side import logged_rate, timed_steps
from measurement import Measurement, interleaved, run, run_benchmark
from prototxt import quoted

try:
    import photos
    import torch_loader
except ImportError as missing:
    sys.exit(f"{missing}. Install benchmarks/requirements.txt.")

BATCH_SIZE = 32
SIDE = 224
MEAN = [123.675, 116.28, 103.53]
DEVIATION = [58.395, 57.12, 57.375]
PHOTOS = 128

# The pooling needs the normalised batch, and adds next to nothing to its cost.
SOLVER = """base_lr: 0 lr_policy: "fixed" random_seed: 1 snapshot_after_train: false
net_param {{
  layer {{
    name: "data" type: "ImageData" top: "data" top: "label"
    image_data_param {{ source: {source} batch_size: {batch_size} }}
    transform_param {{
      crop_size: {side} random_resized_crop {{}} mirror: true
      rgb: true mean_value: {mean} std_value: {deviation}
    }}
  }}
  layer {{
    name: "pool" type: "Pooling" bottom: "data" top: "pool" loss_weight: 1
    pooling_param {{ pool: AVE kernel_size: 1 stride: 223 }}
  }}
}}
"""


def lockstep_rate(trainer: str, solver: Path, steps: int) -> float:
    command = [trainer, "--cpu", "--solver", str(solver), "--set", timed_steps(steps)]
    # The net has one thread, as the process has that takes PyTorch's batches.
    loader_threads = str(len(machine.usable_cores()))
    log = run(command, threads=1, LOCKSTEP_LOADER_THREADS=loader_threads).stderr
    return logged_rate(log) * BATCH_SIZE


def lockstep_side(folder: Path, scratch: Path, options: argparse.Namespace) -> Measurement:
    solver = scratch / "solver.prototxt"
    source = quoted(str(folder))
    solver.write_text(
        SOLVER.format(
            source=source, batch_size=BATCH_SIZE, side=SIDE, mean=MEAN, deviation=DEVIATION
        )
    )
    rate = partial(lockstep_rate, options.trainer, solver)
    trial = rate(8 * len(machine.usable_cores()))
    return partial(rate, max(8, round(trial * options.seconds / BATCH_SIZE)))


def torch_sides(folder: Path, seconds: float) -> dict[str, Measurement]:
    """Gives each pipeline with the number of workers that is fastest in a short trial."""
    cores = len(machine.usable_cores())
    sides: dict[str, Measurement] = {}
    for pipeline, images in torch_loader.image_folders(folder, SIDE, MEAN, DEVIATION).items():
        rate = partial(torch_loader.images_per_second, images, BATCH_SIZE)
        trials = {}
        for workers in sorted({max(cores - 1, 1), cores, cores + 1, 2 * cores}):
            trials[workers] = rate(workers, seconds / 3)
            print(f"Trial, {pipeline}, {workers} workers: {trials[workers]:,.0f}", file=sys.stderr)
        best = max(trials, key=trials.__getitem__)
        sides[f"PyTorch, {pipeline}, {best} workers"] = partial(rate, best, seconds)
    return sides


def rows_of(rates: dict[str, list[float]]) -> list[list[str]]:
    rows = [["Loader", "Median images/s", "Range", "Lockstep / this"]]
    for name, own in rates.items():
        median = statistics.median(own)
        ratio = statistics.median(rates["Lockstep"]) / median
        rows.append([name, f"{median:,.0f}", f"{min(own):,.0f} to {max(own):,.0f}", f"{ratio:.2f}"])
    return rows


def compare(options: argparse.Namespace, scratch: Path) -> None:
    folder = images = options.folder
    if folder is None:
        folder = scratch / "photos"
        photos.write_photos(folder, PHOTOS)
        size = statistics.mean(path.stat().st_size for path in folder.glob("*/*.jpg"))
        images = f"{PHOTOS} generated JPEGs of {size / 1000:.0f} kB on average"
    sides = {"Lockstep": lockstep_side(folder, scratch, options)}
    rates = interleaved(sides | torch_sides(folder, options.seconds), options.rounds)
    setup = {
        "Images": f"{images}, in batches of {BATCH_SIZE}",
        **report.setup_of("torch", "torchvision", "pillow"),
        "Rounds": f"{options.rounds}, of about {options.seconds:g} s a measurement",
    }
    print(report.table(rows_of(rates), setup))


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--folder", type=Path, help="class folders to read, not generated JPEGs")
    flags.add_rounds(parser, 3, seconds=3)
    flags.add_program(parser, "trainer")
    options = parser.parse_args()
    if options.folder and not options.folder.is_dir():
        parser.error(f"--folder: there is no folder {options.folder}")
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
