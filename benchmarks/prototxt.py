"""Turns a net's description into Caffe's net and solver prototxt."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from description import (
    SGD,
    Activation,
    AdamW,
    BatchNorm,
    CausalAttention,
    Convolution,
    Dropout,
    Filler,
    Gaussian,
    GlobalAveragePooling,
    InnerProduct,
    Layer,
    LayerNorm,
    MaxPooling,
    Net,
    PositionEmbed,
    Text,
    TiedEmbed,
)


def quoted(text: str) -> str:
    """Makes a string literal of protobuf's text format, which escapes bytes in octal."""
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(text)
    )
    return '"' + "".join(characters) + '"'


def fields(**values: object) -> list[str]:
    """Gives a line for each value, or for each element of a list."""
    return [
        f"{name}: {str(element).lower() if isinstance(element, bool) else element}"
        for name, value in values.items()
        for element in (value if isinstance(value, list) else [value])
    ]


def message(name: str, lines: Sequence[str]) -> list[str]:
    return [name + " {", *("  " + line for line in lines), "}"]


def layer_message(
    name: str, kind: str, bottoms: list[str], tops: list[str], settings: Sequence[str] = ()
) -> list[str]:
    header = fields(
        name=quoted(name),
        type=quoted(kind),
        bottom=[quoted(bottom) for bottom in bottoms],
        top=[quoted(top) for top in tops],
    )
    return message("layer", [*header, *settings])


def filler_message(name: str, filler: Filler) -> list[str]:
    if isinstance(filler, Gaussian):
        return message(name, fields(type=quoted("gaussian"), std=f"{filler.std:g}"))
    return message(name, fields(type=quoted(filler)))


