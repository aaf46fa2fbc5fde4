"""Pretrained models of Hugging Face and timm as nets, whose weights are the checkpoint's own."""

from __future__ import annotations

from lockstep._arrays import FilePath
from lockstep.models.bert import Bert, Roberta
from lockstep.models.checkpoint import Checkpoint
from lockstep.models.clip import Clip
from lockstep.models.dinov2 import Dinov2
from lockstep.models.gpt2 import Gpt2
from lockstep.models.llama import Llama, Mistral, Qwen2, Qwen3
from lockstep.models.model import PretrainedModel
from lockstep.models.network import Network
from lockstep.models.resnet import TimmResNet, TransformersResNet
from lockstep.models.timm_import import ImportedTimmModel
from lockstep.models.vit import Vit

__all__ = ["Network", "PretrainedModel", "load"]

FAMILIES: dict[str, type[PretrainedModel]] = {
    "bert": Bert,
    "clip": Clip,
    "clip_text_model": Clip,
    "clip_vision_model": Clip,
    "dinov2": Dinov2,
    "gpt2": Gpt2,
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "resnet": TransformersResNet,
    "roberta": Roberta,
    "vit": Vit,
    "xlm-roberta": Roberta,
}


def load(name: FilePath) -> PretrainedModel:
    """Opens a folder, or downloads a model of the hub. Raises Error if its family is unknown."""
    checkpoint = Checkpoint(name)
    config = checkpoint.config
    if "architecture" in config.values:
        return (TimmResNet if TimmResNet.describes(config) else ImportedTimmModel)(checkpoint)
    if (family := FAMILIES.get(config.get("model_type", ""))) is None:
        raise config.unsupported(
            "model_type", f"The supported ones are {', '.join(FAMILIES)}, and timm's models."
        )
    config.require(pruned_heads={}, quantization_config={})
    return family(checkpoint)
