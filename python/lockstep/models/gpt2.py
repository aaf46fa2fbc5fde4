"""GPT-2."""

from __future__ import annotations

from lockstep import Error
from lockstep.models.blocks import BlockNames, Blocks
from lockstep.models.checkpoint import Checkpoint
from lockstep.models.model import PretrainedModel
from lockstep.models.net_writer import NetWriter, activation_of
from lockstep.models.network import Network

BLOCK = BlockNames("ln_1", ("attn.c_attn",), "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
RANDOM_START = {"type": "gaussian", "std": 0.02}


class Gpt2(PretrainedModel):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.vocabulary = self.config.get("vocab_size", 50257)
        self.max_tokens = self.config.get("n_positions", 1024)

    def language_model(
        self, tokens: int | None = None, last_token: bool = False, dropout: float = 0
    ) -> Network:
        config = self.config
        self.require_class("GPT2LMHeadModel", "GPT2Model")
        config.require(
            scale_attn_weights=True,
            scale_attn_by_inverse_layer_idx=False,
            add_cross_attention=False,
        )
        positions = self.max_tokens
        tokens = min(64, positions) if tokens is None else tokens
        if not 1 <= tokens <= positions:
            raise Error(f"{self.checkpoint.name} takes 1 to {positions} tokens, not {tokens}.")
        blocks = Blocks(
            BLOCK,
            count=config.get("n_layer", 12),
            heads=config.get("n_head", 12),
            eps=config.get("layer_norm_epsilon", 1e-5),
            activation=activation_of(config, "activation_function", "gelu_new"),
            causal=True,
            transposed=True,
            dropout=dropout,
        )
        base = self.checkpoint.prefix("transformer.")
        writer = NetWriter("Gpt2", self.checkpoint, RANDOM_START)
        x = writer.embedding(f"{base}wte", writer.input("input_ids", [1, tokens]))
        x = writer.positions(x, f"{base}wpe.weight")
        x = blocks.write(writer, f"{base}h", writer.dropout(x, dropout))
        x = writer.select("last_token", x, -1) if last_token else x
        x = writer.layer_norm(f"{base}ln_f", x, blocks.eps)
        tied_to = f"{base}wte.weight" if config.get("tie_word_embeddings", True) else ""
        writer.linear("lm_head", x, top="logits", tied_to=tied_to)
        return writer.network()
