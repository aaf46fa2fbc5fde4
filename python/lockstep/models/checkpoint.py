"""The files of a pretrained model: its settings, its tensors and its tokenizer."""

from __future__ import annotations

import os
import sys
import zlib
from contextlib import nullcontext
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from lockstep import Error
from lockstep._arrays import FilePath
from lockstep.models.config import Config

Tensors = dict[str, Any]  # NumPy's arrays, by name.

SETTINGS = ("*.json",)


def read_tensors(file: Path) -> Tensors:
    """Floats come as float32."""
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, and is slow to import.

    with _opened(file) as stored:
        tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    return {
        name: tensor if tensor.dtype.kind in "biu" else tensor.astype(np.float32, copy=False)
        for name, tensor in tensors.items()
    }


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
            nested = self.folder / "model" / "config.json"
            remedy = f"Give {path / 'model'}." if nested.exists() else "Name a model's folder."
            raise Error(f"{name} has no config.json. {remedy}")
        self.config = Config.read(self.folder / "config.json")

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
    def shapes(self) -> dict[str, list[int]]:
        shapes: dict[str, list[int]] = {}
        for file in self.weight_files:
            with _opened(file) as stored:
                shapes |= {x: stored.get_slice(x).get_shape() for x in stored.keys()}  # noqa: SIM118
        return shapes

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

    def checksum(self) -> int:
        checksum = len(self.shapes)  # Reading them tells a damaged file.
        for file in (self.config.file, *self.weight_files):
            checksum = zlib.crc32(np.memmap(file, mode="r"), checksum)
        return checksum

    def tokenizer(self) -> Any:
        """Gives a tokenizers.Tokenizer that neither pads nor truncates."""
        from tokenizers import Tokenizer

        file = self.folder / "tokenizer.json"
        if not file.exists():
            raise Error(f"{self.name} has no {file.name}. Save its tokenizer there too.")
        try:
            tokenizer = Tokenizer.from_buffer(file.read_bytes())
        except ValueError as error:
            raise Error(f"{file} is damaged ({error}). Fetch it again.") from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
