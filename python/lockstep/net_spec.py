"""Writing a net in Python: `n.conv = layers.Convolution(n.data, num_output=20, kernel_size=5)`."""

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ._core import Error, fork_of_type
from .proto import caffe_pb2

_LAYER_FIELDS = caffe_pb2.LayerParameter.DESCRIPTOR.fields_by_name
# "Convolution" to the field convolution_param.
_SETTINGS = {
    field.message_type.name.removesuffix("Parameter"): field
    for name, field in _LAYER_FIELDS.items()
    if name.endswith("_param") and field.message_type is not None
}
# These types have no message of their own name.
_SETTINGS |= {
    kind: _SETTINGS[owner]
    for owner, kinds in {
        "Accuracy": ["MeanIoU"],
        "BN": ["SyncBN"],
        "Convolution": ["ConvolutionDepthwise", "Deconvolution", "DepthwiseConvolution", "Im2col"],
        "Loss": ["SigmoidCrossEntropyLoss", "SoftmaxWithLoss"],
        "Recurrent": ["LSTM", "RNN"],
        "ReLU": ["ReLU6"],
    }.items()
    for kind in kinds
}


def _assign(message: Any, name: str, value: Any) -> None:
    if name not in message.DESCRIPTOR.fields_by_name:
        raise Error(f'a {message.DESCRIPTOR.name} has no field "{name}".')
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    field = getattr(message, name)
    kind = message.DESCRIPTOR.fields_by_name[name]
    if hasattr(field, "extend"):
        for item in value if isinstance(value, list | tuple | range) else [value]:
            if kind.message_type is None:
                field.append(item)
            else:
                _fill(field.add(), item)
    elif kind.message_type is not None:
        _fill(field, value)
    elif kind.enum_type is not None and isinstance(value, str):
        choices = kind.enum_type.values_by_name
        if value not in choices:
            raise Error(f'{name} is one of {", ".join(choices)}, not "{value}".')
        setattr(message, name, choices[value].number)
    else:
        setattr(message, name, value)


def _fill(message: Any, fields: Any) -> None:
    message.SetInParent()
    if not isinstance(fields, Mapping):
        message.MergeFrom(fields)
        return
    for name, value in fields.items():
        _assign(message, name, value)


class Top:
    """One result of a layer."""

    def __init__(self, function: "Function", index: int) -> None:
        self.fn = function
        self.n = index

    def to_proto(self) -> Any:
        return to_proto(self)


class Function:
    """A layer with its bottoms and settings."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: dict[str, Any]) -> None:
        self.type_name = type_name
        self.inputs = tuple(inputs)
        for i, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                raise TypeError(f"{type_name} input {i} is not a Top (type is {type(bottom)})")
        self.in_place = params.pop("in_place", False)
        self.tops = tuple(Top(self, i) for i in range(params.pop("ntop", 1)))
        self.params = params

    def to_proto(self) -> Any:
        return to_proto(self)

    def _settings(self) -> Any:
        layer = caffe_pb2.LayerParameter(type=self.type_name)
        own = _SETTINGS.get(self.type_name)
        for name, value in self.params.items():
            is_own = own is not None and name in own.message_type.fields_by_name
            message = layer
            if own is not None and (is_own or name not in _LAYER_FIELDS):
                message = getattr(layer, own.name)
            try:
                _assign(message, name, value)
            except (Error, TypeError, ValueError) as error:
                if fork := fork_of_type(self.type_name):
                    raise Error(
                        f"the layer type {self.type_name} is not supported. It is from {fork}."
                    ) from None
                raise Error(f"{self.type_name}({name}={value!r}): {error}") from None
        return layer


def _in_order(results: Iterable[Top | Function]) -> list[Function]:
    """Sorts the layers topologically. It is iterative, since deep nets would exhaust the stack."""
    done: dict[Function, None] = {}
    for result in results:
        path = [result.fn if isinstance(result, Top) else result]
        while path:
            waiting = [bottom.fn for bottom in path[-1].inputs if bottom.fn not in done]
            if waiting:
                path.append(waiting[0])
            else:
                done[path.pop()] = None
    return list(done)


def _net(results: Iterable[Top | Function], given: Mapping[Top | Function, str]) -> Any:
    net = caffe_pb2.NetParameter()
    names = dict(given)
    counts: Counter[str] = Counter()
    blobs: dict[Top, str] = {}

    def name_of(item: Top | Function, kind: str) -> str:
        if item not in names:
            counts[kind] += 1
            names[item] = f"{kind}{counts[kind]}"
        return names[item]

    for function in _in_order(results):
        layer = net.layer.add()
        first = function.tops[0] if function.tops else function
        layer.name = name_of(first, function.type_name)
        layer.bottom.extend(blobs[bottom] for bottom in function.inputs)
        for top in function.tops:
            is_in_place = function.in_place and top.n < len(function.inputs)
            blobs[top] = layer.bottom[top.n] if is_in_place else name_of(top, function.type_name)
            layer.top.append(blobs[top])
        layer.MergeFrom(function._settings())  # A `bottom` or `top` among them comes last.
    return net


def to_proto(*tops: Top | Function) -> Any:
    """Returns a NetParameter with all layers that `tops` need, under generated names."""
    return _net(tops, {})


class NetSpec:
    """Names the tops that are assigned to it."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        super().__setattr__("tops", OrderedDict())

    def __setattr__(self, name: str, value: Top | Function) -> None:
        if not isinstance(value, Top | Function):
            raise TypeError(f'"{name}" must be one top of a layer, not a {type(value).__name__}.')
        self.tops[name] = value

    def __getattr__(self, name: str) -> Top | Function:
        if name not in vars(self).get("tops", ()):
            raise AttributeError(f'the net has no top "{name}".')
        return self.tops[name]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    __setitem__ = __setattr__
    __getitem__ = __getattr__

    def keys(self) -> list[str]:
        return list(self.tops)

    def to_proto(self) -> Any:
        return _net(self.tops.values(), {top: name for name, top in self.tops.items()})


def _layer(type_name: str, *bottoms: Top, **params: Any) -> Any:
    function = Function(type_name, bottoms, params)
    if not function.tops:
        return function
    return function.tops[0] if len(function.tops) == 1 else function.tops


class Layers:
    """`layers.Pooling(bottom, pool=params.Pooling.MAX)` returns a top, or with `ntop` several."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)
        return partial(_layer, type_name)


class Parameters:
    """`params.Pooling.MAX` is that value of PoolingParameter's enum."""

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2, name + "Parameter")


layers = Layers()
params = Parameters()
