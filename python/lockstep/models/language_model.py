"""A checkpoint's side of generation: its net, its defaults, and its texts as tokens."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lockstep import Error, _core, models
from lockstep._arrays import FilePath
from lockstep._files import printable
from lockstep.models.chat import Chat, ChatTokenizer, checked_messages
from lockstep.models.config import Config
from lockstep.models.generation_settings import GenerationSettings, refuse_settings_not_applied
from lockstep.models.lora import Adapter


class LanguageModel:
    """`model` is a folder or a name on the hub, and `adapter` a folder in PEFT's format."""

    def __init__(self, model: FilePath, adapter: FilePath | None = None) -> None:
        pretrained = models.load(model)
        self.checkpoint = pretrained.checkpoint
        self.name = printable(self.checkpoint.name)
        self._network = pretrained.language_model(last_token=True)
        self.vocabulary = pretrained.vocabulary
        self.max_length = pretrained.max_tokens  # Of a prompt and its answer.
        self._adapter_folder = None if adapter is None else Path(adapter)
        self.adapter = None
        if self._adapter_folder:
            self.adapter = Adapter.read(self._adapter_folder, self._network, self.checkpoint.shapes)
            self.adapter.attach(self._network)

        folders = filter(None, (self._adapter_folder, self.checkpoint.folder))
        self._has_tokenizer = any((folder / "tokenizer.json").exists() for folder in folders)
        own = self.checkpoint.folder / "generation_config.json"
        self._config = Config.read(own) if own.exists() else self.checkpoint.config
        refuse_settings_not_applied(self._config)

    def write_net(self, prototxt: FilePath) -> list[Path]:
        """Returns the net's weights: the model's, and then any adapter's."""
        base = self._network.write(prototxt)
        return [base, self.adapter.weights] if self.adapter and self.adapter.weights else [base]

    @cached_property
    def tokenizer(self) -> ChatTokenizer:
        return ChatTokenizer(self.checkpoint, self._adapter_folder)

    @cached_property
    def end_tokens(self) -> list[int]:
        """The model's own, and the one that an adapter's tokenizer names."""
        config = self._config if "eos_token_id" in self._config.values else self.checkpoint.config
        own = config.values.get("eos_token_id")
        tokens: list[Any] = own if isinstance(own, list) else [own] * (own is not None)
        if not all(isinstance(token, int) for token in tokens):
            raise config.unsupported("eos_token_id", "It must be a token's id, or a list of ids.")
        if self._adapter_folder and (self._adapter_folder / "tokenizer_config.json").exists():
            tokens = [*tokens, self.tokenizer.named_end_token]
        return [token for token in dict.fromkeys(tokens) if token in range(self.vocabulary)]

    def settings(self, **overrides: Any) -> GenerationSettings:
        """A setting that is left out, or None, has the model's own default."""
        return GenerationSettings.of_model(self._config, **overrides)

    def request(
        self, prompt: Sequence[int], settings: GenerationSettings, index: int = 0
    ) -> _core.Request:
        if (foreign := next((x for x in prompt if not 0 <= x < self.vocabulary), None)) is not None:
            raise Error(
                f"the prompt has the token {foreign}, but the model's are 0 to "
                f"{self.vocabulary - 1}."
            )
        return _core.Request(
            list(prompt), settings.max_new_tokens, self.end_tokens, settings.sampling, index
        )

    def encode(self, prompt: str | Chat, chat: bool | None = False, tools: Any = None) -> list[int]:
        """Messages go through the chat template, and a text does with `chat`, as a user's message.

        For None, it does if the model has a template. A plain text gets the special tokens that
        tokenizer.json adds.
        """
        tokenizer = self.tokenizer
        if not prompt:
            raise Error("the prompt is empty. Give a text, or at least one message.")
        if isinstance(prompt, str) and (tokenizer.has_template if chat is None else chat):
            prompt = [{"role": "user", "content": prompt}]
        if isinstance(prompt, str):
            text, has_special_tokens = prompt, tokenizer.has_start(prompt)
        else:
            messages = checked_messages(prompt, "messages")
            text, has_special_tokens = tokenizer.render(messages, True, tools), True
        try:
            text.encode()
        except UnicodeError:
            raise Error("the prompt is not UTF-8 text.") from None
        return tokenizer.encode([text], has_special_tokens)[0]

    def decode(self, tokens: Sequence[int]) -> str:
        """It leaves out special tokens. A model without a tokenizer has no text."""
        return self.tokenizer.decode(tokens) if self._has_tokenizer else ""
