"""pycaffe's `coord_map`: how the positions in two tops of a NetSpec correspond."""

from typing import Any, NamedTuple

import numpy as np

from ._core import Error
from .net_spec import Function, Top, layers

_KEEP_POSITIONS = frozenset(
    {"AbsVal", "Axpy", "BN", "BNLL", "BatchNorm", "Bias", "Clip", "Concat", "Dropout", "ELU"}
    | {"Eltwise", "Exp", "GELU", "LRN", "Log", "MVN", "Normalize", "PReLU", "Power", "ReLU"}
    | {"ReLU6", "Scale", "Sigmoid", "Softmax", "Split", "Swish", "SyncBN", "TanH", "Threshold"}
    | {"ShuffleChannel"}
)
_CONVOLUTIONS = frozenset(
    {"Convolution", "ConvolutionDepthwise", "Deconvolution", "DepthwiseConvolution", "Im2col"}
)


class _CropError(Error, AssertionError):
    """Scripts that were written for pycaffe catch it as an AssertionError."""


class _Map(NamedTuple):
    """The position x becomes scale * x + shift, along the axes after `axis`."""

    axis: int | None = None
    scale: Any = np.ones(1)
    shift: Any = np.zeros(1)

    def then(self, other: "_Map") -> "_Map":
        if None not in (self.axis, other.axis) and self.axis != other.axis:
            raise Error(f"the layers disagree on the channel axis: {self.axis} and {other.axis}.")
        axis = other.axis if self.axis is None else self.axis
        return _Map(axis, self.scale * other.scale, self.shift * other.scale + other.shift)

    def inverse(self) -> "_Map":
        return _Map(self.axis, 1 / self.scale, -self.shift / self.scale)


def _per_axis(window: Any, name: str, default: int) -> Any:
    sides = [f"{name.removesuffix('_size')}_{side}" for side in "hw"]
    if any(hasattr(window, side) and window.HasField(side) for side in sides):
        return np.array([getattr(window, side) for side in sides])
    return np.array(list(getattr(window, name, ())) or [default])


def _from_upsampled(config: Any) -> _Map | None:
    """Returns None if only the bottom's size, which a NetSpec does not know, tells the factors."""
    common = config.stride or config.scale
    factors = np.array([config.scale_h or common, config.scale_w or common])
    if config.upsample_h or not factors.all():
        return None
    factors = factors[:1] if factors[0] == factors[1] else factors
    return _Map(1, factors, (factors - 1) / 2).inverse()


def _to_bottom(function: Function) -> _Map | None:
    """Maps a layer's top to its bottom, or returns None if their positions do not correspond."""
    kind, layer = function.type_name, function._settings()
    if kind == "Crop":
        return _Map(layer.crop_param.axis - 1, shift=_per_axis(layer.crop_param, "offset", 0))
    if kind == "Upsample":
        return _from_upsampled(layer.upsample_param)
    if kind == "Pooling" and not layer.pooling_param.global_pooling:
        window = layer.pooling_param
    elif kind in _CONVOLUTIONS:
        window = layer.convolution_param
    else:
        return _Map() if kind in _KEEP_POSITIONS else None
    reach = _per_axis(window, "dilation", 1) * (_per_axis(window, "kernel_size", 1) - 1) / 2
    centres = _Map(
        getattr(window, "axis", 1),
        _per_axis(window, "stride", 1),
        reach - _per_axis(window, "pad", 0),
    )
    return centres.inverse() if kind == "Deconvolution" else centres


def _to_ancestors(top: Top) -> dict[Top, _Map]:
    """Maps `top` to each top that it is computed from, the nearest first."""
    maps = {top: _Map()}
    queue = [top]
    for later in queue:
        if (step := _to_bottom(later.fn)) is None:
            continue
        # A Crop takes only the shape of its second bottom.
        for bottom in later.fn.inputs[: 1 if later.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = maps[later].then(step)
                queue.append(bottom)
    return maps


def coord_map_from_to(top_from: Top, top_to: Top) -> tuple[int | None, Any, Any]:
    """The channel axis, a and b, where the position x of `top_from` is a * x + b of `top_to`."""
    sources = _to_ancestors(top_from)
    for ancestor, back in _to_ancestors(top_to).items():
        if ancestor in sources:
            return sources[ancestor].then(back.inverse())
    raise Error("the two tops come from no common one through layers that keep positions.")


def crop(top_from: Top, top_to: Top) -> Any:
    """A Crop layer that cuts `top_from` to the size of `top_to`, and aligns it with that."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offset = np.round(-shift)
    if not np.allclose(scale, 1):
        raise _CropError(f"a crop cannot scale by {scale}. Give both tops the same stride.")
    if not np.allclose(offset, -shift):
        raise _CropError(
            f"a crop cannot start between pixels, at {-shift}. Change a kernel's size."
        )
    if (offset < 0).any():
        raise _CropError(f"a crop cannot start at {offset}. Pad an earlier layer more.")
    first = 2 if axis is None else axis + 1
    return layers.Crop(top_from, top_to, axis=first, offset=offset.astype(int))
