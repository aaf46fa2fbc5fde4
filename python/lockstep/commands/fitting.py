"""A run's solver, and a way to take a batch through the net within the ranks' memory."""

from __future__ import annotations

import argparse
import bisect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import lockstep
from lockstep import Error, OutOfMemoryError, Solver, _core
from lockstep.commands.ranks import log, on_root, warn

USUAL_GPU_GIB = 80


class RunSolver(Solver):
    """Resumes the run whose folder has this solver file."""

    _keeps_weights_of_pass = False

    def __init__(self, solver_file: Path, weights: Path | None = None) -> None:
        super().__init__(solver_file, weights=weights, resume=True, log_dir=solver_file.parent)

    def finish(self) -> Path:
        """Trains, and returns the weights that tested best, or else the last ones."""
        try:
            self.solve()
        except Error as error:
            advice = r"Lower base_lr,? or set clip_gradients"
            raise Error(re.sub(advice, "Lower --learning_rate", str(error))) from None
        return Path(on_root(lambda: self._core.final_weights() or ""))


def plan_lines(solver_file: Path, options: argparse.Namespace) -> list[str]:
    """For the devices of --np and --memory. Raises OutOfMemoryError if they are too small."""
    if options.cpu and options.memory:
        raise Error("--memory is that of a GPU. Leave it out, or --cpu.")
    ranks, gib = options.np or 1, options.memory or USUAL_GPU_GIB
    lines = _core.plan_run(str(solver_file), ranks, None if options.cpu else int(gib * 2**30))
    devices = f"{ranks} ranks on the CPU" if options.cpu else f"{ranks} x {gib:g} GiB"
    return [f"It fits {devices}.", *lines]


@dataclass(frozen=True)
class Split:
    """How a batch is taken through the net. It changes no result, unless batch norm is trained."""

    passes: int = 1
    recompute: bool = False


MakeSolver = Callable[[int, Split], RunSolver]  # For a batch of all ranks.


def pass_counts(batch: int) -> list[int]:
    """The numbers of equal passes that leave each rank an example."""
    most = batch // lockstep.world_size()
    if not most:
        raise Error(f"--batch_size {batch} has no example for some rank. Raise it, or use fewer.")
    return [passes for passes in range(1, most + 1) if batch % passes == 0]


def micro_batch(batch: int, passes: int) -> int:
    return math.ceil(batch / passes / lockstep.world_size())


def requested_passes(batch: int, micro_batch_size: int | None, trains_batch_norm: bool) -> int:
    counts = pass_counts(batch)
    enough = [n for n in counts if micro_batch(batch, n) <= (micro_batch_size or batch)]
    if not enough:
        raise Error(
            f"--batch_size {batch} has no equal parts that give each rank from 1 to "
            f"{micro_batch_size} examples. Make it a multiple of the number of ranks."
        )
    if enough[0] > 1 and trains_batch_norm:
        warn(f"Batch norm sees only {batch // enough[0]} examples at once, which changes the run.")
    return enough[0]


def fitting_solver(make: MakeSolver, batch: int, passes: int, trains_batch_norm: bool) -> RunSolver:
    """Adds passes, and then recomputes. Batch norm in training would notice the passes."""

    def fits(size: int, split: Split) -> bool:
        level = _core.set_log_level(2)
        try:
            make(size, split)
        except OutOfMemoryError:
            return False
        finally:
            _core.set_log_level(level)
        return True

    try:
        return make(batch, Split(passes))
    except OutOfMemoryError as error:
        shortage = str(error).partition(". ")[0]
    counts = [passes] if trains_batch_norm else [n for n in pass_counts(batch) if n >= passes]
    splits = [Split(n, recompute) for recompute in (False, True) for n in counts]
    if split := next((split for split in splits[1:] if fits(batch, split)), None):
        log(
            f"To fit the memory, each rank takes {micro_batch(batch, split.passes)} examples at "
            f"once{', and recomputes its activations' if split.recompute else ''}"
        )
        return make(batch, split)

    sizes = range(lockstep.world_size(), batch // passes) if trains_batch_norm else range(0)
    fitting = bisect.bisect(sizes, False, key=lambda size: not fits(size, Split(1, True)))
    if not fitting:
        raise Error(f"{shortage}. No batch fits. --precision BF16 and --freeze need less memory.")
    raise Error(
        f"{shortage}. The model trains batch norm, so splitting the batch would change the run. "
        f"--batch_size {sizes[fitting - 1]} fits. To split it anyway, give --micro_batch_size."
    )
