"""Measures the memory that each sharding saves, and the speed that it costs, on the CPU."""

from __future__ import annotations

import argparse
import re
import statistics
from functools import partial
from pathlib import Path

import flags
import report
from lockstep_side import logged_rate, timed_steps
from measurement import interleaved, run, run_benchmark
from memory import PLAN_LINE, measured

SHARDINGS = ("NONE", "OPTIMIZER", "WEIGHTS")
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np"]


def write_solver(folder: Path, layers: int, width: int) -> Path:
    net = f"""layer {{ name: "data" type: "DummyData" top: "x0"
      dummy_data_param {{ shape {{ dim: [1, {width}] }} data_filler {{ type: "gaussian" }} }} }}"""
    for i in range(layers):
        net += f"""
        layer {{ name: "fc{i}" type: "InnerProduct" bottom: "x{i}" top: "x{i + 1}"
          inner_product_param {{ num_output: {width} weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "tanh{i}" type: "TanH" bottom: "x{i + 1}" top: "x{i + 1}" }}"""
    (folder / "solver.prototxt").write_text(
        f"""type: "Adam" base_lr: 1e-4 momentum: 0.9 lr_policy: "fixed" random_seed: 1
        snapshot_prefix: "{folder}/run" net_param {{ {net}
        layer {{ name: "loss" type: "EuclideanLoss" bottom: ["x{layers}", "x0"] top: "loss" }} }}"""
    )
    return folder / "solver.prototxt"


def compare_memory(trainer: list[str], folder: Path, snapshot_format: str) -> None:
    """Each run resumes the one before it, takes two steps and saves."""
    rows, peaks = [["`shard`", "Peak, MiB", "Of `NONE`", "Plan, MiB"]], []
    for step, shard in enumerate(("NONE", *SHARDINGS), 1):
        fields = f"shard: {shard} max_iter: {2 * step} global_batch_size: 24 snapshot_keep: 1"
        command = [*trainer, "--resume", "--set", f"{fields} snapshot_format: {snapshot_format}"]
        log, peak = measured([*MPIRUN, "3", *command])
        if step > 1:
            peaks.append(peak)
            plan = float(PLAN_LINE.findall(log)[0])
            rows.append([shard, f"{peak:,.0f}", f"{peak / peaks[0]:.0%}", f"{plan:,.0f}"])
    print(
        report.table(
            rows,
            {
                "Ranks": "3",
                "Snapshots": snapshot_format,
                "Parameters": re.findall(r"parameters: (\d+)", log)[0],
            },
        )
    )
    for file in folder.glob("run*"):
        file.unlink()


def compare_speed(trainer: list[str], options: argparse.Namespace) -> None:
    def rate(shard: str) -> float:
        fields = f"shard: {shard} global_batch_size: {options.batch} {timed_steps(4)}"
        log = run([*MPIRUN, "2", *trainer, "--set", fields], 1).stderr
        return float(logged_rate(log) * options.batch)

    rates = interleaved({x: partial(rate, x) for x in SHARDINGS}, options.rounds, "samples/s")
    medians = {shard: statistics.median(own) for shard, own in rates.items()}
    rows = [
        [shard, f"{own:,.0f}", f"{own / medians['NONE']:.1%}"] for shard, own in medians.items()
    ]
    print(
        report.table(
            [["`shard`", "Samples/s", "Of `NONE`"], *rows], {"Ranks": "2", **report.setup_of()}
        )
    )


def compare(options: argparse.Namespace, scratch: Path) -> None:
    solver = write_solver(scratch, options.layers, options.width)
    trainer = [str(options.trainer), "--cpu", "--solver", str(solver)]
    for snapshot_format in options.formats:
        compare_memory(trainer, scratch, snapshot_format)
    if options.batch:
        compare_speed(trainer, options)


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--layers", type=flags.count, default=24, help="square, fully connected")
    parser.add_argument("--width", type=flags.count, default=2048, help="of each layer")
    parser.add_argument("--batch", type=int, default=1024, help="for the speed; 0 leaves that out")
    parser.add_argument(
        "--formats",
        nargs="*",
        choices=["SAFETENSORS", "BINARYPROTO"],
        default=["SAFETENSORS"],
        help="the snapshots' formats, for the memory",
    )
    flags.add_rounds(parser, 1)
    flags.add_program(parser, "trainer")
    options = parser.parse_args()
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