class LayerWriter:
    """Collects layers, named conv1, conv2 and so on. Each method returns the last top."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._counts: Counter[str] = Counter()

    def write(self, layers: Sequence[Layer], blob: str) -> str:
        for layer in layers:
            blob = self._write_layer(layer, blob)
        return blob

    def _write_layer(self, layer: Layer, blob: str) -> str:
        if isinstance(layer, Convolution):
            settings = fields(
                num_output=layer.outputs,
                kernel_size=layer.kernel,
                stride=layer.stride,
                pad=layer.pad,
                group=layer.groups,
                bias_term=layer.bias,
            ) + filler_message("weight_filler", layer.filler)
            return self._add("conv", "Convolution", [blob], message("convolution_param", settings))
        if isinstance(layer, InnerProduct):
            settings = fields(num_output=layer.outputs, axis=-1 if layer.per_token else [])
            settings += filler_message("weight_filler", layer.filler)
            return self._add("ip", "InnerProduct", [blob], message("inner_product_param", settings))
        if isinstance(layer, BatchNorm):
            self._add_in_place("bn", "BatchNorm", blob)
            settings = fields(bias_term=True)
            return self._add_in_place("scale", "Scale", blob, message("scale_param", settings))
        if isinstance(layer, MaxPooling):
            settings = fields(
                pool="MAX",
                kernel_size=layer.kernel,
                stride=layer.stride,
                pad=layer.pad,
                round_mode="FLOOR",
            )
            return self._add("pool", "Pooling", [blob], message("pooling_param", settings))
        if isinstance(layer, GlobalAveragePooling):
            settings = fields(pool="AVE", global_pooling=True)
            return self._add("pool", "Pooling", [blob], message("pooling_param", settings))
        if isinstance(layer, Activation):
            if layer.function == "GELU":
                settings = message("gelu_param", fields(approximate=True))
                return self._add_in_place("gelu", "GELU", blob, settings)
            return self._add_in_place("relu", layer.function, blob)
        if isinstance(layer, Dropout):
            settings = fields(dropout_ratio=layer.ratio)
            return self._add_in_place("drop", "Dropout", blob, message("dropout_param", settings))
        if isinstance(layer, LayerNorm):
            return self._add("norm", "LayerNorm", [blob])
        if isinstance(layer, PositionEmbed):
            settings = fields(num_positions=layer.positions)
            settings += filler_message("filler", layer.filler)
            settings = message("position_embed_param", settings)
            return self._add("positions", "PositionEmbed", [blob], settings)
        if isinstance(layer, CausalAttention):
            settings = fields(num_heads=layer.heads, causal=True)
            return self._add("attention", "Attention", [blob], message("attention_param", settings))
        if isinstance(layer, TiedEmbed):
            return self._write_tied_embed(layer, blob)
        branches = [self.write(layer.body, blob), self.write(layer.shortcut, blob)]
        return self._add("sum", "Eltwise", branches)

    def _write_tied_embed(self, layer: TiedEmbed, ids: str) -> str:
        table = message("param", fields(name=quoted(self._next_name("table"))))
        settings = fields(input_dim=layer.vocabulary, num_output=layer.features, bias_term=False)
        settings += filler_message("weight_filler", layer.filler)
        blob = self._add("embed", "Embed", [ids], table + message("embed_param", settings))
        blob = self.write(layer.body, blob)
        settings = fields(num_output=layer.vocabulary, axis=-1, bias_term=False)
        settings = table + message("inner_product_param", settings)
        return self._add("head", "InnerProduct", [blob], settings)

    def _add(self, stem: str, kind: str, bottoms: list[str], settings: Sequence[str] = ()) -> str:
        name = self._next_name(stem)
        self.lines += layer_message(name, kind, bottoms, [name], settings)
        return name

    def _add_in_place(self, stem: str, kind: str, blob: str, settings: Sequence[str] = ()) -> str:
        self.lines += layer_message(self._next_name(stem), kind, [blob], [blob], settings)
        return blob

    def _next_name(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"


def data_layer(net: Net) -> list[str]:
    uniform = quoted("uniform")
    pixels = fields(type=uniform, min=-1, max=1)
    # Labels and token ids are truncated, so this range reaches every class and none beyond.
    classes = fields(type=uniform, min=0, max=f"{net.classes - 0.01:.2f}")
    settings = [
        *message("shape", fields(dim=[net.batch_size, *net.sample.shape])),
        *message("shape", fields(dim=[net.batch_size, *net.sample.label_shape])),
        *message("data_filler", classes if isinstance(net.sample, Text) else pixels),
        *message("data_filler", classes),
    ]
    return layer_message(
        "data", "DummyData", [], ["data", "label"], message("dummy_data_param", settings)
    )


def net_lines(net: Net) -> list[str]:
    writer = LayerWriter()
    if net.imported:  # Its first layer is the Input, and model_files.py names its output.
        layers = re.split(r"^(?=layer \{)", net.imported.read_text(), flags=re.MULTILINE)[2:]
        writer.lines, scores = "".join(layers).splitlines(), "scores"
    else:
        scores = writer.write(net.layers, "data")
    settings = message("softmax_param", fields(axis=2)) if isinstance(net.sample, Text) else []
    loss = layer_message("loss", "SoftmaxWithLoss", [scores, "label"], ["loss"], settings)
    return fields(name=quoted(net.name)) + data_layer(net) + writer.lines + loss


def deploy_text(net: Net) -> str:
    shape = message("input_param", message("shape", fields(dim=[1, *net.sample.shape])))
    writer = LayerWriter()
    writer.write(net.layers, "data")
    return "\n".join([*layer_message("data", "Input", [], ["data"], shape), *writer.lines, ""])


def optimizer_fields(optimizer: SGD | AdamW) -> dict[str, object]:
    shared = {"base_lr": optimizer.learning_rate, "weight_decay": optimizer.weight_decay}
    if isinstance(optimizer, SGD):
        return {"type": quoted("SGD"), **shared, "momentum": optimizer.momentum}
    return {
        "type": quoted("AdamW"),
        **shared,
        "momentum": optimizer.betas[0],
        "momentum2": optimizer.betas[1],
        "max_grad_norm": optimizer.max_gradient_norm,
    }


def solver_lines(net: Net, net_path: str) -> list[str]:
    return fields(
        net=quoted(net_path),
        weights=quoted(str(net.imported.with_suffix(".caffemodel"))) if net.imported else [],
        **optimizer_fields(net.optimizer),
        lr_policy=quoted("fixed"),
        global_batch_size=net.batch_size,
        max_iter=100,
        display=10,
        snapshot_after_train=False,
        random_seed=1,
    )


def write_files(net: Net, directory: str) -> str:
    """Writes the net and its solver, and returns the solver's path."""
    stem = os.path.basename(net.name)
    net_path = os.path.join(directory, f"{stem}.prototxt")
    solver_path = os.path.join(directory, f"{stem}_solver.prototxt")
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(net_path).write_text("\n".join(net_lines(net)) + "\n")
    Path(solver_path).write_text("\n".join(solver_lines(net, net_path)) + "\n")
    return solver_path
