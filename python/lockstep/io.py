"""pycaffe's `io`: images as RGB floats, their preparation for a net, and Caffe's messages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array, FilePath, host_array, require_exact
from ._core import Error
from .proto import caffe_pb2


def blobproto_to_array(blob: Any, return_diff: bool = False) -> NDArray[np.float64]:
    single, double = (blob.diff, blob.double_diff) if return_diff else (blob.data, blob.double_data)
    axes = ("num", "channels", "height", "width")
    is_legacy = any(blob.HasField(axis) for axis in axes)
    shape = [getattr(blob, axis) for axis in axes] if is_legacy else list(blob.shape.dim)
    return np.array(double or single, np.float64).reshape(shape)


def array_to_blobproto(array: Any, diff: Any = None) -> Any:
    array = host_array(array, "array")
    require_exact(array, "array")
    blob = caffe_pb2.BlobProto(data=np.ravel(array).tolist())
    blob.shape.dim.extend(np.shape(array))
    if diff is not None:
        blob.diff.extend(host_array(diff, "diff").ravel().tolist())
    return blob


def arraylist_to_blobprotovector_str(arraylist: Sequence[Any]) -> bytes:
    return bytes(
        caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()
    )


def blobprotovector_str_to_arraylist(serialized: bytes) -> list[NDArray[np.float64]]:
    return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(serialized).blobs))


def array_to_datum(array: Any, label: int | None = None) -> Any:
    """Takes channels x height x width. Bytes stay bytes, and anything else becomes floats."""
    array = host_array(array, "array")
    if array.ndim != 3:
        raise ValueError(f"a Datum holds channels x height x width, not {array.shape}.")
    datum = caffe_pb2.Datum()
    datum.channels, datum.height, datum.width = array.shape
    if array.dtype == np.uint8:
        datum.data = array.tobytes()
    else:
        require_exact(array, "array")
        datum.float_data.extend(array.astype(float).ravel().tolist())
    if label is not None:
        if float(label) % 1 != 0:
            raise Error(f"a Datum's label is a whole number, not {label}. Store it as an array.")
        datum.label = int(label)
    return datum


def datum_to_array(datum: Any) -> NDArray[Any]:
    if datum.encoded:
        raise Error("this Datum holds an image file. Decode its `data` with an image library.")
    values = np.frombuffer(datum.data, np.uint8) if datum.data else datum.float_data
    return np.array(values).reshape(datum.channels, datum.height, datum.width)


def load_image(filename: FilePath, color: bool = True) -> Array:
    """Returns height x width x RGB, from 0 to 1, or one channel without `color`. Needs Pillow."""
    from PIL import Image

    with Image.open(filename) as file:
        if file.mode.startswith("I"):  # Gray, in 16 bits.
            image = np.asarray(file, np.float32)[..., None].repeat(3, 2) / 65535
        else:
            image = np.asarray(file.convert("RGB"), np.float32) / 255
    return np.asarray(image if color else image @ [[0.2125], [0.7154], [0.0721]], np.float32)


def resize_image(image: Any, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """Resizes height x width x channels. The order 0 takes the nearest pixel, and 1 is bilinear."""
    if interp_order not in (0, 1):
        raise ValueError(f"interp_order is 0 or 1, not {interp_order}.")
    result = np.asarray(host_array(image, "image"), np.float32)
    for axis, new in enumerate(map(int, new_dims[:2])):
        old = result.shape[axis]
        centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        low = np.floor(centres + (0 if interp_order else 0.5)).astype(int)
        share = np.asarray((centres - low) * interp_order, np.float32)
        below, above = result.take(low, axis), result.take(np.minimum(low + 1, old - 1), axis)
        result = below + (above - below) * share.reshape(-1, *[1] * (result.ndim - axis - 1))
    return result


def oversample(images: Sequence[Any], crop_dims: Sequence[int]) -> Array:
    """Ten crops of each image: the four corners and the centre, and then their mirrors."""
    height, width = map(int, crop_dims)
    crops = []
    for image in (host_array(each, "image") for each in images):
        down, across = image.shape[0] - height, image.shape[1] - width
        if min(down, across) < 0:
            raise ValueError(f"an image of {image.shape} has no crop of {height}x{width}.")
        starts = [(0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)]
        five = [image[y : y + height, x : x + width] for y, x in starts]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


class Transformer:
    """Prepares images for the inputs of a net, which `inputs` gives as shapes by name."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise Error(f'there is no input "{name}". There are {list(self.inputs)}.')
        return tuple(self.inputs[name])

    def preprocess(self, in_: str, data: Any) -> Array:
        """Applies resize, transpose, channel_swap, raw_scale, mean and input_scale, in order."""
        size = self._shape(in_)[2:]
        image = np.asarray(host_array(data, in_), np.float32)
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if in_ in self.transpose:
            image = image.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        image = image * self.raw_scale.get(in_, 1) - self.mean.get(in_, 0)
        return np.asarray(image * self.input_scale.get(in_, 1), np.float32)

    def deprocess(self, in_: str, data: Any) -> Array:
        """Undoes preprocess(), except for the resizing."""
        image = np.asarray(host_array(data, in_), np.float32)
        image = image.reshape(self._shape(in_)[1], *image.shape[-2:])
        image = image / self.input_scale.get(in_, 1) + self.mean.get(in_, 0)
        image = image / self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            image = image.transpose(np.argsort(self.transpose[in_]))
        return np.asarray(image, np.float32)

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        self.transpose[in_] = _permutation(order, len(self._shape(in_)) - 1, "axes")

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        self.channel_swap[in_] = _permutation(order, self._shape(in_)[1], "channels")

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: Any) -> None:
        """A value for each channel, or an image, which is resized to the input."""
        shape = self._shape(in_)[1:]
        values = np.asarray(host_array(mean, "mean"), np.float32)
        if values.ndim == 2:
            values = values[None]
        if values.ndim not in (1, 3) or len(values) != shape[0]:
            raise ValueError(f"a mean of {values.shape} does not suit an input of {shape}.")
        if values.ndim == 1:
            values = values[:, None, None]
        elif values.shape != shape:
            values = resize_image(values.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = values


def _permutation(order: Sequence[int], count: int, what: str) -> Sequence[int]:
    if sorted(order) != list(range(count)):
        raise ValueError(f"the order {order} does not name each of the {count} {what} once.")
    return order
