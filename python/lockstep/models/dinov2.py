"""DINOv2: a Vision Transformer with layer scales, whose positions are resized to the image."""

from __future__ import annotations

from dataclasses import replace

from lockstep.models import vit
from lockstep.models.blocks import Blocks
from lockstep.models.image_model import TransformersImageModel
from lockstep.models.net_writer import NetWriter

BLOCK = replace(
    vit.BLOCK,
    attention_norm="norm1",
    mlp_norm="norm2",
    mlp_input="mlp.fc1",
    mlp_output="mlp.fc2",
    layer_scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)


class Dinov2(TransformersImageModel):
    learning_rate = 2e-5
    base, processor = "dinov2.", "Bit"
    classifier_class, other_classes = "Dinov2ForImageClassification", ("Dinov2Model",)

    def require_trainable(self) -> None:
        self.config.require(attention_probs_dropout_prob=0.0, hidden_dropout_prob=0.0)

    def features(self, writer: NetWriter, images: str) -> str:
        class_token = self.embedding(writer, images)
        patch_mean = writer.mean_of_patches("last_hidden_state")
        return writer.add("features", "Concat", class_token, patch_mean)

    def embedding(self, writer: NetWriter, images: str) -> str:
        config, base = self.config, self.checkpoint.prefix(self.base)
        config.require(use_swiglu_ffn=False)
        blocks = Blocks.from_config(BLOCK, config, eps=1e-6)
        blocks = replace(blocks, drop_path=config.get("drop_path_rate", 0.0))
        projection = f"{base}embeddings.patch_embeddings.projection"
        patch = self.checkpoint.shape(f"{projection}.weight")[2:]
        height, width = self.preprocessing().size
        x = writer.positions(
            writer.patches(projection, images),
            f"{base}embeddings.position_embeddings",
            f"{base}embeddings.cls_token",
            grid_height=height // patch[0],
            grid_width=width // patch[1],
        )
        x = blocks.write(writer, f"{base}encoder.layer", x)
        x = writer.layer_norm(f"{base}layernorm", x, blocks.eps, top="last_hidden_state")
        return writer.select("pooler_output", x, 0)
