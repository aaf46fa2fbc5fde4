"""Low-rank adapters, in the folders that PEFT reads and writes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from lockstep import Error
from lockstep._arrays import Array
from lockstep._files import staged
from lockstep.models.checkpoint import Checkpoint, Tensors, file_checksum, read_shapes
from lockstep.models.config import Config
from lockstep.models.network import Message, Network

SETTINGS_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
TENSOR_NAME = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")

# The settings that are followed, that the tensors' names make needless, or that change no result.
# Any other must be null, false or empty.
KNOWN_SETTINGS = {
    *("peft_type", "lora_alpha", "alpha_pattern", "use_rslora", "lora_dropout", "bias"),
    *("r", "rank_pattern", "target_modules", "exclude_modules", "init_lora_weights"),
    *("layers_to_transform", "layers_pattern", "base_model_name_or_path", "revision"),
    *("task_type", "inference_mode", "auto_mapping", "peft_version", "megatron_core"),
    *("qalora_group_size", "fan_in_fan_out"),
}


def tensor_names(module: str) -> list[str]:
    return [f"base_model.model.{module}.lora_{matrix}.weight" for matrix in "AB"]


def adaptable_layers(network: Network) -> dict[str, Message]:
    """The linear layers but for the head, by name."""
    return {x.name: x for x in network.net.layer[:-1] if x.type == "InnerProduct"}


def _layer_of(module: str, layers: dict[str, Message]) -> Message:
    """PEFT's names for GPT-2 have a prefix that the checkpoint's own may lack. None if absent."""
    return layers.get(module, layers.get(module.removeprefix("transformer.")))


@dataclass(frozen=True)
class Adapter:
    config: Config  # As adapter_config.json has it.
    ranks: dict[str, int]  # By module.
    weights: Path | None  # None for a new adapter.

    @classmethod
    def new(cls, network: Network, rank: int, alpha: float, targets: Sequence[str]) -> Adapter:
        """A target is the end of a module's name, such as q_proj. Without any, all are taken."""
        modules = list(adaptable_layers(network))
        kinds = list(dict.fromkeys(module.rpartition(".")[2] for module in modules))
        targets = kinds if list(targets) in ([], ["all-linear"]) else targets
        ranks: dict[str, int] = {}
        for target in targets:
            if not (named := [module for module in modules if f".{module}".endswith(f".{target}")]):
                raise Error(
                    f'--lora_targets: no layer is "{target}". Choose from {",".join(kinds)}.'
                )
            ranks |= dict.fromkeys(named, rank)
        settings = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "r": rank,
            "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
            "use_rslora": False,
            "target_modules": list(targets),
        }
        return cls(Config(Path(SETTINGS_FILE), settings), ranks, None)

    @classmethod
    def read(cls, folder: Path, network: Network, base: dict[str, list[int]]) -> Adapter:
        """`base` has the shapes of the network's tensors."""
        if not (folder / SETTINGS_FILE).exists():
            nested = folder / "adapter"
            is_run = (nested / SETTINGS_FILE).exists()
            remedy = f"Give {nested}." if is_run else "Name an adapter's folder."
            raise Error(f"{folder} has no {SETTINGS_FILE}. {remedy}")
        config, file = Config.read(folder / SETTINGS_FILE), (folder / WEIGHTS_FILE).absolute()
        config.require(peft_type="LORA", bias="none")
        for name, value in config.values.items():
            if value and name not in KNOWN_SETTINGS:
                raise config.unsupported(name, "Only plain LoRA is supported.")
        if config.values.get("init_lora_weights") not in (None, True, False, "gaussian"):
            raise config.unsupported("init_lora_weights", "Such a start may have changed the base.")

        shapes, layers, ranks = read_shapes(file), adaptable_layers(network), {}
        for name in shapes:
            module = found[1] if (found := TENSOR_NAME.fullmatch(name)) else ""
            if (layer := _layer_of(module, layers)) is None:
                raise Error(
                    f'{file} has "{name}", which adapts no linear layer of the model\'s blocks.'
                )
            down, up = (shapes.get(own, [0]) for own in tensor_names(module))
            stored = base[layer.param[0].name]
            outputs, inputs = reversed(stored) if layer.inner_product_param.transpose else stored
            if not down or (down, up) != ([down[0], inputs], [outputs, down[0]]):
                raise Error(
                    f'{file}: the matrices of "{module}" do not fit it. Use its own --model.'
                )
            ranks[module] = down[0]
        if not ranks:
            raise Error(f"{file} has no tensors. Save the adapter again.")
        return cls(config, ranks, file)

    def checksum(self) -> int:
        return file_checksum([self.config.file, self.weights]) if self.weights else 0

    def scale(self, module: str) -> float:
        patterns = self.config.get("alpha_pattern", dict[str, Any]())
        own = (x for key, x in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
        alpha, rank = float(next(own, self.config.get("lora_alpha", 8.0))), self.ranks[module]
        return alpha / (math.sqrt(rank) if self.config.get("use_rslora", False) else rank)

    def attach(self, network: Network) -> None:
        """Freezes all else."""
        network.freeze(set(network.tensor_names))
        layers, dropout = adaptable_layers(network), self.config.get("lora_dropout", 0.0)
        for module, rank in self.ranks.items():
            lora = {"rank": rank, "alpha": self.scale(module) * rank, "dropout": dropout or None}
            layer = _layer_of(module, layers)
            layer.MergeFrom(
                type(layer)(
                    param=[{"name": name} for name in tensor_names(module)],
                    inner_product_param={"lora": lora},
                )
            )

    def save(self, folder: Path, trained: Tensors, base: Checkpoint) -> None:
        tensors = {name: trained[name] for module in self.ranks for name in tensor_names(module)}
        settings = self.config.values | {"base_model_name_or_path": base.portable_name}
        with staged(folder / WEIGHTS_FILE) as weights:
            weights.write_bytes(save(tensors, {"format": "pt"}))
            weights.with_name(SETTINGS_FILE).write_text(json.dumps(settings, indent=2) + "\n")
            base.copy_tokenizer(folder)

    def merged(self, name: str, tensor: Array, trained: Tensors) -> Array:
        """One of the base's tensors, with its adapter added."""
        if (module := name.removesuffix(".weight")) not in self.ranks:
            return tensor
        down, up = (trained[own] for own in tensor_names(module))
        return tensor + self.scale(module) * up @ down
