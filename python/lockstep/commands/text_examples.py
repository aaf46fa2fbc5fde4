"""Turns JSON lines of texts, completions or chats into the arrays that TokenData reads."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from lockstep import Error
from lockstep._files import staged
from lockstep.commands.ranks import log, warn
from lockstep.commands.texts import finite_or_none
from lockstep.models.chat import Chat, ChatTokenizer, checked_messages

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 500
UNSCORED = -1
SECONDS_BETWEEN_PROGRESS_LINES = 10
SCORED = 'A chat needs a message whose "role" is "assistant", within --max_length.'
FORMS = 'Give each line "text", or "prompt" and "completion", or "messages".'


class Answer(NamedTuple):
    """Its tokens lie between those of two texts."""

    prompt: str
    whole: str  # The prompt and the answer, as if nothing came after them.


@dataclass
class Example:
    text: str
    answers: list[Answer]
    is_chat: bool = False


def open_lines(path: Path) -> TextIO:
    """Bytes that are not UTF-8 are left for json_object to refuse, line by line."""
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Gives the place and the text of each line that is not blank."""
    with open_lines(path) as file:
        yield from ((f"{path}:{n}", line) for n, line in enumerate(file, 1) if line.strip())


def tools_of(row: dict[str, Any]) -> Any:
    """Tables often hold them as a text of JSON."""
    tools = row.get("tools") or None
    with suppress(ValueError, RecursionError):
        tools = json.loads(tools) if isinstance(tools, str) else tools
    if not isinstance(tools, list | None):
        raise Error('its "tools" are no list.')
    return tools


def _chat(render: Callable[[Chat, bool], str], messages: Chat, first_scored: int) -> Example:
    """A first message has no prompt, and is not scored."""
    turns = [
        turn
        for turn in range(max(first_scored, 1), len(messages))
        if messages[turn]["role"] == "assistant"
    ]
    if not turns:
        return Example("", [], is_chat=True)
    answers = [
        Answer(render(messages[:turn], True), render(messages[: turn + 1], False).rstrip())
        for turn in turns
    ]
    last = answers[-1]
    has_system = messages[0]["role"] == "system" and turns[0] > 1
    system = messages[0]["content"].strip()
    if has_system and system and last.prompt.count(system) > last.whole.count(system):
        # Mistral's templates write the system's message only into a prompt, at its last turn.
        *answers, bare = _chat(render, messages[1:], first_scored - 1).answers
        last = Answer(last.prompt, last.prompt + bare.whole.removeprefix(bare.prompt))
        answers.append(last)
    for turn, (prompt, _) in zip(turns, answers):
        if not last.whole.startswith((prompt, render(messages[:turn], False).rstrip())):
            raise Error(
                f"the model's chat template changes earlier turns after message {turn}, so the "
                "answers cannot be told from the rest. Give each answer a line of its own."
            )
    return Example(last.whole, answers, is_chat=True)


def json_object(line: str, forms: str) -> dict[str, Any]:
    """`forms` is the remedy for a line that is none."""
    try:
        row = json.loads(line.encode(), parse_constant=finite_or_none, parse_float=finite_or_none)
        # JSON can spell half a character, which no tokenizer takes.
        row = json.loads(json.dumps(row, ensure_ascii=False).encode(errors="replace"))
    except UnicodeError:
        raise Error("the line is not UTF-8 text. Save the file as that.") from None
    except (ValueError, RecursionError):
        row = None
    if line.startswith("["):
        raise Error("the line starts a JSON array. Save each example on a line of its own instead.")
    if not isinstance(row, dict) or "\0" in line:
        raise Error(f"the line is no JSON object in UTF-8. {forms}")
    return row


def unknown_form(row: dict[str, Any], forms: str) -> Error:
    kinds = ", ".join(f'"{key}" ({type(x).__name__})' for key, x in list(row.items())[:8])
    return Error(f"the line has {kinds or 'nothing'}. {forms}")


def parse(line: str, tokenizer: ChatTokenizer) -> Example:
    row = json_object(line, FORMS)
    prompt, completion = row.get("prompt"), row.get("completion")
    render = partial(tokenizer.render, tools=tools_of(row))
    if row.get("messages") is not None:
        return _chat(render, checked_messages(row["messages"], "messages"), 0)
    if isinstance(prompt, list) and completion is not None:
        messages = checked_messages(prompt, "prompt") + checked_messages(completion, "completion")
        return _chat(render, messages, len(prompt))
    if completion is None:
        prompt, completion = "", row.get("text")
    if isinstance(prompt, str) and isinstance(completion, str):
        return Example(prompt + completion, [Answer(prompt, prompt + completion)])
    raise unknown_form(row, FORMS)


def _shared_length(start: Sequence[int], whole: Sequence[int]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(start, whole)) if a != b)
    return next(differing, min(len(start), len(whole)))


def labelled_tokens(example: Example, tokenizer: ChatTokenizer) -> tuple[list[int], list[int]]:
    """Gives the ids, and the same with UNSCORED for the tokens that the loss leaves out."""
    text, answers = example.text, example.answers
    if not example.is_chat:
        ids, prompt = tokenizer.encode([text, answers[0].prompt], tokenizer.has_start(text))
        if ids[-1:] != [tokenizer.end_token] and not tokenizer.has_end(text):
            ids.append(tokenizer.end_token)
        first = _shared_length(prompt, ids)
        return ids, [UNSCORED] * first + ids[first:]

    ids, *parts = tokenizer.encode([text, *chain.from_iterable(answers)], has_special_tokens=True)
    firsts = [_shared_length(prompt, ids) for prompt in parts[::2]]
    labels = [UNSCORED] * len(ids)
    for answer, whole, first, limit in zip(answers, parts[1::2], firsts, [*firsts[1:], len(ids)]):
        if text.startswith(answer.whole):
            end = _shared_length(whole, ids)
        elif whole[-1] in ids[first:limit]:  # Some templates drop an earlier answer's reasoning.
            end = ids.index(whole[-1], first) + 1
        else:
            raise Error(
                "the model's chat template ends an earlier answer unlike the last one. Give each "
                "answer a line of its own."
            )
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
                    f"example. {SCORED}"
                )
        writers = {own, other}
        tokens, scored = sum(sum(x.lengths) for x in writers), sum(x.scored for x in writers)
        log(
            f"Tokenised {count} examples of {source}: {tokens} tokens, of which {scored} are scored"
        )
        if cut:
            warn(f"{cut} of {count} examples are cut to --max_length {self.max_length}.")
        if unscored:
            warn(
                f"{unscored} of {count} examples have nothing to score, and are left out. {SCORED}"
            )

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
