"""CLIP's two towers."""

from __future__ import annotations

from dataclasses import replace

from lockstep.models.blocks import BlockNames, Blocks
from lockstep.models.checkpoint import Checkpoint
from lockstep.models.config import Config
from lockstep.models.image_model import TransformersImageModel
from lockstep.models.model import TextEncoder
from lockstep.models.net_writer import NetWriter
from lockstep.models.network import Network

BLOCK = BlockNames(
    "layer_norm1",
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.out_proj",
    "layer_norm2",
    "mlp.fc1",
    "mlp.fc2",
)
TEXT_POSITIONS = "text_model.embeddings.position_embedding.weight"


def _blocks(tower: Config, heads: int, causal: bool) -> Blocks:
    blocks = Blocks.from_config(BLOCK, tower, heads=heads, eps=1e-5, activation="quick_gelu")
    return replace(blocks, causal=causal)


class Clip(TransformersImageModel):
    learning_rate = 2e-5
    processor = "CLIP"
    classifier_class = "CLIPForImageClassification"
    other_classes = ("CLIPModel", "CLIPVisionModelWithProjection")

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.embeds_images = "visual_projection.weight" in checkpoint
        self.embeds_texts = "text_projection.weight" in checkpoint

    @property
    def image_config(self) -> Config:
        return self._tower("vision_config")

    def require_trainable(self) -> None:
        if self.config.get("model_type", "") != "clip":
            raise self.config.unsupported("model_type", 'Only a "clip" can become a classifier.')
        self.image_config.require(attention_dropout=0.0)

    def features(self, writer: NetWriter, images: str) -> str:
        return writer.mean_of_patches(self._image_tokens(writer, images))

    def embedding(self, writer: NetWriter, images: str) -> str:
        x = writer.select("class_token", self._image_tokens(writer, images), 0)
        eps = self.image_config.get("layer_norm_eps", 1e-5)
        x = writer.layer_norm("vision_model.post_layernorm", x, eps)
        return writer.linear("visual_projection", x, top="image_embeds")

    def text_embedder(self) -> Network:
        tower = self._tower("text_config")
        blocks, writer = _blocks(tower, 8, causal=True), NetWriter("Clip", self.checkpoint)
        ids = writer.input("input_ids", [1, self.checkpoint.shape(TEXT_POSITIONS)[0]])
        # Attention is causal, so any token can stand for the padding.
        x = writer.embedding(
            "text_model.embeddings.token_embedding", writer.add("ids", "ReLU", ids)
        )
        x = blocks.write(writer, "text_model.encoder.layers", writer.positions(x, TEXT_POSITIONS))
        # The text's end is the first token with the highest score. Old checkpoints wrongly give 2
        # as its id, and in those it has the largest.
        scores = ids
        if (end := tower.get("eos_token_id", 49407)) != 2:
            scores = writer.add("end_offset", "Power", ids, power_param={"shift": -end})
            scores = writer.add("end_distance", "AbsVal", scores)
            scores = writer.add("end_score", "Power", scores, power_param={"scale": -1})
        x = writer.add("end_token", "SelectToken", x, scores)
        x = writer.layer_norm("text_model.final_layer_norm", x, blocks.eps)
        writer.linear("text_projection", x, top="text_embeds")
        return writer.network()

    def text_encoder(self) -> TextEncoder:
        tokenizer = self.checkpoint.tokenizer()
        tokenizer.enable_truncation(self.checkpoint.shape(TEXT_POSITIONS)[0])
        return TextEncoder(tokenizer)

    def _tower(self, name: str) -> Config:
        config = self.config
        if config.get("model_type", "") != "clip":
            return config
        # Old checkpoints have both, and then the second counts.
        return config.part(f"{name}_dict" if config.part(f"{name}_dict").values else name)

    def _image_tokens(self, writer: NetWriter, images: str) -> str:
        tower, base = self.image_config, "vision_model"
        self.require_own_size()
        blocks = _blocks(tower, 12, causal=False)
        x = writer.positions(
            writer.patches(f"{base}.embeddings.patch_embedding", images),
            f"{base}.embeddings.position_embedding.weight",
            f"{base}.embeddings.class_embedding",
        )
        x = writer.layer_norm(f"{base}.pre_layrnorm", x, blocks.eps)  # Checkpoints spell it so.
        return blocks.write(writer, f"{base}.encoder.layers", x)

    def _saved_name(self, tensor: str) -> str:
        is_kept = tensor.startswith(("vision_model.", "classifier."))
        return tensor if is_kept and not tensor.endswith("position_ids") else ""
