"""Writes a transformer's layers, each named and sized after its tensors in a checkpoint."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from checkpoint import Checkpoint, Config
from lockstep.proto import caffe_pb2

TANH_GELU = ("GELU", {"gelu_param": {"approximate": True}})
ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gelu": ("GELU", {}),
    "gelu_fast": TANH_GELU,
    "gelu_new": TANH_GELU,
    "gelu_pytorch_tanh": TANH_GELU,
    "quick_gelu": ("Swish", {"swish_param": {"beta": 1.702}}),
    "relu": ("ReLU", {}),
    "silu": ("Swish", {}),
    "swish": ("Swish", {}),
    "tanh": ("TanH", {}),
}
RANDOM_START = {"type": "gaussian", "std": 0.02}


def activation_of(config: Config, setting: str, default: str) -> str:
    name = config.get(setting, default)
    if name not in ACTIVATIONS:
        raise config.unsupported(setting, f"The supported ones are {', '.join(ACTIVATIONS)}.")
    return name


@dataclass(frozen=True)
class BlockNames:
    """What a family of models calls the parts of a block."""

    attention_norm: str
    query_key_value: tuple[str, ...]  # Three products, or one that gives all three.
    attention_output: str
    mlp_norm: str
    mlp_input: str
    mlp_output: str


@dataclass(frozen=True)
class Blocks:
    names: BlockNames
    count: int
    heads: int
    eps: float
    activation: str
    causal: bool = False
    transposed: bool = False  # Whether matrices are stored as inputs x outputs.
    dropout: float = 0


class NetWriter:
    """Each method adds layers, and returns the last top."""

    def __init__(self, checkpoint: Checkpoint, name: str, fillers: bool = False) -> None:
        self.net = caffe_pb2.NetParameter(name=name)
        self._checkpoint = checkpoint
        self._filler = RANDOM_START if fillers else None

    def add(self, name: str, kind: str, *bottoms: str, top: str = "", **fields: Any) -> str:
        self.net.layer.add(name=name, type=kind, bottom=bottoms, top=[top or name], **fields)
        return top or name

    def input(self, name: str, shape: list[int], **fields: Any) -> str:
        return self.add(name, "Input", input_param={"shape": [{"dim": shape}]}, **fields)

    def patches(self, name: str, images: str) -> str:
        features, _, *size = self._checkpoint.shape(f"{name}.weight")
        settings = {"num_output": features, "kernel_size": size, "stride": size}
        settings["bias_term"] = f"{name}.bias" in self._checkpoint
        x = self.add(name, "Convolution", images, convolution_param=settings)
        x = self.add("patch_grid", "Permute", x, permute_param={"order": [0, 2, 3, 1]})
        return self.add("patches", "Flatten", x, flatten_param={"axis": 1, "end_axis": 2})

    def tokens(self, name: str, ids: str) -> str:
        words, features = self._checkpoint.shape(f"{name}.weight")
        settings = {
            "input_dim": words,
            "num_output": features,
            "bias_term": False,
            "weight_filler": self._filler,
        }
        return self.add(
            name, "Embed", ids, param=[{"name": f"{name}.weight"}], embed_param=settings
        )

    def positions(self, x: str, table: str, class_token: str = "") -> str:
        settings = {
            "num_positions": self._checkpoint.shape(table)[-2],
            "class_token": bool(class_token),
            "filler": self._filler,
        }
        tensors = [{"name": name} for name in (table, class_token) if name]
        return self.add(
            "positions", "PositionEmbed", x, param=tensors, position_embed_param=settings
        )

    def linear(
        self, name: str, x: str, top: str = "", transposed: bool = False, tied_to: str = ""
    ) -> str:
        settings = {
            "num_output": self._checkpoint.shape(tied_to or f"{name}.weight")[transposed],
            "axis": -1,
            "bias_term": f"{name}.bias" in self._checkpoint,
            "transpose": transposed or None,
            "weight_filler": self._filler,
        }
        tensors = [{"name": tied_to}] if tied_to else []
        return self.add(
            name, "InnerProduct", x, top=top, param=tensors, inner_product_param=settings
        )

    def norm(self, name: str, x: str, eps: float, top: str = "") -> str:
        self._checkpoint.shape(f"{name}.weight")
        return self.add(name, "LayerNorm", x, top=top, layer_norm_param={"eps": eps})

    def activation(self, name: str, function: str, x: str) -> str:
        kind, fields = ACTIVATIONS[function]
        return self.add(name, kind, x, top=x, **fields)

    def dropout(self, x: str, ratio: float) -> str:
        if ratio:
            self.add(f"{x}.dropout", "Dropout", x, top=x, dropout_param={"dropout_ratio": ratio})
        return x

    def select(self, name: str, x: str, index: int) -> str:
        return self.add(name, "SelectToken", x, select_token_param={"index": index})

    def blocks(self, prefix: str, x: str, blocks: Blocks) -> str:
        for number in range(blocks.count):
            x = self._block(f"{prefix}.{number}", x, blocks)
        return x

    def _block(self, block: str, x: str, blocks: Blocks) -> str:
        def linear(name: str, bottom: str) -> str:
            return self.linear(f"{block}.{name}", bottom, transposed=blocks.transposed)

        names = blocks.names
        y = self.norm(f"{block}.{names.attention_norm}", x, blocks.eps)
        parts = [linear(name, y) for name in names.query_key_value]
        settings = {"num_heads": blocks.heads, "causal": blocks.causal}
        y = self.add(f"{block}.attention", "Attention", *parts, attention_param=settings)
        # A sum that directly follows a product runs inside it.
        y = self.dropout(linear(names.attention_output, y), blocks.dropout)
        x = self.add(f"{block}.attention_sum", "Eltwise", y, x)

        y = self.norm(f"{block}.{names.mlp_norm}", x, blocks.eps)
        y = self.activation(f"{block}.activation", blocks.activation, linear(names.mlp_input, y))
        y = self.dropout(linear(names.mlp_output, y), blocks.dropout)
        return self.add(f"{block}.mlp_sum", "Eltwise", y, x)
