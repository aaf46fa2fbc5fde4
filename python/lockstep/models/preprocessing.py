"""Turns the settings with which a library prepares images into a transform_param."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from lockstep.models.config import Config

Size = tuple[int, int]  # A height and a width.

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "resample": 3,
    "do_center_crop": True,
    "size": 224,
}
# The defaults of transformers' image processors, by the start of their classes' names.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {**_HALVES, "resample": 2, "do_center_crop": False, "size": 224},
    "ConvNext": {**_HALVES, "resample": 3, "do_center_crop": False, "size": 384},
    "CLIP": _CLIP,
    "Bit": _CLIP,
}


@dataclass(frozen=True)
class Preprocessing:
    size: Size  # Of what the net gets.
    transform: dict[str, Any] | None  # None if the checkpoint does not say.
    channels: int = 3


def sides_of(config: Config, name: str, default: int) -> Size:
    """A checkpoint has several spellings of a size."""
    size = config.values.get(name) or default
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size.get("height"), size.get("width")]
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise config.unsupported(name, "It must be a number of pixels, or a height and a width.")
    return sides[0], sides[1]


def _side_of(config: Config, name: str, size: Size) -> int:
    if size[0] != size[1]:
        raise config.unsupported(name, "Only a square can be cropped.")
    return size[0]


def _squashed(size: Size) -> dict[str, Any]:
    return {"resize_height": size[0], "resize_width": size[1]}


def _crop_share(config: Config) -> float:
    share = config.get("crop_pct", 0.875)
    if not 0 < share <= 1:
        raise config.unsupported("crop_pct", "It must be above 0, and at most 1.")
    return share


def _by_channel(config: Config, name: str, default: list[float], scale: float) -> list[float]:
    values = config.values.get(name, default)
    values = values if isinstance(values, list) else [values]
    if len(values) not in (1, 3) or not all(isinstance(value, (int, float)) for value in values):
        raise config.unsupported(name, "It must have a number for each of the three colours.")
    return [value / scale for value in values]


def _geometry(processor: Config, kind: str) -> tuple[Size, dict[str, Any]]:
    defaults = _PROCESSORS[kind]
    processor.require(do_resize=True, do_pad=False)
    size = sides_of(processor, "size", defaults["size"])
    if kind == "ConvNext":
        side = _side_of(processor, "size", size)
        if side >= 384:
            return size, _squashed(size)
        return size, {"resize_shorter": int(side / _crop_share(processor)), "crop_size": side}

    # A bare number is both sides for ViT, and otherwise the shorter one.
    written = processor.values.get("size")
    keeps_aspect = kind != "ViT" and not isinstance(written, list)
    if isinstance(written, dict):
        keeps_aspect = bool(written.get("shortest_edge"))
        if written.get("longest_edge"):
            raise processor.unsupported("size", "A longest_edge is not supported.")
    if not processor.get("do_center_crop", defaults["do_center_crop"]):
        if keeps_aspect:
            raise processor.unsupported("size", "Without a crop, give a height and a width.")
        return size, _squashed(size)
    crop = _side_of(processor, "crop_size", sides_of(processor, "crop_size", 224))
    if crop > min(size):
        raise processor.unsupported("crop_size", "It must not be larger than the size.")
    resizing = {"resize_shorter": size[0]} if keeps_aspect else _squashed(size)
    return (crop, crop), {**resizing, "crop_size": crop}


def of_image_processor(processor: Config, usual_class: str) -> Preprocessing:
    is_old = "image_processor_type" not in processor.values
    setting = "feature_extractor_type" if is_old else "image_processor_type"
    name = processor.get(setting, usual_class)
    kind = name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    if kind not in _PROCESSORS:
        raise processor.unsupported(setting, f"Those of {', '.join(_PROCESSORS)} are supported.")
    defaults = _PROCESSORS[kind]
    size, transform = _geometry(processor, kind)
    filters = {2: "BILINEAR", 3: "BICUBIC"}  # By Pillow's numbers.
    transform["interpolation"] = processor.choice("resample", defaults["resample"], filters)
    transform |= {"rgb": True, "resize_like_torch": True}
    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if not scale > 0:
        raise processor.unsupported("rescale_factor", "It must be above 0.")
    if processor.get("do_normalize", True):
        for field, setting in (("mean_value", "image_mean"), ("std_value", "image_std")):
            transform[field] = _by_channel(processor, setting, defaults[setting], scale)
    else:
        transform["scale"] = scale
    return Preprocessing(size, transform)


def of_timm(pretrained: Config) -> Preprocessing:
    """For the size that the model was trained at."""
    shape = pretrained.get("input_size", [3, 224, 224])
    if len(shape) != 3 or shape[0] != 3 or not all(isinstance(n, int) and n > 0 for n in shape):
        raise pretrained.unsupported("input_size", "It must be 3 colours, a height and a width.")
    side = _side_of(pretrained, "input_size", (shape[1], shape[2]))
    whole = math.floor(side / _crop_share(pretrained))
    modes = {"center": {"resize_shorter": whole}, "squash": _squashed((whole, whole))}
    filters = {"bilinear": "BILINEAR", "bicubic": "BICUBIC"}
    transform = {
        **pretrained.choice("crop_mode", "center", modes),
        "crop_size": side,
        "round_crop": True,
        "interpolation": pretrained.choice("interpolation", "bicubic", filters),
        "rgb": True,
        "mean_value": _by_channel(pretrained, "mean", _IMAGENET["image_mean"], 1 / 255),
        "std_value": _by_channel(pretrained, "std", _IMAGENET["image_std"], 1 / 255),
    }
    return Preprocessing((side, side), transform)
