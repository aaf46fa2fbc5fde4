"""The layers that turn a classifier into a net that trains: its data, its loss and its metric."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from lockstep import Error
from lockstep.commands.examples import Examples
from lockstep.commands.predictions import SCORES
from lockstep.commands.recipe import Recipe
from lockstep.models.model import Task
from lockstep.models.network import Message, Network
from lockstep.proto import caffe_pb2

LEAST_CROP_AREA = 0.35
BALANCED_TASKS = {"weights": (Task.CLASSES, Task.MULTILABEL), "sampling": (Task.CLASSES,)}


def add_training_layers(
    recipe: Recipe, network: Network, examples: Examples, tables: list[Path]
) -> None:
    """Turns a classifier into a net that trains on the first table, and tests on any second."""
    network.rename_output(SCORES)
    sources = [
        _data_layer(recipe, network, examples, table, phase)
        for table, phase in zip(tables, ("TRAIN", "TEST"))
    ]
    layers = [*sources, *network.net.layer[1:], *_objective(recipe, examples)]
    network.net = caffe_pb2.NetParameter(name=network.net.name, layer=layers)


def _data_layer(
    recipe: Recipe, network: Network, examples: Examples, table: Path, phase: str
) -> Message:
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
            "batch_size": recipe.batch_size,
            "shuffle": trains and not recipe.no_shuffle,
            "class_names": examples.names if is_classes else [],
        },
        balance_classes=(trains and recipe.balance == "sampling") or None,
    )
    transform = layer.transform_param
    # A crop or a mirror image may have another target than the image, such as a position.
    if trains and (recipe.no_augment or examples.task is Task.REGRESSION):
        transform.center_crop = True
    elif trains:
        transform.mirror = True
        height, width = network.net.layer[0].input_param.shape[0].dim[2:]
        if height == width:
            transform.crop_size = height
            transform.random_resized_crop.min_area = LEAST_CROP_AREA
    return layer


def _objective(recipe: Recipe, examples: Examples) -> list[Message]:
    def layer(kind: str, *tops: str, **settings: Any) -> Message:
        bottoms = [SCORES, "label"]
        return caffe_pb2.LayerParameter(
            name=tops[0], type=kind, bottom=bottoms, top=tops, **settings
        )

    if recipe.balance and examples.task not in BALANCED_TASKS[recipe.balance]:
        raise Error(
            f"--balance {recipe.balance} does not suit --task {examples.task.name.lower()}."
        )
    if examples.task is Task.REGRESSION:
        return [layer("EuclideanLoss", "loss")]
    counts, in_tests = np.maximum(examples.counts(), 1), [{"phase": "TEST"}]
    if examples.task is Task.MULTILABEL:
        weights = np.maximum(len(examples) - counts, 1) / counts if recipe.balance else []
        settings = {"normalization": "VALID", "pos_weight": list(weights)}
        return [
            layer("SigmoidCrossEntropyLoss", "loss", loss_param=settings),
            layer("F1Score", "f1", include=in_tests),
        ]
    weights = counts.mean() / counts if recipe.balance == "weights" else []
    return [
        layer("SoftmaxWithLoss", "loss", loss_param={"class_weight": list(weights)}),
        layer("Accuracy", "accuracy", include=in_tests),
    ]
