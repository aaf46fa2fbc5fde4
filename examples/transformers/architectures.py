"""ViT, CLIP's two towers and GPT-2 as nets, whose blobs are named as in `transformers`."""

from __future__ import annotations

from typing import Any

from checkpoint import Checkpoint, CheckpointError, Config
from net_writer import BlockNames, Blocks, NetWriter, activation_of
from preprocessing import CLIP_DEFAULTS, VIT_DEFAULTS, sides_of, transform_of

VIT_BLOCK = BlockNames(
    "layernorm_before",
    ("attention.attention.query", "attention.attention.key", "attention.attention.value"),
    "attention.output.dense",
    "layernorm_after",
    "intermediate.dense",
    "output.dense",
)
CLIP_BLOCK = BlockNames(
    "layer_norm1",
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.out_proj",
    "layer_norm2",
    "mlp.fc1",
    "mlp.fc2",
)
GPT2_BLOCK = BlockNames("ln_1", ("attn.c_attn",), "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")


def require_class(config: Config, *classes: str) -> None:
    """Any other class has a head that the net would silently lack."""
    if any(name not in classes for name in config.get("architectures", list[str]())):
        raise config.unsupported("architectures", f"This net is for {' or '.join(classes)}.")
    config.require(pruned_heads={}, quantization_config={})


def image_input(writer: NetWriter, config: Config, transform: dict[str, Any] | None) -> str:
    shape = [1, config.get("num_channels", 3), *sides_of(config, "image_size", 224)]
    return writer.input("pixel_values", shape, transform_param=transform)


def vit(checkpoint: Checkpoint) -> NetWriter:
    config, stem = checkpoint.config, checkpoint.prefix("vit.")
    require_class(config, "ViTForImageClassification", "ViTModel")
    blocks = Blocks(
        VIT_BLOCK,
        count=config.get("num_hidden_layers", 12),
        heads=config.get("num_attention_heads", 12),
        eps=config.get("layer_norm_eps", 1e-12),
        activation=activation_of(config, "hidden_act", "gelu"),
    )
    writer = NetWriter(checkpoint, "ViT")
    x = image_input(writer, config, transform_of(checkpoint.image_processor(), VIT_DEFAULTS))
    x = writer.patches(f"{stem}embeddings.patch_embeddings.projection", x)
    x = writer.positions(x, f"{stem}embeddings.position_embeddings", f"{stem}embeddings.cls_token")
    x = writer.blocks(f"{stem}encoder.layer", x, blocks)
    x = writer.norm(f"{stem}layernorm", x, blocks.eps, top="last_hidden_state")
    x = writer.select("class_token", x, 0)
    if "classifier.weight" in checkpoint:
        writer.linear("classifier", x, top="logits")
    elif f"{stem}pooler.dense.weight" in checkpoint:
        x = writer.linear(f"{stem}pooler.dense", x, top="pooler_output")
        writer.activation("pooler_activation", activation_of(config, "pooler_act", "tanh"), x)
    return writer


def clip_tower(config: Config, name: str) -> Config:
    if config.get("model_type", "") != "clip":
        return config
    # Old checkpoints have both, and then the second counts.
    return config.part(f"{name}_dict" if config.part(f"{name}_dict").values else name)


def clip_blocks(config: Config, heads: int, causal: bool) -> Blocks:
    return Blocks(
        CLIP_BLOCK,
        count=config.get("num_hidden_layers", 12),
        heads=config.get("num_attention_heads", heads),
        eps=config.get("layer_norm_eps", 1e-5),
        activation=activation_of(config, "hidden_act", "quick_gelu"),
        causal=causal,
    )


def clip_image(checkpoint: Checkpoint) -> NetWriter:
    require_class(checkpoint.config, "CLIPModel", "CLIPVisionModelWithProjection")
    config, stem = clip_tower(checkpoint.config, "vision_config"), "vision_model"
    blocks = clip_blocks(config, heads=12, causal=False)
    writer = NetWriter(checkpoint, "CLIP image tower")
    x = image_input(writer, config, transform_of(checkpoint.image_processor(), CLIP_DEFAULTS))
    x = writer.patches(f"{stem}.embeddings.patch_embedding", x)
    x = writer.positions(
        x, f"{stem}.embeddings.position_embedding.weight", f"{stem}.embeddings.class_embedding"
    )
    x = writer.norm(f"{stem}.pre_layrnorm", x, blocks.eps)  # Checkpoints spell it so.
    x = writer.blocks(f"{stem}.encoder.layers", x, blocks)
    x = writer.norm(f"{stem}.post_layernorm", writer.select("class_token", x, 0), blocks.eps)
    writer.linear("visual_projection", x, top="image_embeds")
    return writer


