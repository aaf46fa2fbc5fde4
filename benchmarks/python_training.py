"""Times training from Python beside `trainer`, on the same ranks, and compares their weights."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import prototxt
from lockstep_side import DEFAULT_TRAINER, logged_rate, timed_steps
from machine import cpu_model, usable_cores
from measurement import MeasurementError, run
from nets import NETS

PRELUDE = "import sys, lockstep; s = lockstep.get_solver(sys.argv[1], set=sys.argv[2]); "
SCRIPTS = {
    "solve()": PRELUDE + "s.solve()",
    "step(1) in a loop": PRELUDE + "[s.step(1) for _ in range(s.param.max_iter)]; s.snapshot()",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--net", choices=NETS, default="lenet")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--trainer", default=str(DEFAULT_TRAINER))
    parser.add_argument("--mpirun", default="mpirun")
    options = parser.parse_args()
    threads = max(len(usable_cores()) // options.ranks, 1)
    mpirun = [options.mpirun, "-np", str(options.ranks), "--bind-to", "none"]
    fields = f"{timed_steps(options.steps)} random_seed: 1 snapshot_after_train: true "
    fields += f"deterministic: true solver_mode: {'GPU' if options.gpu else 'CPU'}"

    rates: dict[str, list[float]] = {}
    weights: dict[str, bytes] = {}
    with tempfile.TemporaryDirectory() as folder:
        solver = prototxt.write_files(NETS[options.net], folder)
        commands = {"trainer": [options.trainer, "--solver", solver, "--set", fields]}
        commands |= {k: [sys.executable, "-c", v, solver, fields] for k, v in SCRIPTS.items()}
        for _ in range(options.repeats):  # In turns, so that a busy spell slows all alike.
            for name, command in commands.items():
                log = run([*mpirun, *command], threads).stderr
                rates.setdefault(name, []).append(logged_rate(log))
                (snapshot,) = Path(folder).glob("*.caffemodel")
                weights[name] = snapshot.read_bytes()
                snapshot.unlink()

    print(f"{options.net}, {options.ranks} ranks x {threads} threads, {cpu_model()}\n")
    print("| | Steps/s | Range | Of trainer | Weights |\n|---|---|---|---|---|")
    for name, own in rates.items():
        rate = statistics.median(own)
        share = rate / statistics.median(rates["trainer"])
        same = "identical" if weights[name] == weights["trainer"] else "DIFFERENT"
        print(f"| {name} | {rate:.1f} | {min(own):.1f} to {max(own):.1f} | {share:.1%} | {same} |")


if __name__ == "__main__":
    try:
        main()
    except MeasurementError as error:
        sys.exit(str(error))
