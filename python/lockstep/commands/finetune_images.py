"""Fine-tunes a pretrained model on labelled images."""

from __future__ import annotations

import argparse
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from lockstep import models
from lockstep._arrays import Array
from lockstep._files import check_output, write_file
from lockstep.commands import examples as data
from lockstep.commands.examples import Examples
from lockstep.commands.fitting import RunSolver, Split, fitting_solver, plan_lines, requested_passes
from lockstep.commands.flags import Device
from lockstep.commands.image_training import add_training_layers
from lockstep.commands.output_folder import claimed
from lockstep.commands.predictions import SCORES, NetFiles, parts_of, predict
from lockstep.commands.ranks import log, on_root
from lockstep.commands.recipe import Defaults, Recipe
from lockstep.commands.report import Validation, write_report
from lockstep.commands.run_record import RECORD, RunRecord
from lockstep.models.checkpoint import read_tensors
from lockstep.models.model import Task
from lockstep.models.network import NEW, Network, module_of, net_text

DEFAULTS = Defaults(batch_size=32, epochs=10)
LEAST_STEPS_BETWEEN_TESTS = 10
HEAD_LEARNING_RATE = 3e-3  # If nothing but the new head is trained.
TABLES = ("train.csv", "validation.csv")


@dataclass(frozen=True)
class TargetScale:
    """A regression trains on standardised targets, so that one recipe suits any unit."""

    mean: Array
    deviation: Array

    @classmethod
    def of(cls, examples: Examples) -> TargetScale:
        deviation = examples.targets.std(axis=0)
        return cls(examples.targets.mean(axis=0), np.where(deviation > 0, deviation, 1))

    def standardised(self, examples: Examples) -> Examples:
        return replace(examples, targets=(examples.targets - self.mean) / self.deviation)

    def restored(self, outputs: Array) -> Array:
        return outputs * self.deviation + self.mean

    def restored_head(self, name: str, tensor: Array) -> Array:
        """Makes a head give the targets in their own units."""
        own = self.restored(tensor) if name.endswith(".bias") else (tensor.T * self.deviation).T
        return np.ascontiguousarray(own, np.float32)


