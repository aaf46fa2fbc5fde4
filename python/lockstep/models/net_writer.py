"""Writes a net's layers, each named and sized after its tensors in a checkpoint."""

from __future__ import annotations

from typing import Any

from google.protobuf import text_format

from lockstep.models.checkpoint import Checkpoint
from lockstep.models.config import Config
from lockstep.models.network import NEW, Network
from lockstep.proto import caffe_pb2

Activation = tuple[str, dict[str, Any]]  # A layer's type and settings.

RELU: Activation = ("ReLU", {})
_TANH_GELU: Activation = ("GELU", {"gelu_param": {"approximate": True}})
ACTIVATIONS: dict[str, Activation] = {
    "gelu": ("GELU", {}),
    "gelu_fast": _TANH_GELU,
    "gelu_new": _TANH_GELU,
    "gelu_pytorch_tanh": _TANH_GELU,
    "quick_gelu": ("Swish", {"swish_param": {"beta": 1.702}}),
    "relu": RELU,
    "silu": ("Swish", {}),
    "swish": ("Swish", {}),
    "tanh": ("TanH", {}),
}
HEAD_FILLER = {"type": "gaussian", "std": 0.01}


def activation_of(config: Config, setting: str, default: str) -> Activation:
    return config.choice(setting, default, ACTIVATIONS)


