"""The settings in a checkpoint's JSON files."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lockstep import Error

T = TypeVar("T")
Number = TypeVar("Number", int, float)


def read_json(file: Path, kind: type[T]) -> T:
    """`kind` is dict or list."""
    what = "JSON object" if kind is dict else "JSON list"
    try:
        values = json.loads(file.read_bytes())
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"{file} is no {what}: {error}.") from error
    if not isinstance(values, kind):
        raise Error(f"{file} is no {what}.")
    return values


@dataclass
class Config:
    """A JSON object. It may leave out any setting that has its library's default."""

    file: Path
    values: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> Config:
        return cls(file, read_json(file, dict))

    @classmethod
    def read_if_any(cls, file: Path) -> Config:
        return cls.read(file) if file.exists() else cls(file, {})

    def get(self, name: str, default: T) -> T:
        value = self.values.get(name)
        if value is None:
            return default
        if isinstance(default, float) and isinstance(value, int):
            value = float(value)
        if not isinstance(value, type(default)):
            raise self.unsupported(name, f"It must be a value such as {json.dumps(default)}.")
        return value

    def positive(self, name: str, kind: type[Number]) -> Number:
        """For a setting that the file must have."""
        if (value := self.get(name, kind(0))) <= 0:
            raise self.unsupported(name, "It must be a number above 0.")
        return value

    def part(self, name: str) -> Config:
        return Config(self.file, self.get(name, {}))

    def choice(self, name: str, default: Any, meanings: dict[Any, T]) -> T:
        value = self.get(name, default)
        if value not in meanings:
            raise self.unsupported(name, f"The supported ones are {', '.join(map(str, meanings))}.")
        return meanings[value]

    def require(self, **defaults: object) -> None:
        for name, default in defaults.items():
            if self.get(name, default) != default:
                raise self.unsupported(name, f"Only {json.dumps(default)} is supported.")

    def unsupported(self, name: str, remedy: str) -> Error:
        value = json.dumps(self.values.get(name))
        return Error(f'{self.file}: "{name}" is {value}. {remedy}')
