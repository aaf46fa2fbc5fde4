"""Computes a node whose inputs are arrays, or of whose input only the shape counts."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lockstep.onnx.common import Array, UnsupportedError
from lockstep.onnx.importing.node import Node


class Unknown(Enum):
    """What follows an unsupported node, where even its shape cannot be told."""

    BLOB = auto()
    CONSTANT = auto()


def folded(node: Node) -> list[Array]:
    proto, opset = node.proto, node.opset
    if proto.op_type == "Identity":
        return node.inputs
    if proto.op_type == "Constant" and node.setting("value") is not None:
        return [numpy_helper.to_array(node.setting("value"))]
    if proto.op_type == "BatchNormalization" and opset < 14:
        # It standardises weights. The evaluator does not see that further outputs mean training.
        mode = {"epsilon": node.setting("epsilon"), "training_mode": int(len(proto.output) > 1)}
        proto, opset = helper.make_node(proto.op_type, proto.input, proto.output[:1], **mode), 14
    # Given a bare node, the evaluator would ignore the opset.
    feeds = {name: x for name, x in zip(proto.input, node.inputs) if name}
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names]
        for names in (feeds, proto.output)
    )
    graph = helper.make_graph([proto], "", inputs, outputs)
    try:
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    except NotImplementedError as error:
        raise UnsupportedError from error
    return [x if isinstance(x, list) else np.asarray(x) for x in results]


def measured(node: Node) -> Any:
    if isinstance(node.inputs[0], Unknown):
        return Unknown.CONSTANT
    shape = node.inputs[0].shape
    if node.proto.op_type == "Size":
        return np.array(math.prod(shape), np.int64)
    return np.array(shape[node.setting("start") : node.setting("end")], np.int64)
