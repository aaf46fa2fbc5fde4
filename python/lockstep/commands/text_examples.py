"""Turns JSON lines of texts, completions or chats into the arrays that TokenData reads."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lockstep import Error
from lockstep._files import staged
from lockstep.commands.ranks import log, warn
from lockstep.models.chat import Chat, ChatTokenizer

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 500
UNSCORED = -1
SECONDS_BETWEEN_PROGRESS_LINES = 10
FORMS = 'Give each line "text", or "prompt" and "completion", or "messages".'


@dataclass
class Example:
    """An answer's tokens lie between those of two starts of the text."""

    text: str
    is_rendered: bool = False
    # For each answer: the text before it, and the text up to its end. None stands for the end of
    # the whole text or, in a chat, for the answer's end token.
    answers: list[tuple[str, str | None]] = field(default_factory=list)


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Gives the place and the text of each line that is not blank."""
    if not path.is_file():
        raise Error(f"there is no file {path}. A language model learns from JSON lines.")
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from ((f"{path}:{n}", line) for n, line in enumerate(file, 1) if line.strip())


def _messages(row: dict[str, Any], key: str) -> Chat:
    messages = row[key]
    if not isinstance(messages, list):
        raise Error(f'its "{key}" is no list of messages.')
    for message in messages:
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise Error(f'each of its "{key}" needs a "role" and a "content".')
        if not isinstance(message.get("content"), str) and not message.get("tool_calls"):
            raise Error(f'the "content" of its {message["role"]} message is missing or no text.')
    return messages


def _chat(tokenizer: ChatTokenizer, messages: Chat, first_scored: int, tools: Any) -> Example:
    """A first message has no prompt, and is not scored."""
    text = tokenizer.render(messages, False, tools) if messages else ""
    example = Example(text, is_rendered=True)
    for turn in range(max(first_scored, 1), len(messages)):
        if messages[turn]["role"] != "assistant":
            continue
        prompt = tokenizer.render(messages[:turn], True, tools)
        if not text.startswith((prompt, tokenizer.render(messages[:turn], False, tools).rstrip())):
            raise Error(
                f"the model's chat template changes earlier turns after message {turn}, so the "
                "answers cannot be told from the rest. Give each answer a line of its own."
            )
        # Some templates write the last answer differently, with its reasoning.
        whole = tokenizer.render(messages[: turn + 1], False, tools)
        example.answers.append((prompt, whole if text.startswith(whole) else None))
    return example


def parse(line: str, tokenizer: ChatTokenizer) -> Example:
    try:
        row = json.loads(line.encode())
        # JSON can spell half a character, which no tokenizer takes.
        row = json.loads(json.dumps(row, ensure_ascii=False).encode(errors="replace"))
    except UnicodeError:
        raise Error("the line is not UTF-8 text. Save the file as that.") from None
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict) or "\0" in line:
        raise Error(f"the line is no JSON object in UTF-8. {FORMS}")
    prompt, completion, tools = row.get("prompt"), row.get("completion"), row.get("tools")
    if row.get("messages") is not None:
        return _chat(tokenizer, _messages(row, "messages"), 0, tools)
    if isinstance(prompt, list) and completion is not None:
        chat = _messages(row, "prompt") + _messages(row, "completion")
        return _chat(tokenizer, chat, len(prompt), tools)
    if isinstance(prompt, str) and isinstance(completion, str):
        return Example(prompt + completion, answers=[(prompt, None)])
    if isinstance(row.get("text"), str) and completion is None:
        return Example(row["text"], answers=[("", None)])
    kinds = ", ".join(f'"{key}" ({type(x).__name__})' for key, x in list(row.items())[:8])
    raise Error(f"the line has {kinds or 'nothing'}. {FORMS}")


def _shared_length(start: Sequence[int], whole: Sequence[int]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(start, whole)) if a != b)
    return next(differing, min(len(start), len(whole)))


def labelled_tokens(example: Example, tokenizer: ChatTokenizer) -> tuple[list[int], list[int]]:
    """Gives the ids, and the same with UNSCORED for the tokens that the loss leaves out."""
    starts = [text or "" for answer in example.answers for text in answer]
    ids, *start_ids = tokenizer.encode([example.text, *starts], example.is_rendered)
    bounds = iter([_shared_length(own, ids) for own in start_ids])
    if not example.is_rendered and ids[-1:] != [tokenizer.end_token]:
        ids.append(tokenizer.end_token)
    labels = [UNSCORED] * len(ids)
    for (_, whole), first, end in zip(example.answers, bounds, bounds):
        if whole is None:
            has_end = example.is_rendered and tokenizer.end_token in ids[first:]
            end = ids.index(tokenizer.end_token, first) + 1 if has_end else len(ids)
        labels[first:end] = ids[first:end]
    return ids, labels


class TokenWriter:
    """Appends examples to a tokens.npy, whose header is written again at the end."""

    def __init__(self, file: Any) -> None:
        self.file, self.lengths, self.scored = file, list[int](), 0
        self.write_header()

    def add(self, ids: list[int], labels: list[int]) -> bool:
        """Each token gets the next one's label. Returns False if none is scored."""
        scored = np.flatnonzero(np.array(labels[1:]) != UNSCORED)
        if len(scored):
            length = int(scored[-1]) + 1  # Later tokens would change no loss.
            self.file.write(np.array([ids[:length], labels[1 : length + 1]], "<i4").T.tobytes())
            self.lengths.append(length)
            self.scored += len(scored)
        return bool(len(scored))

    def write_header(self) -> None:
        self.file.seek(0)
        header = {"descr": "<i4", "fortran_order": False, "shape": (sum(self.lengths), 2)}
        np.lib.format.write_array_header_1_0(self.file, header)


