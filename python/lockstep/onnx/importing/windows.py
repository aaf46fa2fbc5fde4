"""Imports the operators that slide a window over maps, or resize them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep.onnx.common import LOWEST, Array, PoolingAxis, UnsupportedError, outer_product
from lockstep.onnx.importing import algebra, moves
from lockstep.onnx.importing.dense import by_channel, is_fixed_at, linear
from lockstep.onnx.importing.net import Blob, fixed
from lockstep.onnx.importing.node import Importer, Node


def _window_fields(**lists: Sequence[int]) -> dict[str, Any]:
    """Leaves out defaults, and writes one number where all axes agree."""
    usual = {"stride": {1}, "pad": {0}, "dilation": {1}}
    return {
        name: list(values[:1] if len(set(values)) == 1 else values)
        for name, values in lists.items()
        if set(values) != usual.get(name)
    }


def _maps(node: Node) -> Blob:
    if node.x.batch.axis > 0:
        raise UnsupportedError("along the batch axis")
    return node.x


def _padding(node: Node, axis: int, total_for_same: int) -> tuple[int, int]:
    rule, total = node.setting("auto_pad", "NOTSET"), max(total_for_same, 0)
    if rule.startswith("SAME") or node.setting("output_shape"):
        before = total // 2 if rule == "SAME_UPPER" else total - total // 2
        return (
            before,
            total_for_same - before if node.proto.op_type == "ConvTranspose" else total - before,
        )
    count = node.x.rank - 2
    pads = node.setting("pads", [0] * 2 * count)
    return pads[axis], pads[count + axis]


def _axes_of(node: Node, reaches: Sequence[int]) -> tuple[list[PoolingAxis], list[int]]:
    """Also gives the padding after each axis."""
    axes, ends = [], []
    strides = node.setting("strides", [1] * len(reaches))
    for i, (inputs, size, stride) in enumerate(zip(node.x.shape[2:], reaches, strides)):
        before, after = _padding(node, i, (inputs - 1) // stride * stride + size - inputs)
        last = (inputs + before + after - size) // stride
        if node.setting("ceil_mode"):
            last = math.ceil((inputs + before + after - size) / stride)
            last -= last * stride >= inputs + before
        axes.append(PoolingAxis(inputs, last + 1, size, stride, before))
        ends.append(after)
    return axes, ends


def _cropped(y: Blob, starts: Sequence[int], sizes: Sequence[int]) -> Blob:
    for axis, (start, size) in enumerate(zip(starts, sizes), 2):
        y = moves.cut(y, axis, start, start + size)
    return y


def _convolution(node: Node, kind: str, x: Blob, outputs: int, pads: Sequence[int]) -> Any:
    weights, bias = node.blob(1), node.optional_blob(2)
    if weights.has_batch or (bias and bias.has_batch):
        raise UnsupportedError("whose weights are computed from an input")
    bias = None if is_fixed_at(bias, 0) else bias
    own_weights, own_bias = weights.as_weight(), bias and bias.as_weight()
    settings = _window_fields(
        kernel_size=weights.shape[2:],
        stride=node.setting("strides", [1]),
        pad=pads,
        dilation=node.setting("dilations", [1]),
    )
    settings.update(num_output=outputs, weight_filler={"type": "msra"})
    if node.setting("group", 1) != 1:
        settings["group"] = node.setting("group")
    if not own_bias:
        settings["bias_term"] = False
    held = [each for each in (own_weights, own_bias) if each]
    y = x.then(kind, *([] if own_weights else [weights]), weights=held, convolution_param=settings)
    return algebra.add(y, by_channel(bias, y)) if bias and not own_bias else y


def _reaches(node: Node) -> list[int]:
    sizes = node.inputs[1].shape[2:]
    dilations = node.setting("dilations", [1] * len(sizes))
    return [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations)]


def convolution(node: Node) -> Blob:
    """Caffe pads both ends alike, so the far end may need more zeros, or give too many outputs."""
    x, (axes, _) = _maps(node), _axes_of(node, _reaches(node))
    for i, axis in enumerate(axes, 2):
        x = algebra.pad(x, i, 0, axis.overhang - axis.pad)
    y = _convolution(node, "Convolution", x, node.inputs[1].shape[0], [axis.pad for axis in axes])
    return _cropped(y, [0] * len(axes), [axis.outputs for axis in axes])


def transposed_convolution(node: Node) -> Blob:
    x, reaches = _maps(node), _reaches(node)
    strides = node.setting("strides", [1] * len(reaches))
    extras = node.setting("output_padding", [0] * len(reaches))
    wanted = node.setting("output_shape", np.multiply(x.shape[2:], strides).tolist())
    pads, starts, sizes = [], [], []
    for i, (reach, stride, extra) in enumerate(zip(reaches, strides, extras)):
        whole = (x.shape[2 + i] - 1) * stride + reach + extra
        before, after = _padding(node, i, whole - wanted[i - len(reaches)])
        rows = max(math.ceil((extra - after) / stride), 0)
        x = algebra.pad(x, 2 + i, 0, rows)
        pads.append(min(before, after - extra + rows * stride))
        starts.append(before - pads[-1])
        sizes.append(whole - before - after)
    outputs = node.inputs[1].shape[1] * node.setting("group", 1)
    return _cropped(_convolution(node, "Deconvolution", x, outputs, pads), starts, sizes)


def pooling(node: Node) -> Any:
    if set(node.setting("dilations", [1])) != {1}:
        raise UnsupportedError("with dilations")
    x, is_max = _maps(node), node.proto.op_type == "MaxPool"
    axes, ends = _axes_of(node, node.setting("kernel_shape"))
    lacks = [max(axis.overhang - axis.pad, 0) for axis in axes]
    rounds_up = any(lacks) and all(a.overhang < min(a.pad + a.stride, a.size) for a in axes)
    added = [0] * len(axes) if rounds_up else lacks
    for i, count in enumerate(added, 2):
        x = algebra.pad(x, i, 0, count, LOWEST if is_max else 0)
    settings = _window_fields(
        kernel_size=[axis.size for axis in axes],
        stride=[axis.stride for axis in axes],
        pad=[axis.pad for axis in axes],
    )
    settings.update(pool="MAX" if is_max else "AVE", round_mode="CEIL" if rounds_up else "FLOOR")
    y = x.then("Pooling", pooling_param=settings)
    y = _cropped(y, [0] * len(axes), [axis.outputs for axis in axes])
    if is_max:
        return y
    # The two divide by different counts at the edges.
    counts_padding = node.setting("count_include_pad", 0)
    factors = outer_product(
        [
            axis.covered(axis.pad, axis.pad + count)
            / axis.covered(axis.pad * counts_padding, end * counts_padding)
            for axis, count, end in zip(axes, added, ends)
        ]
    )
    return y if np.all(factors == 1) else algebra.multiply(y, factors)


def lrn(node: Node) -> Blob:
    settings = {
        "local_size": node.setting("size"),
        "alpha": node.setting("alpha", 1e-4),
        "beta": node.setting("beta", 0.75),
        "k": node.setting("bias", 1),
    }
    return _maps(node).then("LRN", lrn_param=settings)


def roi_pooling(node: Node) -> Blob:
    if not isinstance(node.inputs[1], Blob):
        raise UnsupportedError("with constant regions")
    settings = dict(zip(("pooled_h", "pooled_w"), node.setting("pooled_shape")))
    settings["spatial_scale"] = node.setting("spatial_scale", 1)
    return _maps(node).then("ROIPooling", node.inputs[1], roi_pooling_param=settings)


def _coordinate_rule(node: Node) -> str:
    by_default = "half_pixel" if node.opset >= 11 else "asymmetric"
    return str(node.setting("coordinate_transformation_mode", by_default))


def _resampling(node: Node, inputs: int, outputs: int, scale: float) -> Array:
    """The matrix of outputs x inputs that resizes one axis."""
    steps, rule = np.arange(outputs, dtype=np.float32), _coordinate_rule(node)
    centres = (steps + 0.5) / np.float32(scale) - 0.5
    rules = {
        "half_pixel": centres,
        "pytorch_half_pixel": centres * (outputs > 1),
        "align_corners": steps * (inputs - 1) / max(outputs - 1, 1),
        "tf_half_pixel_for_nn": centres + 0.5,
        "asymmetric": steps / np.float32(scale),
    }
    if rule not in rules:
        raise UnsupportedError(f"with the coordinates {rule}")
    places, mode = rules[rule][:, None], node.setting("mode", "nearest")
    if mode == "nearest":
        roundings = {
            "round_prefer_floor": np.ceil(places - 0.5),
            "round_prefer_ceil": np.floor(places + 0.5),
            "floor": np.floor(places),
            "ceil": np.ceil(places),
        }
        old = "floor" if scale > 1 else "ceil"
        taps = roundings[
            node.setting("nearest_mode", "round_prefer_floor" if node.opset > 10 else old)
        ]
        weights = np.ones(taps.shape)
    else:
        if node.setting("antialias") or node.setting("exclude_outside"):
            raise UnsupportedError("with antialias or exclude_outside")
        taps = np.floor(places) + np.arange(-1, 3)
        d, a = np.abs(taps - places), node.setting("cubic_coeff_a", -0.75)
        cubic = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
        weights = cubic if mode == "cubic" else np.maximum(1 - d, 0)
    matrix = np.zeros((outputs, inputs))
    np.add.at(matrix, (np.arange(outputs)[:, None], taps.clip(0, inputs - 1).astype(int)), weights)
    return matrix


def resize(node: Node) -> Blob:
    x = node.x
    if node.setting("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("that keeps the aspect ratio")
    axes = [axis % x.rank for axis in node.setting("axes", range(x.rank))]
    inputs = np.float32([x.shape[axis] for axis in axes])
    scales = node.setting("scales", index=2 if node.opset >= 11 else 1)
    sizes = node.setting("sizes", index=3) or (inputs * np.float32(scales)).astype(int).tolist()
    scales = scales or (np.float32(sizes) / inputs).tolist()
    if not np.array_equal(_resampling(node, 2, 2, 1), np.eye(2)):
        raise UnsupportedError("that shifts the axes whose size it keeps")
    changed = {x.axis(i): (size, s) for i, size, s in zip(axes, sizes, scales) if s != 1}

    is_interp = (node.setting("mode"), _coordinate_rule(node)) == ("linear", "align_corners")
    if is_interp and x.rank == 4 and set(changed) == {2, 3}:
        return x.then("Interp", interp_param={"height": changed[2][0], "width": changed[3][0]})
    for axis, (size, scale) in changed.items():
        extent = x.shape[axis]
        matrix = _resampling(node, extent, size, scale)
        if np.array_equal(matrix, np.eye(extent).repeat(size // extent, 0)):
            x = moves.repeat(x, axis, size // extent)
        else:
            rows = linear(moves.swap(x, axis, -1), x.net.parameter(fixed(matrix.T)))
            x = moves.swap(rows, axis, -1)
    return x


OPERATORS: dict[str, Importer] = {
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "MaxPool": pooling,
    "AveragePool": pooling,
    "MaxRoiPool": roi_pooling,
    "LRN": lrn,
    "Resize": resize,
    "Upsample": resize,
}
