"""Estimates the scaling to many GPUs by replaying a step's schedule. It is a model.

The schedule comes from `mpirun -np 2 trainer time --solver F --schedule FILE`. Its work keeps its
proportions, and is scaled to the given time of a step on one GPU. Each all-reduce takes a latency
plus its bytes over the slowest link. Slow ranks, data and shared links are left out.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Step:
    name: str
    background: bool
    waits_for: int  # An earlier step on the other lane, or -1.
    exchanged_bytes: int  # 0 unless it is an all-reduce.
    touched_bytes: int
    seconds: float


@dataclass(frozen=True)
class Cluster:
    """Nodes of 8 H100s, each with 450 GB/s of NVLink each way and a network port of 400 Gb/s.

    The latencies are those that NCCL's tuning assumes for its trees.
    """

    gpus: int
    node_size: int = 8
    usable_share: float = 0.7  # Of a link's nominal rate.
    nvlink_rate: float = 450e9
    port_rate: float = 50e9
    memory_rate: float = 2e12
    start_latency: float = 6.8e-6
    nvlink_latency: float = 0.6e-6
    network_latency: float = 5e-6

    def all_reduce_seconds(self, size: int) -> float:
        local = min(self.gpus, self.node_size)
        nodes = math.ceil(self.gpus / self.node_size)
        hops = (local - 1) * self.nvlink_latency + math.log2(nodes) * self.network_latency
        within = (local - 1) / local / self.nvlink_rate
        between = (nodes - 1) / nodes / (local * self.port_rate)
        transfer = size * max(within, between) / self.usable_share
        return self.start_latency + 2 * (hops + transfer)


def step_seconds(steps: list[Step], cluster: Cluster, alone: float, synchronised: bool) -> float:
    """The updates, which are the background's work, do not grow with the batch."""
    work = sum(step.seconds for step in steps if not step.background and not step.exchanged_bytes)
    lanes = {False: 0.0, True: 0.0}
    ends: list[float] = []
    for step in steps:
        if step.exchanged_bytes:
            happens = cluster.gpus > 1 and (synchronised or step.background)
            seconds = cluster.all_reduce_seconds(step.exchanged_bytes) if happens else 0
        elif step.background:
            seconds = step.touched_bytes / cluster.memory_rate
        else:
            seconds = step.seconds / work * alone
        start = max(lanes[step.background], ends[step.waits_for] if step.waits_for >= 0 else 0)
        lanes[step.background] = start + seconds
        ends.append(start + seconds)
    return max(lanes.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schedule", type=Path)
    parser.add_argument(
        "--milliseconds", type=float, nargs="+", required=True, help="of a step on one GPU"
    )
    options = parser.parse_args()
    try:
        steps = [Step(**fields) for fields in json.loads(options.schedule.read_bytes())]
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"{options.schedule} is no schedule from `trainer time`: {error}")
    if not any(step.exchanged_bytes for step in steps):
        sys.exit(f"{options.schedule} has no all-reduces. Write it under mpirun -np 2.")
    if not min(options.milliseconds) > 0:
        parser.error("--milliseconds must be positive")

    print(
        "| Step on one GPU | Batch norm | 8 GPUs | 64 GPUs | 512 GPUs |\n|---:|---|---:|---:|---:|"
    )
    for milliseconds in options.milliseconds:
        for synchronised in (True, False):
            one, *many = (
                step_seconds(steps, Cluster(gpus), milliseconds / 1000, synchronised)
                for gpus in (1, 8, 64, 512)
            )
            shares = " | ".join(f"{one / seconds:.0%}" for seconds in many)
            norm = "synchronised" if synchronised else "per rank"
            print(f"| {milliseconds:g} ms | {norm} | {shares} |")


if __name__ == "__main__":
    main()
