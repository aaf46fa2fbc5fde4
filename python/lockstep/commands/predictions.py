"""Runs the predictor in this process, and reads its folder."""

from __future__ import annotations

import json
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._arrays import Array, precision_named
from lockstep._files import printable
from lockstep.commands.flags import Device
from lockstep.models import Network
from lockstep.models.model import Task

MANIFEST = "manifest.json"
SCORES = "scores"  # A classifier's blob.


@dataclass(frozen=True)
class NetFiles:
    prototxt: Path
    weights: Path
    blob: str

    @classmethod
    def write(cls, network: Network, prototxt: Path, blob: str) -> NetFiles:
        """The net's output gets the name `blob`."""
        network.rename_output(blob)
        return cls(prototxt, network.write(prototxt), blob)


@dataclass(frozen=True)
class Part:
    """Consecutive inputs, without those that failed."""

    number: str
    array: Path
    metadata: Path

    def rows(self) -> Array:
        return np.load(self.array)

    def lines(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.metadata.read_bytes().splitlines()]


@contextmanager
def ended_by_signals() -> Iterator[None]:
    """Python could not run a handler until a job is over, and a killed job keeps its parts."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def predict(
    net: NetFiles,
    inputs: Path,
    folder: Path,
    device: Device,
    *,
    model: str,
    columns: tuple[str, Sequence[str]] = ("", ()),
    class_names: Sequence[str] = (),
    top_k: int | None = None,
    unit_halves: bool = False,
    tensor_parallel: int = 1,
) -> None:
    """All ranks call this together. Errors name the `model`.

    `columns` are a table's paths and labels. Labels give an accuracy only with `top_k`.
    `unit_halves` makes rows unit vectors of float16.
    """
    with ended_by_signals():
        _core.predict(
            net.prototxt,
            net.weights,
            inputs,
            folder,
            model=printable(model),
            blobs=[net.blob],
            path_column=columns[0],
            label_columns=list(columns[1]),
            class_names=list(class_names),
            top_k=top_k,
            normalize=unit_halves,
            half=unit_halves,
            device=device.request,
            precision=precision_named(device.precision),
            tensor_parallel=tensor_parallel,
        )


def parts_of(folder: Path, blob: str) -> Iterator[Part]:
    for receipt in sorted((folder / "receipts").glob("receipts_*.jsonl")):
        number = receipt.stem.removeprefix("receipts_")
        metadata = folder / "metadata" / f"metadata_{number}.jsonl"
        yield Part(number, folder / blob / f"{blob}_{number}.npy", metadata)


def probabilities(scores: Array, task: Task) -> Array:
    """Of each class or label, along the last axis."""
    if task is Task.MULTILABEL:
        return np.exp(-np.logaddexp(0, -scores))
    return np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True))


def verdict(scores: Array, task: Task, names: list[str]) -> str:
    names = names or [f"class {number}" for number in range(len(scores))]
    if task is Task.REGRESSION:
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, scores))
    chances = probabilities(scores, task)
    chosen = np.flatnonzero(scores > 0) if task is Task.MULTILABEL else [np.argmax(scores)]
    return ", ".join(f"{names[i]} ({chances[i]:.0%})" for i in chosen) or "no label"
