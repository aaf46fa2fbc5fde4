"""pycaffe's Classifier."""

from collections.abc import Sequence
from typing import Any

from . import io, mode
from ._arrays import Array, FilePath
from .net import Net


class Classifier(Net):
    """A net that resizes images to `image_dims`, crops them, and prepares them as a Transformer."""

    def __init__(
        self,
        model_file: FilePath,
        pretrained_file: FilePath,
        image_dims: Sequence[int] | None = None,
        mean: Any = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mode.TEST)
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)
        self.crop_dims = self.blobs[name].shape[2:]
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Sequence[Any], oversample: bool = True) -> Array:
        """Returns images x classes: the mean of ten crops, or without `oversample` the centre's."""
        name = self.inputs[0]
        crops = io.oversample([io.resize_image(x, self.image_dims) for x in inputs], self.crop_dims)
        centres = crops[4::10]
        batch = [self.transformer.preprocess(name, x) for x in (crops if oversample else centres)]
        scores = self.forward_all(None, **{name: batch})[self.outputs[0]]
        return scores.reshape(len(inputs), 10, -1).mean(1) if oversample else scores
