"""Presents measured rates as a Markdown table or as JSON."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import machine
from measurement import Configuration


@dataclass
class Series:
    """One side's rates for one net and configuration, a value for each round."""

    net: str
    batch_size: int
    side: str
    configuration: Configuration
    steps: int
    rates: list[float]
    unit: str = "images/s"
    flops: float = 0  # For each image or token.

    @property
    def median(self) -> float:
        return statistics.median(self.rates)


def with_share(figure: str, flops: float, peak: float | None) -> str:
    """`flops` and `peak` are for a second."""
    return f"{figure} ({flops / peak:.0%})" if peak else figure


def peak_setup(peak: float | None) -> dict[str, str]:
    return {"Peak": f"{peak / 1e9:,.0f} GFLOP/s; shares of it are in brackets"} if peak else {}


def net_rows(results: list[Series], sides: list[str], peak: float | None) -> list[list[str]]:
    """Gives one net's row for each configuration, then one for each side's best."""
    rates: dict[str, dict[str, float]] = {}
    for series in results:
        rates.setdefault(str(series.configuration), {})[series.side] = series.median
    if len(rates) > 1:
        rates["**best**"] = {side: max(row[side] for row in rates.values()) for side in sides}
    first = results[0]
    return [
        [first.net, str(first.batch_size), first.unit, label]
        + [with_share(f"{row[side]:,.1f}", row[side] * first.flops, peak) for side in sides]
        + [f"{row[sides[0]] / row[rival]:.2f}" for rival in sides[1:]]
        for label, row in rates.items()
    ]


def as_markdown(results: list[Series], setup: dict[str, str], peak: float | None) -> str:
    sides = list(dict.fromkeys(series.side for series in results))
    ratios = [f"{sides[0]} / {rival}" for rival in sides[1:]]
    rows = [["Net", "Batch", "Unit", "Configuration", *sides, *ratios]]
    for net in dict.fromkeys(series.net for series in results):
        rows += net_rows([series for series in results if series.net == net], sides, peak)
    return table(rows, setup, labels=4)


def table(rows: list[list[str]], setup: dict[str, str], labels: int = 1) -> str:
    """The first row is the header. Columns after the labels hold figures, and the setup follows."""
    header, *body = rows
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    lines = ["| " + " | ".join(row) + " |" for row in (header, rule, *body)]
    return "\n".join([*lines, "", *(f"- {name}: {value}" for name, value in setup.items())])


def setup_of(*packages: str, gpu: bool = False) -> dict[str, str]:
    return {
        "CPU": machine.cpu_model(),
        "Cores": str(len(machine.usable_cores())),
        **({"GPU": machine.gpu_model()} if gpu else {}),
        **{package: version(package) for package in packages},
    }


def write_json(path: Path | None, results: list[Series], setup: dict[str, str]) -> None:
    entries = [{**asdict(series), "median": series.median} for series in results]
    if path:
        path.write_text(json.dumps({"setup": setup, "results": entries}, indent=2) + "\n")
