"""What the families of models have in common."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lockstep import Error
from lockstep.models.checkpoint import Checkpoint, Tensors
from lockstep.models.network import Network


class Task(enum.Enum):
    """What a classifier's outputs mean. The values are those of `problem_type` in config.json."""

    CLASSES = "single_label_classification"
    MULTILABEL = "multi_label_classification"
    REGRESSION = "regression"


@dataclass(frozen=True)
class TextEncoder:
    """Turns texts into what a text embedder takes."""

    tokenizer: Any  # It cuts texts to the model's length.
    prepare: Callable[[str], str] = str

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """Gives a tokenizers.Encoding for each text."""
        return list(self.tokenizer.encode_batch_fast(list(map(self.prepare, texts))))


class PretrainedModel:
    """Each method that gives a Network raises Error if the family has no such net."""

    embeds_images = False
    embeds_texts = False
    learns_texts = False  # If so, it has tensor_shapes.
    vocabulary = max_tokens = 0  # Of a language model.
    learning_rate = 0.0  # A sound peak rate of AdamW, for fine-tuning all layers.
    heads: tuple[str, ...] = ()  # The modules that give a classifier's outputs.

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.config = checkpoint.config

    @property
    def class_names(self) -> list[str]:
        """Of the checkpoint's own classifier. Empty if it names none."""
        return []

    @property
    def task(self) -> Task:
        return self.config.choice("problem_type", Task.CLASSES.value, {x.value: x for x in Task})

    def classifier(self, new_outputs: int | None = None, training: bool = False) -> Network:
        """From images to logits. With `new_outputs`, a new head of that size gives them."""
        raise self._lacks("classify images")

    def image_embedder(self) -> Network:
        """From images to the pooled output of the model's library."""
        raise self._lacks("embed images")

    def text_embedder(self) -> Network:
        """From token ids to a vector. Texts are padded on the right with -1."""
        raise self._lacks("embed texts")

    def text_encoder(self) -> TextEncoder:
        raise self._lacks("embed texts")

    def language_model(
        self, tokens: int | None = None, last_token: bool = False, dropout: float = 0
    ) -> Network:
        """From token ids to the logits of each next token, or only of the last.

        A run may have any number of tokens, and a pipeline is balanced for `tokens`.
        """
        raise self._lacks("predict tokens")

    def tensor_shapes(self) -> dict[str, list[int]]:
        """As config.json alone gives them."""
        raise self._lacks("learn texts")

    def save_classifier(
        self, folder: Path, trained: Tensors, task: Task, names: Sequence[str]
    ) -> None:
        """Writes the model in its library's format, with `trained` in place of its own tensors."""
        raise self._lacks("classify images")

    def require_preprocessing(self) -> None:
        """Raises Error unless the checkpoint says how image files are prepared for its nets."""

    def require_class(self, *classes: str) -> None:
        """Any other class has a head that the net would silently lack."""
        if any(name not in classes for name in self.config.get("architectures", list[str]())):
            raise self.config.unsupported(
                "architectures", f"The net is for {' or '.join(classes)}."
            )

    def _lacks(self, ability: str) -> Error:
        return Error(f"{self.checkpoint.name} cannot {ability}. Choose another model.")
