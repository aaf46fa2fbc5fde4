"""`predict`, which classifies images."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

from lockstep import Error, models
from lockstep.commands.flags import Device
from lockstep.commands.output_folder import claimed
from lockstep.commands.predictions import MANIFEST, SCORES, NetFiles, parts_of, predict, verdict
from lockstep.commands.ranks import on_root
from lockstep.models.model import Task

USUAL_TOP_K = 5
SHOWN_INPUTS = 10


def show_first(folder: Path, task: Task, names: list[str]) -> None:
    rows = (row for part in parts_of(folder, SCORES) for row in zip(part.lines(), part.rows()))
    for line, scores in itertools.islice(rows, SHOWN_INPUTS):
        print(f"{line.get('image_path', line['index'])}: {verdict(scores, task, names)}")
    if next(rows, None):
        print(f"The others are in {folder / 'metadata'} and {folder / SCORES}.")


def run(options: argparse.Namespace) -> None:
    device, folder = Device.from_flags(options), options.output
    with claimed(folder, MANIFEST) as scratch:

        def prepare() -> tuple[NetFiles, Task, list[str], int]:
            model = models.load(options.model)
            model.require_preprocessing()
            net = NetFiles.write(model.classifier(), scratch / "net.prototxt", SCORES)
            classes = model.checkpoint.shape(f"{model.heads[0]}.weight")[0]
            return net, model.task, model.class_names, classes

        net, task, names, classes = on_root(prepare)
        if task is Task.REGRESSION and options.top_k:
            raise Error(
                f"{options.model} is a regression, which has no classes. Leave out --top_k."
            )
        top_k = min(USUAL_TOP_K if options.top_k is None else options.top_k, classes)
        has_classes = task is not Task.REGRESSION
        predict(
            net,
            options.input,
            folder,
            device,
            model=options.model,
            columns=(options.path_column, options.label_columns),
            class_names=names if has_classes else (),
            top_k=top_k if has_classes else None,
            tensor_parallel=options.tensor_parallel,
        )

        def conclude() -> None:
            net.prototxt.replace(folder / net.prototxt.name)
            show_first(folder, task, names)

        on_root(conclude)