class NetWriter:
    """Each method adds layers, and returns the last top.

    Without a checkpoint, only the methods that are told their sizes serve. A `filler` is for the
    matrices of a net that may train from scratch.
    """

    def __init__(
        self, name: str, checkpoint: Checkpoint | None = None, filler: dict[str, Any] | None = None
    ) -> None:
        self.net = caffe_pb2.NetParameter(name=name)
        self._checkpoint = checkpoint
        self._filler = filler

    @property
    def checkpoint(self) -> Checkpoint:
        assert self._checkpoint is not None
        return self._checkpoint

    def network(self) -> Network:
        return Network(self.net, self.checkpoint.folder)

    def add(self, name: str, kind: str, *bottoms: str, top: str = "", **fields: Any) -> str:
        self.net.layer.add(name=name, type=kind, bottom=bottoms, top=[top or name], **fields)
        return top or name

    def add_text(self, prototxt: str) -> None:
        text_format.Merge(prototxt, self.net)

    def input(self, name: str, shape: list[int], **fields: Any) -> str:
        return self.add(name, "Input", input_param={"shape": [{"dim": shape}]}, **fields)

    def convolution(self, name: str, x: str, outputs: int, **settings: Any) -> str:
        has_bias = self._checkpoint is not None and f"{name}.bias" in self._checkpoint
        settings |= {"num_output": outputs, "bias_term": has_bias, "weight_filler": self._filler}
        tensors = self._params(f"{name}.weight", *[f"{name}.bias"] * has_bias)
        return self.add(name, "Convolution", x, param=tensors, convolution_param=settings)

    def batch_norm(self, name: str, x: str) -> str:
        parts = ("weight", "bias", "running_mean", "running_var")
        tensors = self._params(*(f"{name}.{part}" for part in parts))
        # Like PyTorch, the CUDNN engine keeps the unbiased variance.
        settings = {"engine": "CUDNN", "slope_filler": self._filler and {"value": 1}}
        return self.add(name, "BN", x, param=tensors, bn_param=settings)

    def layer_norm(self, name: str, x: str, eps: float, top: str = "") -> str:
        is_old = f"{name}.gamma" in self.checkpoint
        parts = ("gamma", "beta") if is_old else ("weight", "bias")
        tensors = self._params(*(f"{name}.{part}" for part in parts))
        return self.add(name, "LayerNorm", x, top=top, param=tensors, layer_norm_param={"eps": eps})

    def rms_norm(self, name: str, x: str, eps: float, head_size: int | None = None) -> str:
        settings = {"eps": eps, "head_size": head_size}
        return self.add(
            name, "RMSNorm", x, param=self._params(f"{name}.weight"), rms_norm_param=settings
        )

    def linear(
        self, name: str, x: str, top: str = "", transposed: bool = False, tied_to: str = ""
    ) -> str:
        """A `transposed` matrix is stored as inputs x outputs."""
        matrix, has_bias = tied_to or f"{name}.weight", f"{name}.bias" in self.checkpoint
        settings = {
            "num_output": self.checkpoint.shape(matrix)[transposed],
            "axis": -1,
            "bias_term": has_bias,
            "transpose": transposed or None,
            "weight_filler": self._filler,
        }
        tensors = self._params(matrix, *[f"{name}.bias"] * has_bias)
        return self.add(
            name, "InnerProduct", x, top=top, param=tensors, inner_product_param=settings
        )

    def new_linear(self, name: str, x: str, outputs: int, top: str = "") -> str:
        """It starts from random weights, even if the checkpoint has a layer of this name."""
        tensors = [{"name": f"{NEW}{name}.{part}"} for part in ("weight", "bias")]
        settings = {"num_output": outputs, "weight_filler": HEAD_FILLER}
        return self.add(
            NEW + name, "InnerProduct", x, top=top, param=tensors, inner_product_param=settings
        )

    def scale(self, tensor: str, x: str) -> str:
        """Multiplies the last axis by a learned vector."""
        name = tensor.rpartition(".")[0]
        return self.add(name, "Scale", x, param=self._params(tensor), scale_param={"axis": -1})

    def patches(self, name: str, images: str) -> str:
        features, _, *size = self.checkpoint.shape(f"{name}.weight")
        x = self.convolution(name, images, features, kernel_size=size, stride=size)
        x = self.add("patch_grid", "Permute", x, permute_param={"order": [0, 2, 3, 1]})
        return self.add("patches", "Flatten", x, flatten_param={"axis": 1, "end_axis": 2})

    def embedding(self, name: str, ids: str) -> str:
        words, features = self.checkpoint.shape(f"{name}.weight")
        settings = {
            "input_dim": words,
            "num_output": features,
            "bias_term": False,
            "weight_filler": self._filler,
        }
        return self.add(
            name, "Embed", ids, param=self._params(f"{name}.weight"), embed_param=settings
        )

    def positions(self, x: str, table: str, class_token: str = "", **settings: Any) -> str:
        settings |= {
            "num_positions": self.checkpoint.shape(table)[-2],
            "class_token": bool(class_token),
            "filler": self._filler,
        }
        tensors = self._params(*filter(None, (table, class_token)))
        return self.add(
            "positions", "PositionEmbed", x, param=tensors, position_embed_param=settings
        )

    def activation(self, x: str, function: Activation, top: str = "") -> str:
        kind, fields = function
        return self.add(f"{x}.{kind.lower()}", kind, x, top=top, **fields)

    def dropout(self, x: str, ratio: float) -> str:
        if not ratio:
            return x
        return self.add(f"{x}.dropout", "Dropout", x, dropout_param={"dropout_ratio": ratio})

    def stochastic_depth(self, branch: str, ratio: float) -> str:
        if not ratio:
            return branch
        settings = {"dropout_ratio": ratio, "per_sample": True}
        return self.add(f"{branch}.drop_path", "Dropout", branch, dropout_param=settings)

    def global_average(self, x: str, top: str) -> str:
        x = self.add("pool", "Pooling", x, pooling_param={"pool": "AVE", "global_pooling": True})
        return self.add(top, "Flatten", x)

    def select(self, name: str, x: str, index: int) -> str:
        return self.add(name, "SelectToken", x, select_token_param={"index": index})

    def mean_of_patches(self, tokens: str) -> str:
        """Leaves out the first token, which is the class token."""
        self.net.layer.add(
            name="split_tokens",
            type="Slice",
            bottom=[tokens],
            top=["first_token", "patch_tokens"],
            slice_param={"axis": 1, "slice_point": [1]},
        )
        self.net.layer.add(name="skip_first_token", type="Silence", bottom=["first_token"])
        mean = {"reduction_param": {"operation": "MEAN", "axis": 1}}
        return self.add("patch_mean", "BatchReduction", "patch_tokens", batch_reduction_param=mean)

    def _params(self, *tensors: str) -> list[dict[str, str]]:
        for tensor in tensors if self._checkpoint else ():
            self.checkpoint.shape(tensor)
        return [{"name": tensor} for tensor in tensors]
