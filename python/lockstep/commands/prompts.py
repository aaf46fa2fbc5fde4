"""Reads JSON lines of prompts or chats, and tokenises them for a bulk job."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from lockstep import Error
from lockstep._files import require_file, write_file
from lockstep.commands.ranks import log
from lockstep.commands.text_examples import json_object, open_lines, tools_of, unknown_form
from lockstep.commands.texts import copied_fields
from lockstep.models.chat import checked_messages
from lockstep.models.language_model import LanguageModel

FORMS = 'Give each line a "prompt", or "messages".'


def _prompt_key(row: dict[str, Any]) -> str:
    """A table's rows have both, and leave one empty."""
    messages = row.get("messages")
    return "prompt" if messages is None or (not messages and row.get("prompt")) else "messages"


def _other_fields(row: dict[str, Any]) -> dict[str, Any]:
    """Those that are no part of the prompt go into the answer's line."""
    key = _prompt_key(row)
    consumed = (key,) if isinstance(row.get(key), str) else (key, "tools")
    others = {name: x for name, x in row.items() if name not in consumed}
    return copied_fields(others, reserved=("input_ids", "error"))


def _token_ids(row: dict[str, Any], model: LanguageModel) -> list[int]:
    key = _prompt_key(row)
    prompt = row.get(key)
    if key == "messages" or isinstance(prompt, list):
        prompt = checked_messages(prompt, key)
    elif not isinstance(prompt, str):
        raise unknown_form(row, FORMS)
    if not (ids := model.encode(prompt, tools=tools_of(row))):
        raise Error("the prompt is empty: the tokenizer makes no token of it.")
    return ids


def _token_lines(source: Path, model: LanguageModel) -> Iterator[dict[str, Any] | None]:
    """Gives each line's other fields with its `input_ids` or an `error`. None is a blank one."""
    with open_lines(source) as file:
        for line in file:
            row: dict[str, Any] = {}
            if not line.strip():
                yield None
                continue
            try:
                row = json_object(line, FORMS)
                result: dict[str, Any] = {"input_ids": _token_ids(row, model)}
            except Error as error:
                result = {"error": str(error)}
            yield _other_fields(row) | result


def require_any(source: Path, model: LanguageModel) -> None:
    """Reads up to the first line that is a prompt, so a wrong file is refused at once."""
    require_file(source, "Give prompts as a file of JSON lines.")
    _ = model.tokenizer  # If that is missing, no line is at fault.
    first = None
    for number, line in enumerate(_token_lines(source, model), 1):
        if line and "input_ids" in line:
            return
        if line and not first:
            first = f"{source}:{number}: {line['error']} No other line is a prompt either."
    raise Error(first or f"{source} has no prompts. {FORMS}")


def first_run_time(folder: Path) -> datetime:
    """A template that printed each run's own date would change all chats overnight."""
    file = folder / ".template_time"
    with suppress(FileNotFoundError, ValueError):
        return datetime.fromisoformat(file.read_text().strip())
    now = datetime.now()
    write_file(file, f"{now.isoformat()}\n".encode())
    return now


def write_token_lines(source: Path, model: LanguageModel, path: Path) -> None:
    """Each line keeps its number, so that the job can name the line of a failure."""
    log(f"Tokenising {source}")
    with path.open("w", encoding="utf-8", errors="replace") as file:
        for line in _token_lines(source, model):
            file.write((json.dumps(line, ensure_ascii=False) if line else "") + "\n")
