"""Times training from Python beside `trainer`, on the same ranks, and compares their weights.

The difference is less than a shared machine's noise, so there are many short rounds.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from functools import partial
from pathlib import Path

import flags
import prototxt
from lockstep_side import logged_rate, timed_steps
from machine import cpu_model, usable_cores
from measurement import interleaved, run, run_benchmark, warm_up_intervals
from nets import NETS

PRELUDE = "import sys, lockstep; s = lockstep.get_solver(sys.argv[1], set=sys.argv[2]); "
SCRIPTS = {
    "solve()": PRELUDE + "s.solve()",
    "step(1) in a loop": PRELUDE + "[s.step(1) for _ in range(s.param.max_iter)]; s.snapshot()",
}


def share_of(rates: list[float], references: list[float]) -> str:
    """The geometric mean of the rounds' ratios, with two standard errors."""
    logarithms = [math.log(rate / reference) for rate, reference in zip(rates, references)]
    share = math.exp(statistics.mean(logarithms))
    if len(rates) == 1:
        return f"{share:.1%}"
    return f"{share:.1%} ± {2 * share * statistics.stdev(logarithms) / math.sqrt(len(rates)):.1%}"


def compare(options: argparse.Namespace, folder: Path) -> None:
    threads = max(len(usable_cores()) // options.ranks, 1)
    mpirun = [options.mpirun, "-np", str(options.ranks), "--bind-to", "none"]
    solver = prototxt.write_files(NETS[options.net], str(folder))
    fields = f"{timed_steps(options.steps, options.gpu)} random_seed: 1 snapshot_after_train: true "
    fields += f"deterministic: true solver_mode: {'GPU' if options.gpu else 'CPU'}"
    commands = {"trainer": [options.trainer, "--solver", solver, "--set", fields]}
    commands |= {
        name: [sys.executable, "-c", text, solver, fields] for name, text in SCRIPTS.items()
    }
    weights: dict[str, bytes] = {}

    def train(name: str) -> float:
        log = run([*mpirun, *commands[name]], threads).stderr
        (snapshot,) = folder.glob("*.caffemodel")
        weights[name] = snapshot.read_bytes()
        snapshot.unlink()
        return logged_rate(log, warm_up_intervals(options.steps, options.gpu))

    rates = interleaved(
        {name: partial(train, name) for name in commands}, options.rounds, "steps/s"
    )
    print(f"{options.net}, {options.ranks} ranks x {threads} threads, {cpu_model()}\n")
    print("| | Steps/s | Of trainer | Weights |\n|---|---:|---:|---|")
    for name, own in rates.items():
        same = "identical" if weights[name] == weights["trainer"] else "DIFFERENT"
        share = share_of(own, rates["trainer"])
        print(f"| {name} | {statistics.median(own):.1f} | {share} | {same} |")


def main() -> None:
    parser = flags.make_parser(__doc__)
    parser.add_argument("--net", choices=NETS, default="lenet", help="net to train")
    parser.add_argument("--ranks", type=flags.count, default=2, help="ranks of each job")
    parser.add_argument("--steps", type=flags.count, default=80, help="timed steps of a round")
    flags.add_rounds(parser, 50)
    parser.add_argument("--gpu", action="store_true", help="train on GPUs")
    flags.add_program(parser, "trainer")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    options = parser.parse_args()
    run_benchmark(partial(compare, options))


if __name__ == "__main__":
    main()
