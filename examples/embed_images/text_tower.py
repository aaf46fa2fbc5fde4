"""Embeds texts with a CLIP checkpoint."""

from __future__ import annotations

import tempfile
from typing import Any

import architectures
import lockstep
import numpy as np
from checkpoint import Checkpoint, tokenizer_in

BATCH_SIZE = 64


class TextTower:
    def __init__(self, checkpoint: Checkpoint) -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".prototxt") as file:
            print(architectures.clip_text(checkpoint).net, file=file, flush=True)
            model = lockstep.Model(file.name, checkpoint.folder)
        self._session = lockstep.Session(model)
        self._tokenizer = tokenizer_in(checkpoint.folder)
        self._tokenizer.enable_truncation(model.inputs["input_ids"][1])
        # Attention is causal, so what follows a text's end does not matter.
        self._tokenizer.enable_padding(pad_id=0)

    def embed(self, texts: list[str]) -> Any:
        """Gives a row of unit length for each text."""
        rows = []
        for first in range(0, len(texts), BATCH_SIZE):
            encodings = self._tokenizer.encode_batch(texts[first : first + BATCH_SIZE])
            ids = np.array([encoding.ids for encoding in encodings], np.float32)
            rows.append(self._session.run({"input_ids": ids})["text_embeds"])
        vectors = np.concatenate(rows)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
