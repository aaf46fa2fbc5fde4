"""Reads texts as users store them, and tokenises them for the predictor."""

from __future__ import annotations

import csv
import itertools
import json
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from lockstep import Error
from lockstep._files import require_file
from lockstep.commands.ranks import warn
from lockstep.models.model import TextEncoder

Record = dict[str, Any]  # A text under "text", and what else its row has.

TEXT_COLUMNS = ("text", "sentence", "caption", "content")
JSON_LINES, TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")


def read_texts(path: Path, column: str | None) -> Iterator[Record]:
    """The file's extension tells its form."""
    kind = path.suffix.lower()
    require_file(path, "Give texts as lines, a table or JSON lines.")
    if column and kind not in JSON_LINES + TABLES:
        raise Error(
            f"{path} is read as plain lines, which have no columns. Leave out --text_column."
        )
    try:
        with path.open(encoding="utf-8-sig") as file:
            if kind in TABLES:
                yield from _table_rows(path, file, column)
            else:
                yield from _json_lines(path, file, column) if kind in JSON_LINES else _lines(file)
    except UnicodeError:
        raise Error(f"{path} is not UTF-8 text. Save it as that.") from None


def _lines(lines: Iterable[str]) -> Iterator[Record]:
    """Blank lines at the end are no texts."""
    held: list[Record] = []
    for line in lines:
        if "\0" in line:
            raise UnicodeError
        held.append({"text": line.removesuffix("\n")})
        if line.strip():
            yield from held
            held.clear()


class NoTextColumnError(Error):
    pass


def _text_column(place: str, columns: list[str], wanted: str | None) -> str:
    by_name = {column.strip().lower(): column for column in columns}
    for name in [wanted.strip().lower()] if wanted else TEXT_COLUMNS:
        if name in by_name:
            return by_name[name]
    raise NoTextColumnError(
        f'{place}: there is no column "{wanted or "text"}" among {json.dumps(columns[:8])}. Give '
        "the file a header, and name the column of texts in --text_column."
    )


def copied_fields(fields: dict[str, Any], reserved: tuple[str, ...]) -> dict[str, Any]:
    """As in the predictor, a field whose name is needed for another value gets the prefix json_."""
    copied: dict[str, Any] = {}
    for name, value in fields.items():
        while name in reserved or name in copied:
            name = f"json_{name}"
        copied[name] = value
    return copied


def _record(place: str, row: dict[str, Any], column: str) -> Record:
    if not isinstance(text := row.get(column), str):
        raise Error(
            f'{place}: its "{column}" is missing or no text. Fill it in, or remove the row.'
        )
    others = {key: x for key, x in row.items() if key != column}
    return {"text": text, **copied_fields(others, reserved=("text", "input_ids"))}


def _quoting_of_tsv(path: Path, file: TextIO) -> Any:
    """pandas quotes cells as in a CSV file, whereas most data sets take each line as it is."""
    reader = csv.reader(file, delimiter="\t", strict=True)
    try:
        for row in reader:
            if any("\n" in cell and ("\t" in cell or len(row) == 1) for cell in row):
                raise Error(
                    f"{path}:{reader.line_num}: the quotes that end here may enclose one text or "
                    "several rows. Save the texts as CSV or as JSON lines."
                )
    except csv.Error:
        return csv.QUOTE_NONE
    finally:
        file.seek(0)
    return csv.QUOTE_MINIMAL


def _table_rows(path: Path, file: TextIO, wanted: str | None) -> Iterator[Record]:
    csv.field_size_limit(sys.maxsize)
    is_tsv = path.suffix.lower() == ".tsv"
    quoting: Any = _quoting_of_tsv(path, file) if is_tsv else csv.QUOTE_MINIMAL
    first = next((line for line in file if line.strip()), "")
    separator = "\t" if is_tsv else max(",;\t", key=first.count)
    lines = itertools.chain([first], file)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, strict=True)
    try:
        header = next(reader, [])
        column = _text_column(str(path), header, wanted)
        for row in filter(None, reader):
            if len(header) > 1 and not any(map(str.strip, row)):
                continue  # A spreadsheet's empty row.
            place = f"{path}:{reader.line_num}"
            if any(row[len(header) :]):
                raise Error(f"{place}: the row has more cells than the header. Quote its text.")
            yield _record(place, dict(zip(header, row)), column)
    except csv.Error as error:
        raise Error(f"{path}:{reader.line_num}: {error}. Check the quotes up to there.") from None


def finite_or_none(number: str) -> float | None:
    return float(number) if math.isfinite(float(number)) else None


def _json_lines(path: Path, lines: Iterable[str], wanted: str | None) -> Iterator[Record]:
    column = None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}:{number}"
        try:
            row = json.loads(line, parse_constant=finite_or_none, parse_float=finite_or_none)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, str):
            yield {"text": row}
        elif isinstance(row, dict):
            column = column or _text_column(place, list(row), wanted)
            yield _record(place, row, column)
        else:
            raise Error(f"{place}: the line is no JSON object. Give each text a line of its own.")


def write_token_lines(records: Iterable[Record], encoder: TextEncoder, path: Path) -> int:
    """Writes what the predictor takes as texts, and returns their number."""
    records, count, cut = iter(records), 0, 0
    with path.open("w", encoding="utf-8", errors="replace") as file:
        while some := list(itertools.islice(records, 4096)):
            # JSON can spell half a character, which no tokenizer takes.
            texts = [record["text"].encode(errors="replace").decode() for record in some]
            for record, encoding in zip(some, encoder.encode(texts)):
                line = {**record, "input_ids": encoding.ids}
                file.write(json.dumps(line, ensure_ascii=False) + "\n")
                cut += bool(encoding.overflowing)
            count += len(some)
    if cut:
        limit = encoder.tokenizer.truncation["max_length"]
        warn(f"{cut} of {count} texts are cut to the model's {limit} tokens.")
    return count
