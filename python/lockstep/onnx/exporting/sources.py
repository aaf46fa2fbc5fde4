"""What a data layer would give in a test: its shape and its normalisation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lockstep import Error
from lockstep._core import infer_shapes, read_blob_file
from lockstep.onnx.common import Array, Message, Shape

IMAGE_SOURCES = {
    "Data": "data_param",
    "ImageData": "image_data_param",
    "SegData": "seg_data_param",
    "VideoData": "video_data_param",
    "WindowData": "window_data_param",
}


@dataclass
class Source:
    """An input x, of which the net sees (x - mean) * scale."""

    shape: Shape
    mean: Array = 0
    scale: Array = 1
    description: str = ""


def describe_source(config: Message, line: str, top: str, shape: Shape | None) -> Source:
    place = f'{line}: layer "{config.name}" ({config.type})'
    if config.type not in IMAGE_SOURCES or top != config.top[0]:
        return Source(shape or _ask_layer(config, line, top))

    settings = getattr(config, IMAGE_SOURCES[config.type])
    transform = config.transform_param
    mean = _read_mean(transform, place)
    shape = (
        shape or _image_shape(config, settings, transform, mean) or _ask_layer(config, line, top)
    )
    if len(shape) != 4:
        raise Error(f'{place}: "{top}" needs four axes, as in --input_shape {top}=1x3x224x224.')

    def by_channel(name: str, otherwise: float) -> Array:
        values = getattr(transform, name)
        if values and shape[1] % len(values):
            raise Error(f"{place}: {len(values)} values of {name} do not fit {shape[1]} channels.")
        return np.resize(np.float32(values), (shape[1], 1, 1)) if values else otherwise

    if min(transform.std_value, default=1) <= 0:
        raise Error(f"{place}: each std_value must be above 0.")
    colors = f", with colours as {'RGB' if transform.rgb else 'BGR'}" if shape[1] % 3 == 0 else ""
    return Source(
        shape,
        by_channel("mean_value", 0) if mean is None else _middle_of(mean, shape, place),
        transform.scale / by_channel("std_value", 1),
        f"Pixels as they are stored, usually from 0 to 255{colors}. The graph normalises them.",
    )


def _read_mean(transform: Message, place: str) -> Array | None:
    if not transform.HasField("mean_file"):
        return None
    if transform.mean_value:
        raise Error(f"{place}: use mean_file or mean_value, not both.")
    try:
        mean = read_blob_file(transform.mean_file)
    except Error as error:
        raise Error(f"{place}: {error} The mean is part of the exported model.") from error
    if mean.ndim < 3 or mean.size != np.prod(mean.shape[-3:]):
        raise Error(f"{place}: {transform.mean_file} does not hold one image.")
    mean = mean.reshape(mean.shape[-3:])
    if transform.rgb and len(mean) % 3 == 0:
        return mean.reshape(-1, 3, *mean.shape[1:])[:, ::-1].reshape(mean.shape)
    return mean


def _middle_of(mean: Array, shape: Shape, place: str) -> Array:
    _, channels, height, width = shape
    top, left = (mean.shape[1] - height) // 2, (mean.shape[2] - width) // 2
    if len(mean) != channels or min(top, left) < 0:
        raise Error(f"{place}: the mean of {mean.shape} does not cover images of {shape[1:]}.")
    return mean[:, top : top + height, left : left + width]


def _image_shape(
    config: Message, settings: Message, transform: Message, mean: Array | None
) -> Shape | None:
    """None unless the prototxt and the mean settle it."""
    height, width = getattr(settings, "new_height", 0), getattr(settings, "new_width", 0)
    if transform.crop_size:
        height = width = transform.crop_size
    elif transform.resize_height:
        height, width = transform.resize_height, transform.resize_width
    elif transform.resize_shorter:
        return None
    elif mean is not None:
        height, width = mean.shape[1:]
    channels = _channels(config, settings, transform) if mean is None else len(mean)
    shape = (settings.batch_size or 1, channels, height, width)
    return shape if all(shape) else None


def _channels(config: Message, settings: Message, transform: Message) -> int:
    """0 if only the data can tell."""
    if config.type == "VideoData":
        frames = int(settings.num_segments * settings.new_length)
        if settings.modality == settings.FLOW:
            return 2 * frames
        return frames // max(int(settings.step), 1) * (1 if settings.grayscale else 3)
    if transform.force_gray or transform.force_color:
        return 1 if transform.force_gray else 3
    if config.type != "Data":
        return 3 if getattr(settings, "is_color", True) else 1
    is_color = 3 in (len(transform.mean_value), len(transform.std_value))
    return 3 if is_color or transform.rgb or settings.force_encoded_color else 0


def _ask_layer(config: Message, line: str, top: str) -> Shape:
    """Has the layer itself tell, for which it opens any data set."""
    try:
        [(shapes, _)] = infer_shapes(line, [(config.SerializeToString(), line)], {}, None)
    except Error as error:
        raise Error(
            f'{error}\nOnly the shape of "{top}" is needed from this layer. Give it instead, as in '
            f"--input_shape {top}=1x3x224x224."
        ) from error
    return tuple(shapes[list(config.top).index(top)])
