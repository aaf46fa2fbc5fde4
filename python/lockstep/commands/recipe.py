"""A fine-tuning run's settings, as a net and a solver."""

from __future__ import annotations

import argparse
import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from lockstep import Error
from lockstep.commands.examples import Examples
from lockstep.commands.flags import Device
from lockstep.commands.predictions import SCORES
from lockstep.models.model import Task
from lockstep.models.network import Message, Network, module_of
from lockstep.proto import caffe_pb2

USUAL_EPOCHS, LEAST_USUAL_STEPS = 10, 100
LEAST_STEPS_BETWEEN_TESTS = 10
HEAD_LEARNING_RATE = 3e-3  # If nothing but the new head is trained.
LEAST_CROP_AREA = 0.35
BALANCED_TASKS = {"weights": (Task.CLASSES, Task.MULTILABEL), "sampling": (Task.CLASSES,)}
POLICIES: dict[str, dict[str, Any]] = {
    "constant": {"lr_policy": "fixed"},
    "linear": {"lr_policy": "poly", "power": 1},
    "cosine": {"lr_policy": "cosine"},
}


@dataclass(frozen=True)
class Split:
    """How a batch is taken through the net. It changes no result, unless batch norm is trained."""

    passes: int = 1
    recompute: bool = False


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

    @classmethod
    def from_flags(cls, options: argparse.Namespace) -> Recipe:
        return cls(**{field.name: getattr(options, field.name) for field in fields(cls)})

    def step_count(self, examples: int) -> int:
        steps = self.steps or math.ceil((self.epochs or 0) * self.epoch_steps(examples))
        if self.steps is None and self.epochs is None:
            steps = max(USUAL_EPOCHS * self.epoch_steps(examples), LEAST_USUAL_STEPS)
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

    def add_training_layers(self, network: Network, examples: Examples, tables: list[Path]) -> None:
        """Turns a classifier into a net that trains on the first table, and tests on any second."""
        network.rename_output(SCORES)
        sources = [
            self._data_layer(network, examples, table, phase)
            for table, phase in zip(tables, ("TRAIN", "TEST"))
        ]
        layers = [*sources, *network.net.layer[1:], *self._objective(examples)]
        network.net = caffe_pb2.NetParameter(name=network.net.name, layer=layers)

    def _data_layer(self, network: Network, examples: Examples, table: Path, phase: str) -> Message:
        is_classes, trains = examples.task is Task.CLASSES, phase == "TRAIN"
        layer = caffe_pb2.LayerParameter(
            name=table.stem,
            type="ImageData",
            top=[network.input, "label"],
            include=[{"phase": phase}],
            transform_param=network.transform,
            image_data_param={
                "source": str(table),
                "path_column": "path",
                "batch_size": self.batch_size,
                "shuffle": trains and not self.no_shuffle,
                "class_names": examples.names if is_classes else [],
            },
            balance_classes=(trains and self.balance == "sampling") or None,
        )
        transform = layer.transform_param
        # A crop or a mirror image may have another target than the image, such as a position.
        if trains and (self.no_augment or examples.task is Task.REGRESSION):
            transform.center_crop = True
        elif trains:
            transform.mirror = True
            height, width = network.net.layer[0].input_param.shape[0].dim[2:]
            if height == width:
                transform.crop_size = height
                transform.random_resized_crop.min_area = LEAST_CROP_AREA
        return layer

    def _objective(self, examples: Examples) -> list[Message]:
        def layer(kind: str, *tops: str, **settings: Any) -> Message:
            bottoms = [SCORES, "label"]
            return caffe_pb2.LayerParameter(
                name=tops[0], type=kind, bottom=bottoms, top=tops, **settings
            )

        if self.balance and examples.task not in BALANCED_TASKS[self.balance]:
            raise Error(
                f"--balance {self.balance} does not suit --task {examples.task.name.lower()}."
            )
        if examples.task is Task.REGRESSION:
            return [layer("EuclideanLoss", "loss")]
        counts, in_tests = np.maximum(examples.counts(), 1), [{"phase": "TEST"}]
        if examples.task is Task.MULTILABEL:
            weights = np.maximum(len(examples) - counts, 1) / counts if self.balance else []
            settings = {"normalization": "VALID", "pos_weight": list(weights)}
            return [
                layer("SigmoidCrossEntropyLoss", "loss", loss_param=settings),
                layer("F1Score", "f1", include=in_tests),
            ]
        weights = counts.mean() / counts if self.balance == "weights" else []
        return [
            layer("SoftmaxWithLoss", "loss", loss_param={"class_weight": list(weights)}),
            layer("Accuracy", "accuracy", include=in_tests),
        ]

    def solver(
        self, examples: int, usual_rate: float, validates: bool, device: Device, **files: Any
    ) -> Message:
        """For batches that are not split. `files` are the fields that name files."""
        steps, epoch = self.step_count(examples), self.epoch_steps(examples)
        interval = min(epoch * math.ceil(LEAST_STEPS_BETWEEN_TESTS / epoch), steps)
        solver = caffe_pb2.SolverParameter(
            **files,
            type="AdamW",
            base_lr=usual_rate if self.learning_rate is None else self.learning_rate,
            **POLICIES[self.schedule],
            warmup_iter=min(steps // 10, 500) if self.warmup_steps is None else self.warmup_steps,
            max_iter=steps,
            weight_decay=self.weight_decay,
            param_group=[{"biases_and_norms": True, "decay_mult": 0}],
            max_grad_norm=self.max_grad_norm,
            global_batch_size=self.batch_size,
            random_seed=self.seed,
            display=interval,
            average_loss=interval,
            record_each_iteration=True,
            test_interval=interval if validates else 0,
            test_initialization=False,
            test_after_train=True,
            snapshot=interval,
            snapshot_keep=1,
            snapshot_format="SAFETENSORS",
            solver_mode={None: None, False: "CPU", True: "GPU"}[device.uses_gpu],
            device_id=device.gpus,
            precision=device.precision,
        )
        solver.MergeFrom(self._changes())
        return solver

    def _changes(self) -> Message:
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
