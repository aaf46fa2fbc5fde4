"""A language model's tokenizer, its end token and its chat template."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lockstep import Error
from lockstep.models.checkpoint import TOOL_TEMPLATE, Checkpoint
from lockstep.models.config import Config

Chat = list[dict[str, Any]]


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._tokenizer = checkpoint, checkpoint.tokenizer()
        self._config = Config.read_if_any(checkpoint.folder / "tokenizer_config.json")
        older = Config.read_if_any(checkpoint.folder / "special_tokens_map.json")
        self._special_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in (older.values | self._config.values).items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._templates: dict[bool, Template] = {}  # By whether they are for tools.

    def encode(self, texts: Sequence[str], has_special_tokens: bool) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast(
            texts, add_special_tokens=not has_special_tokens
        )
        return [encoding.ids for encoding in encodings]

    def has_start(self, text: str) -> bool:
        return text.startswith(self._special_tokens.get("bos_token") or ())

    def has_end(self, text: str) -> bool:
        return text.rstrip().endswith(self._tokenizer.id_to_token(self.end_token) or ())

    @cached_property
    def end_token(self) -> int:
        named = self._tokenizer.token_to_id(self._special_tokens.get("eos_token") or "")
        ids = self._checkpoint.config.values.get("eos_token_id") if named is None else named
        first = ids[0] if isinstance(ids, list) and ids else ids
        if not isinstance(first, int):
            raise Error(f"{self._checkpoint.name} names no eos_token, with which a text must end.")
        return first

    def render(self, messages: Chat, prompts_answer: bool, tools: Any = None) -> str:
        if (has_tools := tools is not None) not in self._templates:
            self._templates[has_tools] = self._compile(self._template_text(has_tools))
        try:
            text: str = self._templates[has_tools].render(
                messages=messages,
                tools=tools,
                add_generation_prompt=prompts_answer,
                **self._special_tokens,
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise Error(f"the model's chat template refuses these messages: {error}") from None
        return text

    def _template_text(self, has_tools: bool) -> str:
        folder, texts = self._checkpoint.folder, self._config.values.get("chat_template")
        if not isinstance(texts, list):
            texts = [{"name": "default", "template": texts}]
        named = {own.get("name"): own.get("template") for own in texts}
        files = {"default": folder / "chat_template.jinja", "tool_use": folder / TOOL_TEMPLATE}
        named |= {name: file.read_text("utf-8") for name, file in files.items() if file.exists()}
        text = named.get("tool_use" if has_tools and "tool_use" in named else "default")
        if not isinstance(text, str):
            raise Error(
                f"{self._checkpoint.name} has no chat template, so it takes no messages. Use its "
                'Instruct version, or give "text", or "prompt" and "completion".'
            )
        return text

    def _compile(self, text: str) -> Template:
        # transformers marks the assistant's turns with a tag of its own.
        text = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", text)
        text = re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", text)
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        try:
            functions = {"raise_exception": _raise, "strftime_now": datetime.now().strftime}
            return jinja.from_string(text, functions)
        except TemplateError as error:
            raise Error(f"the model's chat template is no valid Jinja: {error}") from None
