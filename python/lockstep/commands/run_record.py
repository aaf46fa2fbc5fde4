"""run.json, by which a folder tells which fine-tuning run it holds."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lockstep import Error
from lockstep._files import write_file
from lockstep.models.checkpoint import file_checksum
from lockstep.models.config import read_json

RECORD = "run.json"
RECORD_FORMAT = 1
EDITABLE = ("net.prototxt", "solver.prototxt", "train.csv", "validation.csv")
CHECKSUMS = ("model", "data", "eval_data", "adapter")  # The settings that stand for files.


class RunRecord:
    """`settings` are the flags that decide the run's result. Only rank 0 calls the methods."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.folder = folder
        self.values: dict[str, Any] = {"format": RECORD_FORMAT, "settings": settings}

    @property
    def has_results(self) -> bool:
        saved = (self.folder / name for name in ("model", "adapter"))
        return any(self.folder.glob("snapshots/*_iter_*")) or any(map(Path.exists, saved))

    def earlier(self) -> dict[str, Any] | None:
        """The record that the folder has."""
        if not self.has_results and not (self.folder / RECORD).exists():
            return None
        record = read_json(self.folder / RECORD, dict)
        if record.get("format") != RECORD_FORMAT or "settings" not in record:
            raise Error(f"{self.folder / RECORD} is not of this Lockstep. Choose another --output.")
        for name, checksum in self._checksums().items() if "dry_run" in record else ():
            if record["dry_run"].get(name, checksum) != checksum:
                raise Error(
                    f"{self.folder / name} was edited after the --dry_run, and would be "
                    "written again. Give its solver to trainer, or choose another --output."
                )
        return record

    def require_same_run(self, earlier: dict[str, Any]) -> None:
        for name, value in self.values["settings"].items():
            if (stored := earlier["settings"].get(name)) != value:
                was = "not given" if stored is None else json.dumps(stored)
                detail = ", by its contents" if name in CHECKSUMS else f", which was {was}"
                raise Error(
                    f"{self.folder} has another run. It differs in --{name}{detail}. To go "
                    "on with it, repeat its command. For a new run, choose another --output."
                )

    def write(self, is_dry_run: bool = False) -> None:
        values = self.values | ({"dry_run": self._checksums()} if is_dry_run else {})
        write_file(self.folder / RECORD, json.dumps(values, indent=2) + "\n")

    def _checksums(self) -> dict[str, int]:
        paths = (self.folder / name for name in EDITABLE)
        return {path.name: file_checksum([path]) for path in paths if path.exists()}
