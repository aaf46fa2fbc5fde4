"""A language model's tokenizer, its end token and its chat template."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lockstep import Error
from lockstep.models.checkpoint import TOOL_TEMPLATE, Checkpoint, read_tokenizer
from lockstep.models.config import Config
from lockstep.models.incremental_decoder import IncrementalDecoder

Chat = list[dict[str, Any]]


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _checked_message(message: Any, key: str) -> dict[str, Any]:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise Error(f'each of its "{key}" needs a "role" and a "content".')
    content, what = message.get("content"), f'the "content" of its {message["role"]} message'
    if isinstance(content, list):  # OpenAI's parts.
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise Error(f'{what} has a part without "text". Lockstep takes no images or audio.')
        content = "\n".join(map(str, texts))
    if not isinstance(content, str) and (content is not None or not message.get("tool_calls")):
        raise Error(f"{what} is missing or no text.")
    # A table's rows have null for the keys that only other rows use.
    given = {name: x for name, x in message.items() if x is not None and name != "content"}
    return {"content": content or ""} | given


def checked_messages(messages: Any, key: str) -> Chat:
    """`key` is what an error calls them."""
    if not isinstance(messages, list):
        raise Error(f'its "{key}" is no list of messages.')
    return [_checked_message(message, key) for message in messages]


class ChatTokenizer:
    """The files of an `adapter`'s folder outrank the checkpoint's."""

    def __init__(self, checkpoint: Checkpoint, adapter: Path | None = None) -> None:
        self._checkpoint = checkpoint
        self._folders = [folder for folder in (adapter, checkpoint.folder) if folder]
        file = self._file("tokenizer.json")
        self._tokenizer = read_tokenizer(file) if file.exists() else checkpoint.tokenizer()
        config = Config.read_if_any(self._file("tokenizer_config.json"))
        older = Config.read_if_any(self._file("special_tokens_map.json"))
        self._special_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in (older.values | config.values).items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._templates: dict[bool, Template] = {}  # By whether they are for tools.
        self.now: Callable[[], datetime] = cache(datetime.now)  # For templates that print the date.

    def _file(self, name: str) -> Path:
        files = [folder / name for folder in self._folders]
        return next(filter(Path.exists, files), files[-1])

    def encode(self, texts: Sequence[str], has_special_tokens: bool) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch_fast(
            texts, add_special_tokens=not has_special_tokens
        )
        return [encoding.ids for encoding in encodings]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def incremental_decoder(self) -> IncrementalDecoder:
        return IncrementalDecoder(self._tokenizer)

    def has_start(self, text: str) -> bool:
        return text.startswith(self._special_tokens.get("bos_token") or ())

    def has_end(self, text: str) -> bool:
        return text.rstrip().endswith(self._tokenizer.id_to_token(self.end_token) or ())

    @property
    def named_end_token(self) -> int | None:
        token: int | None = self._tokenizer.token_to_id(self._special_tokens.get("eos_token") or "")
        return token

    @cached_property
    def end_token(self) -> int:
        named = self.named_end_token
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

    @property
    def has_template(self) -> bool:
        return "default" in self._template_texts

    @cached_property
    def _template_texts(self) -> dict[str, str]:
        """By name."""
        named: dict[str, str] = {}
        for folder in reversed(self._folders):
            texts = Config.read_if_any(folder / "tokenizer_config.json").values.get("chat_template")
            if not isinstance(texts, list):
                texts = [{"name": "default", "template": texts}]
            named |= {x.get("name"): x["template"] for x in texts if x.get("template") is not None}
            files = {"default": folder / "chat_template.jinja", "tool_use": folder / TOOL_TEMPLATE}
            named |= {name: x.read_text("utf-8") for name, x in files.items() if x.exists()}
        return named

    def _template_text(self, has_tools: bool) -> str:
        named = self._template_texts
        text = named.get("tool_use" if has_tools and "tool_use" in named else "default")
        if not isinstance(text, str):
            raise Error(
                f"{self._checkpoint.name} has no chat template, so it takes no messages. Use its "
                "Instruct version, or give plain text."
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
            functions = {
                "raise_exception": _raise,
                "strftime_now": lambda x: self.now().strftime(x),
            }
            return jinja.from_string(text, functions)
        except TemplateError as error:
            raise Error(f"the model's chat template is no valid Jinja: {error}") from None