def clip_text(checkpoint: Checkpoint) -> NetWriter:
    require_class(checkpoint.config, "CLIPModel", "CLIPTextModelWithProjection")
    config, stem = clip_tower(checkpoint.config, "text_config"), "text_model"
    blocks = clip_blocks(config, heads=8, causal=True)
    table = f"{stem}.embeddings.position_embedding.weight"
    writer = NetWriter(checkpoint, "CLIP text tower")
    ids = writer.input("input_ids", [1, checkpoint.shape(table)[0]])
    x = writer.positions(writer.tokens(f"{stem}.embeddings.token_embedding", ids), table)
    x = writer.blocks(f"{stem}.encoder.layers", x, blocks)
    # The text's end is the first token with the highest score. Old checkpoints wrongly give 2 as
    # its id, and in those it has the largest.
    scores = ids
    if (end := config.get("eos_token_id", 49407)) != 2:
        scores = writer.add("end_offset", "Power", ids, power_param={"shift": -end})
        scores = writer.add("end_distance", "AbsVal", scores)
        scores = writer.add("end_score", "Power", scores, power_param={"scale": -1})
    x = writer.add("end_token", "SelectToken", x, scores)
    x = writer.norm(f"{stem}.final_layer_norm", x, blocks.eps)
    writer.linear("text_projection", x, top="text_embeds")
    return writer


def gpt2_layers(
    writer: NetWriter,
    checkpoint: Checkpoint,
    last_token: bool = False,
    dropout: tuple[float, float] = (0, 0),
) -> str:
    """Goes from input_ids to logits. `dropout` is that of the embeddings and of the blocks."""
    config, stem = checkpoint.config, checkpoint.prefix("transformer.")
    require_class(config, "GPT2LMHeadModel", "GPT2Model")
    config.require(
        scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False
    )
    blocks = Blocks(
        GPT2_BLOCK,
        count=config.get("n_layer", 12),
        heads=config.get("n_head", 12),
        eps=config.get("layer_norm_epsilon", 1e-5),
        activation=activation_of(config, "activation_function", "gelu_new"),
        causal=True,
        transposed=True,
        dropout=dropout[1],
    )
    x = writer.positions(writer.tokens(f"{stem}wte", "input_ids"), f"{stem}wpe.weight")
    x = writer.blocks(f"{stem}h", writer.dropout(x, dropout[0]), blocks)
    if last_token:
        x = writer.select("last_token", x, -1)
    x = writer.norm(f"{stem}ln_f", x, blocks.eps)
    tied_to = f"{stem}wte.weight" if config.get("tie_word_embeddings", True) else ""
    return writer.linear("lm_head", x, top="logits", tied_to=tied_to)


def gpt2(checkpoint: Checkpoint, tokens: int | None = None, last_token: bool = False) -> NetWriter:
    """A run may have any number of tokens. A pipeline is balanced for `tokens`."""
    positions = checkpoint.config.get("n_positions", 1024)
    tokens = min(64, positions) if tokens is None else tokens
    if not 1 <= tokens <= positions:
        raise CheckpointError(f"{checkpoint.folder} takes 1 to {positions} tokens, not {tokens}.")
    writer = NetWriter(checkpoint, "GPT-2")
    writer.input("input_ids", [1, tokens])
    gpt2_layers(writer, checkpoint, last_token)
    return writer


def gpt2_training(checkpoint: Checkpoint, source: str, dropout: float | None) -> NetWriter:
    """`source` lists HDF5 files that have input_ids and, as their labels, next_ids."""
    config = checkpoint.config
    if dropout is None and config.get("attn_pdrop", 0.1):
        raise CheckpointError(
            f'{config.file}: "attn_pdrop" is not 0, but Attention has no dropout. Give --dropout, '
            "which acts on the embeddings and the blocks' outputs alone."
        )
    ratios = (config.get("embd_pdrop", 0.1), config.get("resid_pdrop", 0.1))
    writer = NetWriter(checkpoint, "GPT-2", fillers=True)
    writer.net.layer.add(
        name="text",
        type="HDF5Data",
        top=["input_ids", "next_ids"],
        hdf5_data_param={"source": source, "batch_size": 8, "shuffle": True},
    )
    logits = gpt2_layers(writer, checkpoint, dropout=ratios if dropout is None else (dropout,) * 2)
    writer.add("loss", "SoftmaxWithLoss", logits, "next_ids", softmax_param={"axis": 2})
    return writer
