"""A fine-tuning run's settings, as a solver."""

from __future__ import annotations

import argparse
import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from lockstep import Error
from lockstep.commands.flags import Device
from lockstep.models.network import Message, Network, module_of
from lockstep.proto import caffe_pb2

LEAST_USUAL_STEPS = 100
POLICIES: dict[str, dict[str, Any]] = {
    "constant": {"lr_policy": "fixed"},
    "linear": {"lr_policy": "poly", "power": 1},
    "cosine": {"lr_policy": "cosine"},
}


@dataclass(frozen=True)
class Defaults:
    """Those that depend on the kind of data."""

    batch_size: int
    epochs: int


@dataclass(frozen=True)
class Recipe:
    """The flags that decide a run's result."""

    epochs: float | None
    steps: int | None
    batch_size: int
    learning_rate: float | None
    schedule: str
    warmup_steps: int | None
    weight_decay: float
    max_grad_norm: float
    seed: int
    no_shuffle: bool
    no_augment: bool
    balance: str | None
    freeze: list[str]
    set: str
    defaults: Defaults

    @classmethod
    def from_flags(cls, options: argparse.Namespace, defaults: Defaults) -> Recipe:
        given: dict[str, Any] = vars(options) | {"defaults": defaults}
        given["batch_size"] = options.batch_size or defaults.batch_size
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    def flags(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "defaults"}

    def step_count(self, examples: int) -> int:
        steps = self.steps or math.ceil((self.epochs or 0) * self.epoch_steps(examples))
        if self.steps is None and self.epochs is None:
            steps = max(self.defaults.epochs * self.epoch_steps(examples), LEAST_USUAL_STEPS)
        if not 1 <= steps < 2**31:
            raise Error(f"--epochs {self.epochs:g} would be {steps} steps. Give another number.")
        return steps

    def epoch_steps(self, examples: int) -> int:
        return math.ceil(examples / self.batch_size)

    def frozen_tensors(self, network: Network, heads: Collection[str]) -> list[str]:
        """The head always learns."""
        names = [name for name in network.tensor_names if module_of(name) not in heads]
        frozen: list[str] = []
        for pattern in self.freeze:
            if not (found := [name for name in names if fnmatchcase(name, pattern)]):
                if any(fnmatchcase(f"{head}.weight", pattern) for head in heads):
                    raise Error(f"--freeze '{pattern}' names only the head, which always learns.")
                some = ", ".join(names[:: max(len(names) // 4, 1)])
                raise Error(f"--freeze '{pattern}' matches no tensor. They have names like {some}.")
            frozen += found
        return frozen

    def solver(
        self, examples: int, usual_rate: float, device: Device, folder: Path, **settings: Any
    ) -> Message:
        """For a run in this folder. `settings` are the fields that depend on the kind of data."""
        steps = self.step_count(examples)
        solver = caffe_pb2.SolverParameter(
            net=str(folder / "net.prototxt"),
            snapshot_prefix=str(folder / "snapshots" / "run"),
            **settings,
            type="AdamW",
            base_lr=usual_rate if self.learning_rate is None else self.learning_rate,
            **POLICIES[self.schedule],
            warmup_iter=min(steps // 10, 500) if self.warmup_steps is None else self.warmup_steps,
            max_iter=steps,
            weight_decay=self.weight_decay,
            param_group=[{"biases_and_norms": True, "decay_mult": 0}],
            max_grad_norm=self.max_grad_norm,
            random_seed=self.seed,
            record_each_iteration=True,
            test_after_train=True,
            snapshot_keep=1,
            snapshot_format="SAFETENSORS",
            solver_mode={None: None, False: "CPU", True: "GPU"}[device.uses_gpu],
            device_id=device.gpus,
            precision=device.precision,
            shard=device.shard,
        )
        solver.MergeFrom(self.changes())
        return solver

    def changes(self) -> Message:
        """What --set gives. Raises Error for a field that it may not change."""
        try:
            changes = text_format.Parse(self.set, caffe_pb2.SolverParameter())
        except text_format.ParseError as error:
            raise Error(f"--set: {error}") from None
        own = {"global_batch_size": "Give --batch_size.", "iter_size": "Give --micro_batch_size."}
        for field, _ in changes.ListFields():
            is_file = field.name in ("net", "weights") or field.name.endswith(("_net", "net_param"))
            if (
                field.name in own
                or is_file
                or field.name in ("snapshot_prefix", "snapshot_format", "snapshot_after_train")
            ):
                remedy = own.get(
                    field.name, "Edit the solver of a --dry_run, and give it to trainer."
                )
                raise Error(f"--set cannot change {field.name}. {remedy}")
        return changes
