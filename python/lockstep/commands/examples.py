"""Labelled images for fine-tuning: what their labels mean, and which of them are held out."""

from __future__ import annotations

import csv
import io
import json
import os
import random
import re
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import lockstep
from lockstep import Error, _core
from lockstep._arrays import Array
from lockstep._files import printable
from lockstep.commands.ranks import all_gather, log, warn
from lockstep.models.model import Task

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 10_000
SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


@dataclass(frozen=True)
class Examples:
    source: Path
    paths: list[str]
    targets: Array  # A class for each image, or a row of numbers.
    task: Task
    names: list[str]  # Of the classes, or of the targets' columns.

    def __len__(self) -> int:
        return len(self.paths)

    def subset(self, indices: Iterable[int]) -> Examples:
        chosen = sorted(indices)
        return replace(self, paths=[self.paths[i] for i in chosen], targets=self.targets[chosen])

    def without(self, indices: Collection[int]) -> Examples:
        return self.subset(set(range(len(self))).difference(indices))

    def counts(self) -> Array:
        """The images of each class, or with each label."""
        if self.task is Task.CLASSES:
            return np.bincount(self.targets, minlength=len(self.names))
        return self.targets.sum(axis=0)

    def checksum(self) -> int:
        """Of the labels and the files' names, wherever their folder lies."""
        listing = [list(map(os.path.basename, self.paths)), self.targets.tolist(), self.names]
        return zlib.crc32(json.dumps(listing).encode())

    def some_sizes(self) -> list[int]:
        """Of files from across the set, to tell it from other images under the same names."""
        paths = self.paths[:: max(len(self) // 32, 1)]
        return [os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths]

    def table(self) -> str:
        """As a data layer reads it, for which a number means any class that has it as its name."""
        text, targets = io.StringIO(), self.targets.reshape(len(self), -1)
        numbers = [int(name) for name in self.names if re.fullmatch(r"[0-9]{1,9}", name)]
        if self.task is Task.CLASSES and len(set(numbers)) == len(self.names):
            targets = np.array(numbers)[targets]
        writer = csv.writer(text, lineterminator="\n")
        columns = [f"target{i + 1}" for i in range(targets.shape[1])]
        writer.writerow(["path", *(["label"] if self.task is Task.CLASSES else columns)])
        writer.writerows(
            [path, *(f"{x:.9g}" for x in row)] for path, row in zip(self.paths, targets)
        )
        return text.getvalue()


def _guess_task(source: Path, targets: Array, columns: list[str]) -> Task:
    if targets.shape[1] > 1 and np.isin(targets, (0, 1)).all():
        return Task.MULTILABEL
    whole = np.flatnonzero((targets == targets.round()).all(axis=0))
    if not len(whole):
        return Task.REGRESSION
    if targets.shape[1] > 1:
        raise Error(
            f'{source} has {len(columns)} columns of labels, and "{columns[whole[0]]}" has whole '
            "numbers, which may be ids or classes. Give --label_columns, or --task regression."
        )
    values = np.unique(targets)
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if len(values) == 1 or (counts_up and len(values) <= max(len(targets) / 5, 2)):
        return Task.CLASSES
    raise Error(
        f"{source}: its labels are whole numbers from {values[0]:g} to {values[-1]:g}, which may "
        "be classes or amounts. Give --task classes or --task regression."
    )


def read_examples(
    source: Path, task: Task | None, path_column: str, label_columns: list[str]
) -> Examples:
    listed, labels, classes, headers = _core.list_images(source, path_column, label_columns)
    paths, targets = list(map(os.fsdecode, listed)), np.array(labels).reshape(len(labels), -1)
    if names := list(map(os.fsdecode, classes)):
        if odd := [name for name in names if printable(name) != name]:
            raise Error(
                f'{source}: the name of the class "{printable(odd[0])}" is not UTF-8. Save the '
                "table as UTF-8, or rename the folder."
            )
        if task not in (None, Task.CLASSES):
            raise Error(f"{source} has named classes, and no numbers. Check --task.")
        if source.is_dir() and {name.lower() for name in names} <= SPLIT_NAMES:
            raise Error(
                f"the folders in {source} are {' and '.join(names)}, which look like parts of a "
                "data set and not like classes. Give one as --data, and another as --eval_data."
            )
        present, targets = np.unique(targets, return_inverse=True)
        for empty in sorted(set(range(len(names))).difference(present)):
            warn(f'The class "{names[empty]}" has no images in {source}, and is left out.')
        return Examples(source, paths, targets.ravel(), Task.CLASSES, [names[i] for i in present])

    columns = [printable(os.fsdecode(name)).strip('"') for name in headers]
    columns = columns or [str(i + 1) for i in range(targets.shape[1])]
    task = task or _guess_task(source, targets, columns)
    if task is Task.CLASSES:
        if targets.shape[1] > 1 or targets.dtype.kind != "i" or targets.min() < 0:
            raise Error(f"{source}: classes need one column of names, or of numbers from 0 up.")
        present, targets = np.unique(targets, return_inverse=True)
        return Examples(source, paths, targets.ravel(), task, list(map(str, present)))
    if task is Task.MULTILABEL and not np.isin(targets, (0, 1)).all():
        raise Error(f"{source}: several labels need columns of 0 and 1. Check --task.")
    return Examples(source, paths, targets.astype(float), task, columns)


def labelled_like(examples: Examples, training: Examples) -> Examples:
    """Gives validation examples the labels that their classes or columns have in training."""
    used = range(len(examples.names))
    if training.task is Task.CLASSES:
        used = np.unique(examples.targets)
    place = {name: i for i, name in enumerate(training.names)}
    if unknown := [examples.names[i] for i in used if examples.names[i] not in place]:
        raise Error(f'{examples.source} has "{unknown[0]}", which {training.source} does not have.')
    if training.task is Task.CLASSES:
        targets = np.array([place.get(name, -1) for name in examples.names])[examples.targets]
    elif len(examples.names) != len(training.names):
        raise Error(f"{examples.source} must have the columns {', '.join(training.names)}.")
    else:
        targets = examples.targets[:, np.argsort([place[name] for name in examples.names])]
    return replace(examples, targets=targets, names=training.names)


def unreadable(examples: Examples) -> list[int]:
    """Decodes every image. All ranks call this together, and share the work."""
    log(f"Checking the {len(examples)} images of {examples.source}")
    own, faults = range(lockstep.rank(), len(examples), lockstep.world_size()), dict[int, str]()
    for first in range(0, len(own), 256):  # Python sees Ctrl-C only between calls.
        some = own[first : first + 256]
        found = _core.image_faults([examples.paths[i] for i in some])
        faults |= {i: os.fsdecode(fault) for i, fault in zip(some, found) if fault}
    every = sorted(fault for part in all_gather(faults) for fault in part.items())
    for _, fault in every[:20]:
        warn(f"An image is left out: {fault}")
    if len(every) > len(examples) / 2:
        raise Error(
            f"{len(every)} of the {len(examples)} images cannot be read. The first: {every[0][1]}"
        )
    return [index for index, _ in every]


def require_something_to_learn(examples: Examples) -> None:
    if examples.task is Task.CLASSES:
        if len(present := np.unique(examples.targets)) < 2:
            raise Error(
                f'{examples.source} has only the class "{examples.names[present[0]]}", and a '
                "classifier needs at least two. Give each class its own folder or label."
            )
    elif not np.ptp(examples.targets, axis=0).any():
        raise Error(f"all images of {examples.source} have the same labels. Check --label_columns.")


def hold_out(examples: Examples, seed: int) -> tuple[Examples, Examples | None]:
    """Splits each class, or else the whole set, into a part for training and one for validation."""
    draws = random.Random(seed)  # Unlike NumPy's, its numbers stay the same in later releases.
    groups: dict[int, list[int]] = {}
    for i in sorted(range(len(examples)), key=lambda _: draws.random()):
        groups.setdefault(examples.targets[i] if examples.task is Task.CLASSES else 0, []).append(i)
    share, held = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(examples)), list[int]()
    for members in groups.values():
        held += members[: min(max(round(share * len(members)), 1), len(members) - 1)]
    if lone := [examples.names[label] for label, members in groups.items() if len(members) == 1]:
        warn(f"Classes with one image are trained but not validated: {', '.join(lone[:20])}")
    return examples.without(held), examples.subset(held) if held else None
