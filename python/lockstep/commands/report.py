"""A fine-tuning run's report, as one HTML file. All that comes from the user is escaped."""

from __future__ import annotations

import argparse
import base64
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lockstep._arrays import Array
from lockstep._files import printable, write_file
from lockstep.commands.charts import Curve, line_chart
from lockstep.commands.examples import Examples
from lockstep.commands.predictions import verdict
from lockstep.models.model import Task

MOST_MISTAKES, PICTURE_SIDE = 24, 300
MOST_MATRIX_CLASSES = 30


def read_curves(metrics: Path) -> dict[str, Curve]:
    """A later line replaces an earlier one of its step, which a resumed run has repeated."""
    curves: dict[str, Curve] = defaultdict(dict)
    for text in metrics.read_bytes().splitlines() if metrics.exists() else ():
        with suppress(ValueError):  # A kill may have cut the line short.
            line = json.loads(text)
            for name, value in line.items():
                if value is not None:
                    curves[name][line["iteration"]] = value
    return curves


def table(header: Sequence[str], rows: Iterable[tuple[str, Iterable[str]]], kind: str = "") -> str:
    """A row is its name, and its cells as HTML."""
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>" for name, cells in rows)
    return (
        f'<div class="scrolls"><table class="{kind}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def cells(*texts: object) -> list[str]:
    return [f"<td>{text}</td>" for text in texts]


def percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


class Validation:
    """How the model did on the images that it did not train on."""

    def __init__(self, examples: Examples, scores: Array) -> None:
        self.examples, self.scores = examples, scores.astype(float)
        self.task, self.names, self.targets = examples.task, examples.names, examples.targets

    def summary(self) -> str:
        count = len(self.examples)
        if self.task is Task.REGRESSION:
            result = f"Mean absolute error {np.abs(self.scores - self.targets).mean():.4g}"
        elif self.task is Task.MULTILABEL:
            right, predicted, present = self._counts()
            seen = predicted + present > 0
            f1 = (2 * right[seen] / (predicted + present)[seen]).sum()
            result = f"Mean F1 {percent(f1, seen.sum())}"
        else:
            result = f"Accuracy {percent(self._counts()[0].sum(), count)}"
        return f"{result} on {count} validation images."

    def sections(self) -> dict[str, str]:
        if self.task is Task.REGRESSION:
            return {"Targets": self._errors(), "Worst mistakes": self._mistakes()}
        is_classes = self.task is Task.CLASSES
        return {
            "Classes" if is_classes else "Labels": self._precision_and_recall(),
            "Confusion matrix": self._matrix() if is_classes else self._matrix_of_labels(),
            "Worst mistakes": self._mistakes(),
        }

    def _counts(self) -> tuple[Array, Array, Array]:
        """For each class, the images that are rightly predicted, predicted and present."""
        if self.task is Task.MULTILABEL:
            predicted, present = self.scores > 0, self.targets > 0
            return (predicted & present).sum(0), predicted.sum(0), present.sum(0)
        best = self.scores.argmax(1)
        groups = best[best == self.targets], best, self.targets
        right, predicted, present = (np.bincount(x, minlength=len(self.names)) for x in groups)
        return right, predicted, present

    def _precision_and_recall(self) -> str:
        rows = (
            (name, cells(percent(right, predicted), percent(right, present), present))
            for name, right, predicted, present in zip(self.names, *self._counts())
        )
        return table(["", "Precision", "Recall", "Images"], rows)

    def _errors(self) -> str:
        def row(errors: Array, targets: Array) -> list[str]:
            explained = f"{1 - np.mean(errors**2) / targets.var():.3f}" if targets.var() else "-"
            return cells(
                f"{np.abs(errors).mean():.4g}", f"{np.mean(errors**2) ** 0.5:.4g}", explained
            )

        rows = map(row, (self.scores - self.targets).T, self.targets.T)
        return table(["", "Mean absolute error", "Root mean square", "R²"], zip(self.names, rows))

    def _matrix(self) -> str:
        right, predicted, present = self._counts()
        confused = predicted + present - 2 * right
        shown = np.sort(np.argsort(-confused, kind="stable")[:MOST_MATRIX_CLASSES])
        best = self.scores.argmax(1)

        def cell(true: int, guess: int) -> str:
            count = int(((self.targets == true) & (best == guess)).sum())
            color = "36,104,180" if true == guess else "200,86,10"
            strength = 0.1 + 0.5 * count / present[true] if count else 0
            return f'<td style="background:rgba({color},{strength:.2f})">{count or ""}</td>'

        names = [self.names[i] for i in shown]
        rows = ([cell(true, guess) for guess in shown] for true in shown)
        note = f"<p>These {len(shown)} classes are confused most.</p>" * (len(shown) < len(right))
        return note + table(["true ↓ predicted →", *names], zip(names, rows), "matrix")

    def _matrix_of_labels(self) -> str:
        total = len(self.examples)
        rows = (
            (
                name,
                cells(right, present - right, guessed - right, total - guessed - present + right),
            )
            for name, right, guessed, present in zip(self.names, *self._counts())
        )
        return table(["", "Found", "Missed", "Wrongly given", "Rightly left out"], rows)

    def _badness(self) -> Array:
        """Above 0 for a mistake."""
        scores, targets = self.scores, self.targets
        if self.task is Task.REGRESSION:
            spread = targets.std(0)
            return (np.abs(scores - targets) / np.where(spread > 0, spread, 1)).mean(1)
        if self.task is Task.MULTILABEL:
            return np.maximum(scores * (1 - 2 * targets), 0).sum(1)
        return scores.max(1) - scores[np.arange(len(targets)), targets]

    def _truth(self, target: Array) -> str:
        if self.task is Task.CLASSES:
            return str(self.names[target])
        if self.task is Task.MULTILABEL:
            return ", ".join(self.names[i] for i in np.flatnonzero(target)) or "no label"
        return verdict(target, self.task, self.names)

    def _mistakes(self) -> str:
        badness, figures = self._badness(), []
        for i in np.argsort(-badness, kind="stable")[: min(MOST_MISTAKES, (badness > 0).sum())]:
            path = Path(self.examples.paths[i])
            truth = escape(self._truth(self.targets[i]))
            guess = escape(verdict(self.scores[i], self.task, self.names))
            name = escape(printable(str(Path(*path.parts[-2:]))))
            figures.append(
                f"<figure>{picture(path)}<figcaption><b>True:</b> {truth}<br><b>Predicted:</b> "
                f"{guess}<br><small>{name}</small></figcaption></figure>"
            )
        return f'<div class="pictures">{"".join(figures)}</div>' if figures else "<p>None.</p>"


def picture(path: Path) -> str:
    """Empty for an image that the engine reads, but Pillow does not."""
    jpeg = io.BytesIO()
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # As the engine does, it keeps the high 8 of 16 bits.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB")
            image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
            image.save(jpeg, "JPEG", quality=80)
    except (OSError, ValueError, Image.DecompressionBombError):
        return ""
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">'


def step_of(snapshot: Path) -> int:
    return int(re.findall(r"\d+", snapshot.name)[0])


def write_report(
    folder: Path, model: str, training: Examples, validation: Validation | None, snapshot: Path
) -> str:
    """Returns the result in a sentence."""
    summary = validation.summary() if validation else "No images were held out for validation."
    write_page(
        folder,
        f"{model}, fine-tuned on {training.source}",
        f"<b>{summary}</b> It was trained on {len(training)} images.",
        step_of(snapshot),
        validation.sections() if validation else {},
    )
    return summary


def write_text_report(
    folder: Path, options: argparse.Namespace, examples: int, held_out: int, snapshot: Path
) -> str:
    """Returns the result in a sentence."""
    losses, step = read_curves(folder / "metrics.jsonl")["test/loss"], step_of(snapshot)
    summary = "No examples were held out for validation."
    if step in losses:
        before = f", and {losses[0]:.4g} before training" if 0 in losses else ""
        summary = (
            f"The loss on {held_out} validation examples is {losses[step]:.4g} (perplexity "
            f"{math.exp(min(losses[step], 700)):.4g}){before}."
        )
        if losses[step] > losses.get(0, math.inf):
            summary += " Training has made the model worse. Try a lower --learning_rate."
    title = f"{options.model}, fine-tuned on {options.data}"
    write_page(folder, title, f"<b>{summary}</b> It was trained on {examples} examples.", step, {})
    return summary


def write_page(folder: Path, title: str, opening: str, step: int, more: dict[str, str]) -> None:
    """The opening and the further sections are HTML. `step` is that of the saved model."""
    curves = read_curves(folder / "metrics.jsonl")
    losses = {"training": curves["train/loss"], "validation": curves["test/loss"]}
    charts = line_chart("Loss", losses, step)
    for name, heading in (
        ("accuracy", "Accuracy"),
        ("f1", "Mean F1"),
        ("perplexity", "Perplexity"),
    ):
        charts += line_chart(heading, {"validation": curves[f"test/{name}"]}, step)
    charts += line_chart("Learning rate", {"training": curves["train/rate"]}, step)
    sections = {"Curves": f'<div class="charts">{charts}</div>', **more}
    title = escape(printable(title))
    write_file(
        folder / "report.html",
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{Path(__file__).with_suffix('.css').read_text()}</style>"
        f"<h1>{title}</h1><p>{opening} The saved "
        f"model is that of step {step}, at the dashed line"
        f"{', which validated best' if losses['validation'] else ''}.</p>"
        + "".join(f"<h2>{name}</h2>{html}\n" for name, html in sections.items())
        + "</html>\n",
    )
