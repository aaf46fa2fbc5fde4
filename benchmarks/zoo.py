"""Makes the image classifiers of timm and torchvision by name, with random weights."""

from __future__ import annotations

from typing import Any

from description import Image, Net
from measurement import MeasurementError

LIBRARIES = ("timm", "torchvision")
BATCH_SIZE = 32
WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")  # Of torchvision.


def library_of(name: str) -> str | None:
    """Gives "timm" for timm/resnet18, and None for a net that nets.py describes."""
    library, _, model = name.partition("/")
    return library if library in LIBRARIES and model else None


def create(name: str) -> tuple[Any, Net]:
    """Gives the PyTorch module, which is the same on each call, and a net of its sizes."""
    import torch

    library, _, model = name.partition("/")
    torch.manual_seed(1)
    module, sample, classes = (_from_timm if library == "timm" else _from_torchvision)(model)
    # Zeros and tiny layer scales would hide whole branches from the check of the results.
    with torch.no_grad():
        for own_name, parameter in module.named_parameters():
            if parameter.min() < parameter.max():
                continue
            if parameter.squeeze().ndim == 1 and own_name.endswith(("weight", "gamma", "scale")):
                parameter.uniform_(0.2, 0.8)
            else:
                parameter.normal_(std=0.02)
    return module, Net(name, sample, classes, BATCH_SIZE, layers=())


def _from_timm(model: str) -> tuple[Any, Image, int]:
    import timm

    if not timm.is_model(model):
        raise MeasurementError(f"timm has no model {model}. timm.list_models() gives the names.")
    module = timm.create_model(model)
    return module, Image(*module.pretrained_cfg["input_size"]), module.num_classes


def _from_torchvision(model: str) -> tuple[Any, Image, int]:
    from torchvision import models, ops

    if model not in (known := models.list_models(models)):
        raise MeasurementError(f"torchvision has no {model}. Choose from {', '.join(known)}.")
    options = {"aux_logits": False, "init_weights": True} if model in WITH_AUXILIARY_HEADS else {}
    module = models.get_model(model, **options)
    for layer in module.modules():
        if isinstance(layer, ops.StochasticDepth):  # The import refuses it, and timm's is off.
            layer.p = 0
    side = models.get_model_weights(model).DEFAULT.transforms().crop_size[0]
    return module, Image(3, side, side), 1000
