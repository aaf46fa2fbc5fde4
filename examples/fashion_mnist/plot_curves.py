"""Draws a run's training loss and test accuracy, from the metrics.jsonl of its --log_dir."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    lines = [json.loads(line) for line in options.metrics.read_text().splitlines()]

    figure, panels = pyplot.subplots(1, 2, figsize=(8, 2.6), layout="constrained")
    for panel, name, style in ((panels[0], "train/loss", "-"), (panels[1], "test/accuracy", "o-")):
        curve = {line["iteration"]: line[name] for line in lines if name in line}
        panel.plot(list(curve), list(curve.values()), style, markersize=3)
        panel.set(title=name, xlabel="iteration")
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
