"""Turns the settings of a checkpoint's image processor into a transform_param."""

from __future__ import annotations

from typing import Any

from checkpoint import Config

INTERPOLATIONS = {2: "BILINEAR", 3: "BICUBIC"}  # By Pillow's numbers.
VIT_DEFAULTS = {
    "resample": 2,
    "do_center_crop": False,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
CLIP_DEFAULTS = {
    "resample": 3,
    "do_center_crop": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}


def sides_of(config: Config, name: str, default: int) -> list[int]:
    """Gives the height and the width, of which a checkpoint has several spellings."""
    size = config.values.get(name) or default
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size.get("height"), size.get("width")]
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise config.unsupported(name, "It must be a number of pixels, or a height and a width.")
    return sides


def side_of(config: Config, name: str) -> int:
    height, width = sides_of(config, name, 224)
    if height != width:
        raise config.unsupported(name, "Only a square is supported.")
    return height


def keeps_aspect(processor: Config, defaults: dict[str, Any]) -> bool:
    """A bare number is the shorter side for CLIP, and both sides for ViT."""
    size = processor.values.get("size")
    if isinstance(size, dict):
        return bool(size.get("shortest_edge"))
    return defaults is CLIP_DEFAULTS and not isinstance(size, list)


def transform_of(processor: Config | None, defaults: dict[str, Any]) -> dict[str, Any] | None:
    if processor is None:
        return None
    settings = {name: processor.get(name, default) for name, default in defaults.items()}
    if settings["resample"] not in INTERPOLATIONS:
        raise processor.unsupported("resample", "Only 2 (bilinear) and 3 (bicubic) are supported.")
    transform = {"rgb": True, "interpolation": INTERPOLATIONS[settings["resample"]]}
    if settings["do_center_crop"]:
        processor.require(do_resize=True)
        if not keeps_aspect(processor, defaults):
            raise processor.unsupported("size", "Before a crop, only shortest_edge is supported.")
        transform["resize_shorter"] = side_of(processor, "size")
        transform["crop_size"] = side_of(processor, "crop_size")

    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if not processor.get("do_normalize", True):
        return {**transform, "scale": scale}
    transform["mean_value"] = [mean / scale for mean in settings["image_mean"]]
    transform["std_value"] = [deviation / scale for deviation in settings["image_std"]]
    return transform
