"""What a Hugging Face checkpoint says about its model: the settings, and each tensor's shape."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open

T = TypeVar("T")
HUB_FILES = ["*.json", "model*.safetensors"]


class CheckpointError(Exception):
    pass


@dataclass
class Config:
    """A JSON object. It may leave out any setting that has the default of `transformers`."""

    file: Path
    values: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> Config:
        try:
            return cls(file, dict(json.loads(file.read_bytes())))
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"{file} is no JSON object: {error}.") from error

    def get(self, name: str, default: T) -> T:
        value = self.values.get(name)
        if value is None:
            return default
        if isinstance(default, float) and isinstance(value, int):
            value = float(value)
        if not isinstance(value, type(default)):
            raise self.unsupported(name, f"It must be a value such as {json.dumps(default)}.")
        return value

    def part(self, name: str) -> Config:
        return Config(self.file, self.get(name, {}))

    def require(self, **defaults: object) -> None:
        for name, default in defaults.items():
            if self.get(name, default) != default:
                raise self.unsupported(name, f"Only {json.dumps(default)} is supported.")

    def unsupported(self, name: str, remedy: str) -> CheckpointError:
        value = json.dumps(self.values.get(name))
        return CheckpointError(f'{self.file}: "{name}" is {value}. {remedy}')


def folder_of(name: str) -> Path:
    """Takes a folder as it is, and downloads anything else from the hub."""
    if Path(name).is_dir():
        return Path(name)
    if Path(name).exists() or name.startswith(("/", ".")) or Path(name).parent.parts[1:]:
        raise CheckpointError(f"{name} is not a folder. Name the one that has config.json.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=HUB_FILES))
    except (OSError, ValueError) as error:
        raise CheckpointError(f"{name} is no folder, and the hub answers: {error}") from error


def weight_files(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        return [whole]
    if not index.exists():
        raise CheckpointError(
            f"{folder} has neither {whole.name} nor {index.name}. To convert other weights, load "
            "them with transformers and call save_pretrained."
        )
    shard_of_tensor = Config.read(index).get("weight_map", dict[str, str]())
    return sorted({folder / shard for shard in shard_of_tensor.values()})


def shapes_in(file: Path) -> dict[str, list[int]]:
    try:
        with safe_open(file, "numpy") as tensors:
            return {name: tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise CheckpointError(f"{file} is damaged ({error}). Fetch it again.") from error


def tokenizer_in(folder: Path) -> Any:
    """Gives a tokenizers.Tokenizer that neither pads nor truncates."""
    from tokenizers import Tokenizer

    file = folder / "tokenizer.json"
    tokenizer = Tokenizer.from_buffer(file.read_bytes())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class Checkpoint:
    def __init__(self, name: str) -> None:
        self.folder = folder_of(name)
        self.config = Config.read(self.folder / "config.json")
        self._shapes: dict[str, list[int]] = {}
        for file in weight_files(self.folder):
            self._shapes.update(shapes_in(file))

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._shapes

    def shape(self, tensor: str) -> list[int]:
        if tensor not in self:
            raise CheckpointError(f'{self.folder} has no tensor "{tensor}", which this net needs.')
        return self._shapes[tensor]

    def prefix(self, prefix: str) -> str:
        """Gives `prefix` if tensors have it. That depends on the class that saved them."""
        return prefix if any(name.startswith(prefix) for name in self._shapes) else ""

    def image_processor(self) -> Config | None:
        if (file := self.folder / "preprocessor_config.json").exists():
            return Config.read(file)
        if (file := self.folder / "processor_config.json").exists():
            return Config.read(file).part("image_processor")
        return None
