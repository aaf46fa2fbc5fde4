"""Times how long the trainer takes to compile a deep net, and one that is ten times as deep."""

from __future__ import annotations

import resource
from collections.abc import Iterator
from pathlib import Path

import flags
from measurement import run, run_benchmark
from prototxt import quoted

DEPTHS = (1_000, 10_000)
BLOCK_LAYERS = 5

DATA = """type: "DummyData" top: "x0" top: "label"
  dummy_data_param { shape { dim: [2, 4, 4, 4] } shape { dim: [2, 1, 4, 4] } }"""
SOLVER = 'base_lr: 0.01 lr_policy: "fixed" max_iter: 1 random_seed: 1 snapshot_after_train: false'


def layers(depth: int) -> Iterator[str]:
    """Yields the fields of a chain of residual blocks, which has this many layers and two more."""
    blocks = depth // BLOCK_LAYERS
    yield DATA
    for i in range(blocks):
        in_place = f'bottom: "y{i}" top: "y{i}"'
        settings = "convolution_param { num_output: 4 kernel_size: 1 }"
        yield f'type: "Convolution" bottom: "x{i}" top: "y{i}" {settings}'
        yield f'type: "BatchNorm" {in_place}'
        yield f'type: "Scale" {in_place} scale_param {{ bias_term: true }}'
        yield f'type: "Eltwise" bottom: "x{i}" bottom: "y{i}" top: "x{i + 1}"'
        yield f'type: "ReLU" bottom: "x{i + 1}" top: "x{i + 1}"'
    yield f'type: "SoftmaxWithLoss" bottom: "x{blocks}" bottom: "label" top: "loss"'


def write_solver(directory: Path, depth: int, named: bool) -> Path:
    net = directory / "net.prototxt"
    with net.open("w") as file:
        for i, fields in enumerate(layers(depth)):
            name = f'name: "layer{i}" ' if named else ""
            print(f"layer {{ {name}{fields} }}", file=file)
    solver = directory / "solver.prototxt"
    solver.write_text(f"net: {quoted(str(net))}\n{SOLVER}\n")
    return solver


def seconds(command: list[str]) -> float:
    """Returns processor time, which other work on the machine disturbs less than the clock's."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(command, threads=1)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def print_table(trainer: str, repeats: int, scratch: Path) -> None:
    def least_seconds(command: list[str], depth: int, named: bool) -> float:
        solver = write_solver(scratch, depth, named)
        return min(seconds([*command, "--solver", str(solver)]) for _ in range(repeats))

    row = "{:<14} {:<8} {:>10} {:>14} {:>14} {:>6}".format
    print(row("Work", "Layers", "Start-up", *(f"{depth:,} layers" for depth in DEPTHS), "Ratio"))
    commands = {"one iteration": [trainer, "train", "--cpu"], "check": [trainer, "check"]}
    for work, command in commands.items():
        for named in (True, False):
            start_up = least_seconds(command, BLOCK_LAYERS, named)
            shallow, deep = (least_seconds(command, depth, named) - start_up for depth in DEPTHS)
            times = (f"{value:.3f} s" for value in (start_up, shallow, deep))
            ratio = f"{deep / shallow:.1f}" if shallow > 0 else "noise"
            print(row(work, "named" if named else "unnamed", *times, ratio), flush=True)
    print("The start-up is that of a tiny net, and is subtracted from the other times.")


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_program(parser, "trainer")
    parser.add_argument(
        "--repeats", type=flags.count, default=5, help="runs, of which the fastest counts"
    )
    options = parser.parse_args()
    run_benchmark(lambda scratch: print_table(options.trainer, options.repeats, scratch))


if __name__ == "__main__":
    main()