class ImageRun:
    """Each rank has one, and all of them make each call together."""

    def __init__(self, options: argparse.Namespace, model: models.PretrainedModel) -> None:
        self.options, self.folder, self.model = options, options.output.absolute(), model
        self.recipe = Recipe.from_flags(options, DEFAULTS)
        self.device = Device.from_flags(options)
        self.model.require_preprocessing()
        self.training, self.validation = self._choose_examples(on_root(model.checkpoint.checksum))
        self.task = self.training.task
        self.scale = TargetScale.of(self.training) if self.task is Task.REGRESSION else None
        self.network, self.weights = on_root(self._write_net)

    def _read_examples(self) -> list[Examples]:
        options = self.options
        for table in TABLES:
            check_output(self.folder / table, list(filter(None, (options.data, options.eval_data))))
        task = Task[options.task.upper()] if options.task else None
        columns = options.path_column, options.label_columns
        given = [data.read_examples(options.data, task, *columns)]
        data.require_something_to_learn(given[0])
        if options.eval_data and str(options.eval_data) != "none":
            other = data.read_examples(options.eval_data, given[0].task, *columns)
            given.append(data.labelled_like(other, given[0]))
        return given

    def _choose_examples(self, model_checksum: int) -> tuple[Examples, Examples | None]:
        """A resumed run leaves out the same images as at first, and so has the same split."""
        given, holds_out = self._read_examples(), not self.options.eval_data
        without_file = None if holds_out else "none"
        settings = {
            "model": f"{model_checksum:08x}",
            "data": f"{given[0].checksum():08x}",
            "eval_data": f"{given[1].checksum():08x}" if given[1:] else without_file,
            "task": given[0].task.name.lower(),
            **self.recipe.flags(),
        }
        sizes = on_root(given[0].some_sizes)
        self._record = RunRecord(self.options.output, settings)
        left_out = on_root(lambda: self._left_out_before(sizes))
        left_out = left_out or [data.unreadable(examples) for examples in given]
        training, *others = (examples.without(bad) for examples, bad in zip(given, left_out))
        data.require_something_to_learn(training)
        self._record.values |= {"sizes": sizes, "unreadable": left_out}
        if holds_out:
            return data.hold_out(training, self.recipe.seed)
        return training, others[0] if others else None

    def _left_out_before(self, sizes: list[int]) -> list[list[int]] | None:
        """Raises Error if the folder has another run, unless that has saved nothing."""
        if not (earlier := self._record.earlier()) or not self._record.has_results:
            return None
        # A few images may have been repaired.
        if sum(size != old for size, old in zip(sizes, earlier.get("sizes", ()))) > len(sizes) / 2:
            earlier["settings"]["data"] = None
        self._record.require_same_run(earlier)
        return list(earlier["unreadable"])

    def _write_net(self) -> tuple[Network, Path]:
        """The model keeps its head if that has the same classes, as after fine-tuning."""
        model, training = self.model, self.training
        keeps_head = self.scale is None and (model.class_names, model.task) == (
            training.names,
            self.task,
        )
        network = model.classifier(None if keeps_head else len(training.names), training=True)
        network.freeze(self.recipe.frozen_tensors(network, model.heads))
        parts = zip(TABLES, (training, self.validation))
        tables = {self.folder / name: part for name, part in parts if part}
        add_training_layers(self.recipe, network, training, list(tables))
        self._solver(network, Path())  # Its mistakes are better told before any file is written.

        self._record.write()
        for path, part in tables.items():
            write_file(path, (self.scale.standardised(part) if self.scale else part).table())
        weights = network.write(self.folder / "net.prototxt")
        return Network(network.net, weights), weights

    def _solver(self, network: Network, weights: Path) -> Any:
        trained = set(map(module_of, network.trained_tensor_names))
        rate = HEAD_LEARNING_RATE if trained <= set(self.model.heads) else self.model.learning_rate
        examples = len(self.training)
        steps, epoch = self.recipe.step_count(examples), self.recipe.epoch_steps(examples)
        interval = min(epoch * math.ceil(LEAST_STEPS_BETWEEN_TESTS / epoch), steps)
        return self.recipe.solver(
            examples,
            rate,
            self.device,
            self.folder,
            weights=[str(weights)],
            display=interval,
            average_loss=interval,
            test_interval=interval if self.validation else 0,
            test_initialization=False,
            snapshot=interval,
        )

    def write_solver(self, batch: int, split: Split) -> Path:
        def write() -> None:
            solver = self._solver(self.network, self.weights)
            solver.global_batch_size, solver.iter_size = batch // split.passes, split.passes
            if split.recompute:
                solver.recompute = True
            for layer in self.network.net.layer:
                if layer.HasField("image_data_param"):
                    layer.image_data_param.batch_size = solver.global_batch_size
            write_file(self.folder / "net.prototxt", net_text(self.network.net))
            write_file(path, text_format.MessageToString(solver, as_utf8=True))

        path: Path = self.folder / "solver.prototxt"
        on_root(write)
        return path

    def leave_to_trainer(self, passes: int) -> None:
        solver = self.write_solver(self.recipe.batch_size, Split(passes))
        on_root(lambda: self._record.write(is_dry_run=True))
        log(f"Wrote {solver}, which trainer takes")
        if self.options.np or self.options.memory:
            on_root(lambda: print(*plan_lines(solver, self.options), sep="\n"))

    def train(self, passes: int) -> Path:
        """Returns the weights that tested best, or else the last ones."""

        def make(batch: int, split: Split) -> RunSolver:
            return RunSolver(self.write_solver(batch, split), self.weights)

        batch, trains_batch_norm = self.recipe.batch_size, self.network.trains_batch_norm
        return fitting_solver(make, batch, passes, trains_batch_norm).finish()

    def save_model(self, snapshot: Path) -> None:
        tensors = read_tensors(snapshot)
        trained = {name: tensors[name] for name in self.network.trained_tensor_names}
        for name in trained:
            if self.scale and name.startswith(NEW):
                trained[name] = self.scale.restored_head(name, trained[name])
        self.model.save_classifier(self.folder / "model", trained, self.task, self.training.names)

    def report(self, snapshot: Path, scratch: Path) -> None:
        if self.validation:
            net = NetFiles(self.folder / "net.prototxt", snapshot, SCORES)
            validation = self.folder / "validation.csv"
            predict(net, validation, scratch / SCORES, self.device, model=str(net.prototxt))

        def write() -> None:
            results = None
            if self.validation:
                parts = list(parts_of(scratch / SCORES, SCORES))
                tested = self.validation.subset(x["index"] for part in parts for x in part.lines())
                scores = np.concatenate([part.rows() for part in parts])
                results = Validation(tested, self.scale.restored(scores) if self.scale else scores)
            summary = write_report(
                self.folder, self.options.model, self.training, results, snapshot
            )
            model, report = (self.options.output / name for name in ("model", "report.html"))
            print(f"{summary}\nThe model is {model}, and the report {report}.")

        on_root(write)


def run(options: argparse.Namespace, model: models.PretrainedModel) -> None:
    with claimed(options.output, RECORD) as scratch:
        job = ImageRun(options, model)
        batch, training = job.recipe.batch_size, job.training
        passes = requested_passes(batch, options.micro_batch_size, job.network.trains_batch_norm)
        kind = {Task.CLASSES: "classes", Task.MULTILABEL: "labels", Task.REGRESSION: "targets"}
        log(
            f"Fine-tuning for {len(training.names)} {kind[job.task]} on {len(training)} images, "
            f"with {len(job.validation or ())} for validation, in "
            f"{job.recipe.step_count(len(training))} steps of {batch}"
        )
        if options.dry_run:
            job.leave_to_trainer(passes)
            return
        snapshot = job.train(passes)
        on_root(lambda: job.save_model(snapshot))
        job.report(snapshot, scratch)
