"""BERT and RoBERTa, as embedders of texts."""

from __future__ import annotations

from dataclasses import replace

from lockstep.models.blocks import BlockNames, Blocks
from lockstep.models.model import PretrainedModel, TextEncoder
from lockstep.models.net_writer import NetWriter
from lockstep.models.network import Network
from lockstep.models.sentence_pooling import SentenceModules

BLOCK = BlockNames(
    "attention.output.LayerNorm",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "output.LayerNorm",
    "intermediate.dense",
    "output.dense",
)


def _key_ranges(writer: NetWriter, mask: str) -> str:
    """Lets each token see the keys from the first to the last that is not padding."""
    x = writer.add("token_count", "Reduction", mask, reduction_param={"axis": 1})
    x = writer.add("length", "Reshape", x, reshape_param={"shape": {"dim": [0, 1, 1]}})
    first = writer.add("first_key", "Power", x, power_param={"scale": 0})
    last = writer.add("last_key", "Power", x, power_param={"shift": -1})
    return writer.add("key_ranges", "Concat", first, last, concat_param={"axis": 2})


class Bert(PretrainedModel):
    embeds_texts = True
    base = "bert."

    def first_position(self) -> int:
        return 0

    def text_embedder(self) -> Network:
        config, base = self.config, self.checkpoint.prefix(self.base)
        config.require(position_embedding_type="absolute", is_decoder=False)
        blocks = replace(Blocks.from_config(BLOCK, config, eps=1e-12), norms_follow_sums=True)
        writer, modules = NetWriter(type(self).__name__, self.checkpoint), self._modules()
        padded = writer.input("input_ids", [1, modules.longest_text])
        mask = writer.add(
            "attention_mask", "Threshold", padded, threshold_param={"threshold": -0.5}
        )
        ids = writer.add("ids", "ReLU", padded)
        types = writer.add("token_type_ids", "Power", ids, power_param={"scale": 0})
        words = writer.embedding(f"{base}embeddings.word_embeddings", ids)
        types = writer.embedding(f"{base}embeddings.token_type_embeddings", types)
        x = writer.add("typed_words", "Eltwise", words, types)
        x = writer.positions(x, self._position_table(), first_position=self.first_position())
        x = writer.layer_norm(f"{base}embeddings.LayerNorm", x, blocks.eps)
        x = blocks.write(writer, f"{base}encoder.layer", x, _key_ranges(writer, mask))
        return modules.finish(writer, x, mask)

    def text_encoder(self) -> TextEncoder:
        return self._modules().encoder()

    def _position_table(self) -> str:
        return self.checkpoint.prefix(self.base) + "embeddings.position_embeddings.weight"

    def _modules(self) -> SentenceModules:
        positions = self.checkpoint.shape(self._position_table())[0] - self.first_position()
        return SentenceModules(self.checkpoint, positions)


class Roberta(Bert):
    base = "roberta."

    def first_position(self) -> int:
        return self.config.get("pad_token_id", 1) + 1
