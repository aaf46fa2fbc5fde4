"""The Vision Transformer of transformers."""

from __future__ import annotations

from dataclasses import replace

from lockstep.models.blocks import BlockNames, Blocks
from lockstep.models.image_model import TransformersImageModel
from lockstep.models.net_writer import NetWriter, activation_of

BLOCK = BlockNames(
    "layernorm_before",
    ("attention.attention.query", "attention.attention.key", "attention.attention.value"),
    "attention.output.dense",
    "layernorm_after",
    "intermediate.dense",
    "output.dense",
)


class Vit(TransformersImageModel):
    learning_rate = 1e-4
    base, processor = "vit.", "ViT"
    classifier_class, other_classes = "ViTForImageClassification", ("ViTModel",)

    def require_trainable(self) -> None:
        self.config.require(attention_probs_dropout_prob=0.0)

    def features(self, writer: NetWriter, images: str) -> str:
        config, base = self.config, self.checkpoint.prefix(self.base)
        self.require_own_size()
        blocks = Blocks.from_config(BLOCK, config, eps=1e-12)
        blocks = replace(blocks, dropout=config.get("hidden_dropout_prob", 0.0))
        x = writer.patches(f"{base}embeddings.patch_embeddings.projection", images)
        x = writer.positions(
            x, f"{base}embeddings.position_embeddings", f"{base}embeddings.cls_token"
        )
        x = blocks.write(writer, f"{base}encoder.layer", writer.dropout(x, blocks.dropout))
        x = writer.layer_norm(f"{base}layernorm", x, blocks.eps, top="last_hidden_state")
        return writer.select("class_token", x, 0)

    def embedding(self, writer: NetWriter, images: str) -> str:
        """A classifier has no pooler, so its embedding is the class token."""
        x, pooler = (
            self.features(writer, images),
            self.checkpoint.prefix(self.base) + "pooler.dense",
        )
        if f"{pooler}.weight" not in self.checkpoint:
            return x
        activation = activation_of(self.config, "pooler_act", "tanh")
        return writer.activation(writer.linear(pooler, x), activation, top="pooler_output")
