"""Measures the time and the peak memory of a rank that opens a long list and takes one batch."""

from __future__ import annotations

import argparse
import math
import resource
import statistics
import struct
import time
from pathlib import Path

import flags
import report
from measurement import run, run_benchmark
from prototxt import quoted

CLASSES = 1000
PRIME = 2_654_435_761  # Steps of this size visit each line of a shorter list once.
# A BMP of one pixel, so that the batch costs next to nothing.
IMAGE = struct.pack("<2sI4xIIiiHH28x", b"BM", 58, 54, 40, 1, 1, 1, 24)

SOLVER = """base_lr: 0 lr_policy: "fixed" max_iter: 1 random_seed: 1 snapshot_after_train: false
net_param {{
  layer {{
    name: "data" type: "ImageData" top: "data" top: "label"
    image_data_param {{ source: {source} root_folder: {root} batch_size: 256 shuffle: true }}
  }}
  layer {{ name: "sum" type: "Reduction" bottom: "data" top: "sum" loss_weight: 1 }}
}}
"""


def write_set(directory: Path, lines: int, as_table: bool) -> Path:
    """A table has a header, and the folders' names as labels.

    Lines are distinct and as long as ImageNet's. Their files exist, in one linked folder.
    """
    folders = [f"n{1_440_764 + 11_003 * label:08}" for label in range(CLASSES)]
    names = [f"image_{number:09}.JPEG" for number in range(math.ceil(lines / CLASSES))]
    (directory / "images").mkdir(parents=True)
    for name in names:
        (directory / "images" / name).write_bytes(IMAGE)
    for folder in folders:
        (directory / folder).symlink_to("images")
    path = directory / ("table.csv" if as_table else "list.txt")
    with path.open("w") as file:
        order = (divmod(line * PRIME % lines, CLASSES) for line in range(lines))
        ends = [f",{name}\n" if as_table else f" {label}\n" for label, name in enumerate(folders)]
        file.write("path,class\n" if as_table else "")
        file.writelines(f"{folders[label]}/{names[image]}{ends[label]}" for image, label in order)
    return path


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    run(command, threads=1)
    return time.perf_counter() - start


def row_of(directory: Path, lines: int, options: argparse.Namespace) -> list[str]:
    source = write_set(directory, lines, options.table)
    solver = directory / "solver.prototxt"
    solver.write_text(SOLVER.format(source=quoted(str(source)), root=quoted(str(directory))))
    command = [options.trainer, "--cpu", "--solver", str(solver)]
    median = statistics.median(seconds(command) for _ in range(options.rounds))
    size = source.stat().st_size
    # The most of any run so far, so the longer list must come later.
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return [f"{lines:,}", f"{size / 1e6:,.0f}", f"{median:.2f}", f"{peak / 1e6:,.0f}"]


def compare(options: argparse.Namespace, scratch: Path) -> None:
    rows = [["Lines", "List, MB", "Seconds", "Peak memory, MB"]]
    rows += [row_of(scratch / str(lines), lines, options) for lines in (CLASSES, options.lines)]
    note = "from the trainer's start to its end, with the list in the page cache"
    print(report.table(rows, {**report.setup_of(), "Seconds": note}, labels=0))


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--lines", type=int, default=10_000_000, help="length of the list")
    parser.add_argument("--table", action="store_true", help="a CSV with class names")
    flags.add_rounds(parser, 3)
    flags.add_program(parser, "trainer")
    options = parser.parse_args()
    if not CLASSES < options.lines < PRIME:
        parser.error(f"--lines must be between {CLASSES} and {PRIME}")
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
