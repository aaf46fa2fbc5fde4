"""Finds a way to take a batch through the net within the ranks' memory."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable

import lockstep
from lockstep import Error, OutOfMemoryError, Solver, _core
from lockstep.commands.ranks import log, warn
from lockstep.commands.recipe import Split

MakeSolver = Callable[[int, Split], Solver]  # For a batch of all ranks.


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


def fitting_solver(make: MakeSolver, batch: int, passes: int, trains_batch_norm: bool) -> Solver:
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
