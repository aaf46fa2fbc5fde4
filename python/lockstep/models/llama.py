"""Llama, and the decoders that differ from it only in biases, norms and windows."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from lockstep import Error
from lockstep.models.checkpoint import Checkpoint
from lockstep.models.model import PretrainedModel
from lockstep.models.net_writer import NetWriter, activation_of
from lockstep.models.network import Network
from lockstep.models.rotary import rotary_settings

EMBEDDING, HEAD = "model.embed_tokens", "lm_head"
QUERY_KEY_VALUE = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
MLP = ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")


class Llama(PretrainedModel):
    """Its net follows from config.json alone."""

    learns_texts = True
    learning_rate = 2e-5
    causal_class = "LlamaForCausalLM"
    head_norms: tuple[str, ...] = ()
    usual_key_value_heads = usual_head_size = 0  # Unless 0, for a file that leaves them out.

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        config = self.config
        self.require_class(self.causal_class)
        config.require(attention_dropout=0.0, is_causal=True)
        self.vocabulary = config.positive("vocab_size", int)
        self.max_tokens = config.positive("max_position_embeddings", int)
        self.features = config.positive("hidden_size", int)
        self.layer_count = config.positive("num_hidden_layers", int)
        self.query_heads = config.positive("num_attention_heads", int)
        usual = 0 if "num_key_value_heads" in config.values else self.usual_key_value_heads
        self.key_value_heads = config.get("num_key_value_heads", usual or self.query_heads)
        self.head_size = config.get(
            "head_dim", self.usual_head_size or self.features // self.query_heads
        )
        if self.key_value_heads < 1 or self.query_heads % self.key_value_heads:
            raise config.unsupported("num_key_value_heads", "It must divide num_attention_heads.")
        if self.head_size < 2 or self.head_size % 2:
            raise config.unsupported("head_dim", "A head needs an even number of features.")

    @cached_property
    def is_tied(self) -> bool:
        """As in transformers, a stored head that is not the embedding outranks the setting."""
        tables = [f"{table}.weight" for table in (EMBEDDING, HEAD)]
        return self.config.get("tie_word_embeddings", False) and (
            any(table not in self.checkpoint for table in tables)
            or np.array_equal(*map(self.checkpoint.tensor, tables))
        )

    def biased_modules(self) -> tuple[str, ...]:
        attention = (*QUERY_KEY_VALUE, "self_attn.o_proj") * self.config.get(
            "attention_bias", False
        )
        return attention + MLP * self.config.get("mlp_bias", False)

    def window(self, layer: int) -> int:
        """How many tokens a token of this layer sees, or 0 for all before it."""
        return 0

    def tensor_shapes(self) -> dict[str, list[int]]:
        features, inner = self.features, self.config.positive("intermediate_size", int)
        queries, keys = (n * self.head_size for n in (self.query_heads, self.key_value_heads))
        matrices = [[queries, features], [keys, features], [keys, features], [features, queries]]
        matrices += [[inner, features], [inner, features], [features, inner]]
        weights = dict(zip((*QUERY_KEY_VALUE, "self_attn.o_proj", *MLP), matrices))
        weights |= {name: [features] for name in ("input_layernorm", "post_attention_layernorm")}
        weights |= {name: [self.head_size] for name in self.head_norms}
        block = {f"{module}.weight": shape for module, shape in weights.items()}
        block |= {f"{module}.bias": weights[module][:1] for module in self.biased_modules()}

        tables = (EMBEDDING,) if self.is_tied else (EMBEDDING, HEAD)
        shapes = {f"{table}.weight": [self.vocabulary, features] for table in tables}
        for layer in range(self.layer_count):
            shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
        return shapes | {"model.norm.weight": [features]}

    def language_model(
        self, tokens: int | None = None, last_token: bool = False, dropout: float = 0
    ) -> Network:
        tokens = min(64, self.max_tokens) if tokens is None else tokens
        if not 1 <= tokens <= self.max_tokens:
            raise Error(
                f"{self.checkpoint.name} takes 1 to {self.max_tokens} tokens, not {tokens}."
            )
        if dropout:
            raise self._lacks("have dropout")
        rotary = rotary_settings(self.config, self.head_size) | {"num_positions": self.max_tokens}
        self.checkpoint.require_shapes(self.tensor_shapes(), spare=(".inv_freq", f"{HEAD}.weight"))
        writer = NetWriter(type(self).__name__, self.checkpoint)
        ids = writer.input("input_ids", [1, tokens])
        rotations = writer.add("rotations", "RotaryTable", ids, rotary_param=rotary)
        x = writer.embedding(EMBEDDING, ids)
        for layer in range(self.layer_count):
            block = f"model.layers.{layer}"
            y = self._attention(writer, block, x, rotations, self.window(layer))
            x = writer.add(f"{block}.attention_sum", "Eltwise", y, x)
            x = writer.add(f"{block}.mlp_sum", "Eltwise", self._mlp(writer, block, x), x)
        x = writer.select("last_token", x, -1) if last_token else x
        x = self._norm(writer, "model.norm", x)
        writer.linear(HEAD, x, top="logits", tied_to=f"{EMBEDDING}.weight" * self.is_tied)
        return writer.network()

    def _norm(self, writer: NetWriter, name: str, x: str, head_size: int | None = None) -> str:
        return writer.rms_norm(name, x, self.config.get("rms_norm_eps", 1e-6), head_size)

    def _attention(self, writer: NetWriter, block: str, x: str, rotations: str, window: int) -> str:
        x = self._norm(writer, f"{block}.input_layernorm", x)
        *rotated, value = (writer.linear(f"{block}.{name}", x) for name in QUERY_KEY_VALUE)
        for i, name in enumerate(self.head_norms):
            rotated[i] = self._norm(writer, f"{block}.{name}", rotated[i], self.head_size)
        query, key = (writer.add(f"{y}.rotated", "Rotate", y, rotations) for y in rotated)
        settings = {
            "num_heads": self.query_heads,
            "num_key_value_heads": self.key_value_heads,
            "causal": True,
            "window": window or None,
        }
        x = writer.add(
            f"{block}.attention", "Attention", query, key, value, attention_param=settings
        )
        return writer.linear(f"{block}.self_attn.o_proj", x)

    def _mlp(self, writer: NetWriter, block: str, x: str) -> str:
        gate, up, down = (f"{block}.{name}" for name in MLP)
        x = self._norm(writer, f"{block}.post_attention_layernorm", x)
        activation = activation_of(self.config, "hidden_act", "silu")
        factors = writer.activation(writer.linear(gate, x), activation), writer.linear(up, x)
        x = writer.add(f"{block}.gated", "Eltwise", *factors, eltwise_param={"operation": "PROD"})
        return writer.linear(down, x)


class Mistral(Llama):
    causal_class = "MistralForCausalLM"
    usual_key_value_heads = 8

    def biased_modules(self) -> tuple[str, ...]:
        return ()

    def window(self, layer: int) -> int:
        """A file that leaves the window out has one, and null means none."""
        config, known = self.config, {"full_attention", "sliding_attention"}
        size = config.get("sliding_window", 0 if "sliding_window" in config.values else 4096)
        if not (kinds := config.get("layer_types", list[str]())):
            return size * self.usually_slides(layer)
        if len(kinds) != self.layer_count or not known.issuperset(kinds):
            raise config.unsupported("layer_types", "Each must be full or sliding attention.")
        return size * (kinds[layer] == "sliding_attention")

    def usually_slides(self, layer: int) -> bool:
        return True


class Qwen2(Mistral):
    causal_class = "Qwen2ForCausalLM"
    usual_key_value_heads = 32

    def biased_modules(self) -> tuple[str, ...]:
        return QUERY_KEY_VALUE

    def window(self, layer: int) -> int:
        return super().window(layer) * self.config.get("use_sliding_window", False)

    def usually_slides(self, layer: int) -> bool:
        return layer >= self.config.get("max_window_layers", 28)


class Qwen3(Qwen2):
    causal_class = "Qwen3ForCausalLM"
    head_norms = ("self_attn.q_norm", "self_attn.k_norm")
    usual_head_size = 128

    def biased_modules(self) -> tuple[str, ...]:
        return (*QUERY_KEY_VALUE, "self_attn.o_proj") * self.config.get("attention_bias", False)