@contextmanager
def _token_writer(folder: Path) -> Iterator[TokenWriter]:
    with (
        staged(folder / "lengths.npy") as lengths,
        lengths.with_name("tokens.npy").open("wb") as file,
    ):
        writer = TokenWriter(file)
        yield writer
        writer.write_header()
        np.save(lengths, np.array(writer.lengths, "<i4"))


@dataclass(frozen=True)
class Tokenising:
    tokenizer: ChatTokenizer
    vocabulary: int
    max_length: int

    def write(
        self, source: Path, folder: Path, held_folder: Path | None = None, seed: int = 0
    ) -> None:
        """With a `held_folder`, some examples go there for validation."""
        count = sum(1 for _ in numbered_lines(source))
        held_count = min(int(count * HELD_OUT_SHARE), MOST_HELD_OUT) if held_folder else 0
        held = set(random.Random(seed).sample(range(count), held_count))
        cut = unscored = 0
        with ExitStack() as files:
            own = files.enter_context(_token_writer(folder))
            other = files.enter_context(_token_writer(held_folder)) if held_folder else own
            for number, (ids, labels) in enumerate(self._examples(source, count)):
                cut += len(ids) > self.max_length
                writer = other if number in held else own
                unscored += not writer.add(ids[: self.max_length], labels[: self.max_length])
            if not own.lengths:
                raise Error(
                    f"{source} has nothing to score in the first {self.max_length} tokens of any "
                    'example. A chat needs an answer whose "role" is "assistant".'
                )
        tokens, scored = (
            sum(map(of, {own, other})) for of in (lambda x: sum(x.lengths), lambda x: x.scored)
        )
        log(
            f"Tokenised {count} examples of {source}: {tokens} tokens, of which {scored} are scored"
        )
        if cut:
            warn(f"{cut} of {count} examples are cut to --max_length {self.max_length}.")
        if unscored:
            warn(f"{unscored} of {count} examples have nothing to score, and are left out.")

    def _examples(self, source: Path, count: int) -> Iterator[tuple[list[int], list[int]]]:
        told = time.monotonic()
        for done, (place, line) in enumerate(numbered_lines(source)):
            try:
                ids, labels = labelled_tokens(parse(line, self.tokenizer), self.tokenizer)
                if (largest := max(ids, default=0)) >= self.vocabulary:
                    raise Error(f"the tokenizer gives the id {largest}, which the model lacks.")
            except Error as error:
                raise Error(f"{place}: {error}") from None
            yield ids, labels
            if time.monotonic() - told > SECONDS_BETWEEN_PROGRESS_LINES:
                log(f"Tokenising {source}: {done} of {count} examples")
                told = time.monotonic()
