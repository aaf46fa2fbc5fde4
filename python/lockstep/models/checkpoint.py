"""The files of a pretrained model: its settings, its tensors and its tokenizer."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Iterable
from contextlib import nullcontext
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from lockstep import Error
from lockstep._arrays import FilePath
from lockstep._files import write_file
from lockstep.models.config import Config

Tensors = dict[str, Any]  # NumPy's arrays, by name.

TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    TOOL_TEMPLATE,
)
SETTINGS = ("*.json", "chat_template.jinja", TOOL_TEMPLATE)
TYPES_IN_CONFIG = {"bfloat16": "BF16", "float16": "F16"}


def read_tensors(file: Path, names: Iterable[str] | None = None) -> Tensors:
    """Those named, or else all. Floats come as float32."""
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, and is slow to import.

    with _opened(file) as stored:
        tensors = {name: stored.get_tensor(name) for name in names or stored.keys()}
    return {
        name: tensor if tensor.dtype.kind in "biu" else tensor.astype(np.float32, copy=False)
        for name, tensor in tensors.items()
    }


def read_tensor(file: Path, name: str) -> Any:
    return read_tensors(file, [name])[name]


def read_shapes(file: Path) -> dict[str, list[int]]:
    return {name: entry.shape for name, entry in _entries(file).items()}


def read_tokenizer(file: Path) -> Any:
    """Gives a tokenizers.Tokenizer that neither pads nor truncates."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_buffer(file.read_bytes())
    except ValueError as error:
        raise Error(f"{file} is damaged ({error}). Fetch it again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def file_checksum(files: Iterable[Path], start: int = 0) -> int:
    for path in files:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                start = zlib.crc32(piece, start)
    return start


class _Entry(NamedTuple):
    file: Path | None
    shape: list[int]
    type: str


def _entries(file: Path) -> dict[str, _Entry]:
    with _opened(file) as stored:
        slices = {name: stored.get_slice(name) for name in stored.keys()}  # noqa: SIM118
        return {name: _Entry(file, x.get_shape(), x.get_dtype()) for name, x in slices.items()}


def _opened(file: Path) -> Any:
    try:
        return safe_open(file, "numpy")
    except (SafetensorError, OSError) as error:
        raise Error(f"{file} is missing or damaged ({error}). Fetch it again.") from error


@cache
def _download(name: str, *patterns: str) -> Path:
    """Only weights take long enough for a progress bar."""
    from huggingface_hub import snapshot_download, utils

    is_shown = patterns != SETTINGS and sys.stderr.isatty()
    try:
        with nullcontext() if is_shown else utils.disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # Its errors, and those of its HTTP client, share no class.
        reason = str(error).strip().partition("\n")[0]
        raise Error(
            f'"{name}" is no folder, and the hub does not give a model of that name. Check the '
            f"name and the network. The hub's client says: {reason}"
        ) from error


class Checkpoint:
    """A model of the hub gets its weights only when they are first needed."""

    def __init__(self, name: FilePath) -> None:
        self.name = os.fspath(name)
        path = Path(name)
        self._is_local = path.is_dir()
        if not self._is_local and path.name == "model" and path.with_name("run.json").exists():
            raise Error(f"{path.parent} has no model yet. Repeat its command to finish the run.")
        if not self._is_local and (
            path.exists() or self.name.startswith(("/", ".")) or path.parent.parts[1:]
        ):
            raise Error(f"{name} is not a folder. Name the one that has config.json.")
        self.folder = path.absolute() if self._is_local else _download(self.name, *SETTINGS)
        if not (self.folder / "config.json").exists():
            raise Error(f"{name} has no config.json. {self._remedy_for_no_config()}")
        self.config = Config.read(self.folder / "config.json")

    def _remedy_for_no_config(self) -> str:
        if (self.folder / "model" / "config.json").exists():
            return f"Give {Path(self.name, 'model')}."
        for inner in ("", "adapter"):
            if (self.folder / inner / "adapter_config.json").exists():
                adapter = Path(self.name, inner)
                return f"Give {adapter} as --adapter, and the model that it adapts as --model."
        return "Name a model's folder."

    @cached_property
    def weight_files(self) -> list[Path]:
        if not self._is_local:
            _download(self.name, "model*.safetensors", "*_Dense/model.safetensors")
        whole = self.folder / "model.safetensors"
        index = self.folder / "model.safetensors.index.json"
        if whole.exists():
            return [whole]
        if not index.exists():
            raise Error(
                f"{self.name} has neither {whole.name} nor {index.name}. To convert other weights, "
                "load them with their library and call save_pretrained."
            )
        shard_of_tensor = Config.read(index).get("weight_map", dict[str, str]())
        return sorted({self.folder / shard for shard in shard_of_tensor.values()})

    @cached_property
    def _entries(self) -> dict[str, _Entry]:
        return {name: x for file in self.weight_files for name, x in _entries(file).items()}

    @cached_property
    def shapes(self) -> dict[str, list[int]]:
        return {name: entry.shape for name, entry in self._entries.items()}

    @property
    def types(self) -> dict[str, str]:
        """As safetensors names them."""
        return {name: entry.type for name, entry in self._entries.items()}

    @property
    def portable_name(self) -> str:
        """One that finds it from any working directory."""
        return str(self.folder) if self._is_local else self.name

    def fetch(self) -> None:
        """Gets the weights now, and checks their headers."""
        _ = self.shapes

    def assume_shapes(self, shapes: dict[str, list[int]]) -> None:
        """For a plan, which needs no weights."""
        kind = self.config.get("dtype", self.config.get("torch_dtype", ""))
        own = TYPES_IN_CONFIG.get(kind, "F32")
        self._entries = {name: _Entry(None, shape, own) for name, shape in shapes.items()}

    def require_shapes(self, wanted: dict[str, list[int]], spare: tuple[str, ...]) -> None:
        """It may have other tensors only if their names end in one of `spare`."""
        for name in {**wanted, **self.shapes}:
            own = self.shapes.get(name)
            if own != wanted.get(name) and (name in wanted or not name.endswith(spare)):
                raise Error(
                    f'{self.name}: the tensor "{name}" is {own or "missing"}, but by config.json '
                    f"it is {wanted.get(name, 'not there')}. Use the files of one model."
                )

    def __contains__(self, tensor: str) -> bool:
        return tensor in self.shapes

    def shape(self, tensor: str) -> list[int]:
        if tensor not in self:
            raise Error(f'{self.name} has no tensor "{tensor}", which this net needs.')
        return self.shapes[tensor]

    def prefix(self, prefix: str) -> str:
        """Gives `prefix` if tensors have it. That depends on the class that saved them."""
        return prefix if any(name.startswith(prefix) for name in self.shapes) else ""

    def tensors(self) -> Tensors:
        return {name: x for file in self.weight_files for name, x in read_tensors(file).items()}

    def tensor(self, name: str) -> Any:
        file = self._entries[name].file
        assert file is not None
        return read_tensor(file, name)

    def checksum(self) -> int:
        return file_checksum((self.config.file, *self.weight_files), len(self.shapes))

    def tokenizer_files(self) -> list[Path]:
        return [file for name in TOKENIZER_FILES if (file := self.folder / name).exists()]

    def copy_tokenizer(self, folder: Path) -> None:
        for file in self.tokenizer_files():
            write_file(folder / file.relative_to(self.folder), file.read_bytes())

    def tokenizer(self) -> Any:
        file = self.folder / "tokenizer.json"
        if not file.exists():
            raise Error(f"{self.name} has no {file.name}. Save its tokenizer there too.")
        return read_tokenizer(file)
