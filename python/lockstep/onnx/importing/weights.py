"""The blobs that layers hold, and the `param` blocks that tie or freeze them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lockstep.onnx.common import Array, Message, Shape


class Weight(NamedTuple):
    """Weights of one name hold the same numbers in the same order, perhaps in other shapes."""

    array: Array
    name: str = ""
    is_learned: bool = False

    def reshaped(self, shape: Shape) -> Weight:
        return self._replace(array=self.array.reshape(shape))


def write_params(layers: Sequence[tuple[Message, Sequence[Weight]]]) -> list[list[Array]]:
    """Adds the `param` blocks to each layer, and gives the arrays that it then holds."""
    holders = defaultdict(list)
    for config, weights in layers:
        for weight in weights:
            if weight.name:
                holders[weight.name].append(
                    (config.inner_product_param.transpose, weight.array.shape)
                )

    arrays = []
    for config, weights in layers:
        arrays.append([weight.array for weight in weights])
        for weight in weights:
            spec = config.param.add()
            if len(holders[weight.name]) > 1:
                spec.name = weight.name
            if len({shape for _, shape in holders[weight.name]}) > 1:
                spec.share_mode = spec.PERMISSIVE
            if not weight.is_learned and config.type != "BatchNorm":
                spec.lr_mult = spec.decay_mult = 0
        while config.param and not config.param[-1].ListFields():
            del config.param[-1]
        # A matrix goes in Caffe's usual order, unless another layer needs it as it is.
        if config.inner_product_param.transpose and len(set(holders[weights[0].name])) <= 1:
            config.inner_product_param.ClearField("transpose")
            arrays[-1][0] = weights[0].array.T
    return arrays
