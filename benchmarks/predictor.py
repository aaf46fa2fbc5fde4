"""Times predictor and a PyTorch DataLoader script, from a folder of JPEGs to a .npy of scores."""

from __future__ import annotations

import argparse
import shutil
import statistics
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import flags
import machine
import report
from description import Net
from measurement import Measurement, MeasurementError, interleaved, run, run_benchmark
from nets import IMAGE_NETS
from prototxt import deploy_text

try:
    import numpy as np
    import torch
    from safetensors.torch import save_file
    from torch import nn

    import photos
    from torch_module import caffe_blobs, make_module
    from torch_predictor import DEVIATION, MEAN, RESIZE, SIDE, TorchPredictor, Tuning, image_folders
except ImportError as missing:
    sys.exit(f"{missing}. Install benchmarks/requirements.txt.")

PHOTOS = 128
MODES = ["eager", "torch.compile"]
# The sides round pixels differently, which moves the scores by this share of their length at most.
TOLERANCE = 0.01


def write_images(folder: Path, count: int) -> None:
    """Copies cost a decoder as much as new photos, and are far quicker to make."""
    originals = folder.with_name("photos")
    photos.write_photos(originals, min(count, PHOTOS))
    files = sorted(originals.glob("*/*.jpg"))
    (folder / "all").mkdir(parents=True)
    for number in range(count):
        shutil.copy(files[number % len(files)], folder / "all" / f"{number:08}.jpg")


def calibrated_module(net: Net, folder: Path) -> nn.Module:
    """Random weights, with statistics that keep the activations of a usual size."""
    torch.manual_seed(1)
    module = make_module(net.layers)
    images = image_folders(folder)["Pillow"]
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.constant_(layer.weight, 0.5)
            nn.init.constant_(layer.bias, 0.5)
    with torch.no_grad():
        module(torch.stack([images[i][0] for i in range(min(len(images), 8))]))
    return module.eval()


def lockstep_rate(options: argparse.Namespace, scratch: Path) -> float:
    """Counts the whole process, with its start and the loading of the net."""
    shutil.rmtree(scratch / "out", ignore_errors=True)
    settings = {
        "model": scratch / "net.prototxt",
        "weights": scratch / "net.safetensors",
        "input": scratch / "images",
        "output": scratch / "out",
        "resize": RESIZE,
        "mean": ",".join(map(str, MEAN)),
        "std": ",".join(map(str, DEVIATION)),
    }
    command = [options.predictor, "--round_crop", "--gpu=0" if options.gpu else "--cpu"]
    command += [f"--{name}={value}" for name, value in settings.items()]
    command += [f"--batch_size={options.batch_size}"] if options.batch_size else []
    start = time.perf_counter()
    run(command, threads=len(machine.usable_cores()))
    return float(options.images / (time.perf_counter() - start))


def tune(script: TorchPredictor, options: argparse.Namespace, output: Path) -> Tuning:
    """Tries the values of one setting after another, and keeps the fastest."""
    cores = len(machine.usable_cores())
    choices: dict[str, list[Any]] = {
        "mode": options.modes,
        "batch_size": [128, 256] if options.gpu else [8, 2, 32],
        "workers": sorted({0, max(cores // 2, 1), cores}, reverse=True),
        "decoder": list(script.images),
    }
    best = Tuning(**{name: values[0] for name, values in choices.items()})
    rates: dict[Tuning, float] = {}
    for name, values in choices.items():
        for trial in [replace(best, **{name: value}) for value in values]:
            if trial not in rates:
                rates[trial] = script.images_per_second(trial, max(options.images // 4, 1), output)
                print(f"Trial, {trial}: {rates[trial]:,.1f}", file=sys.stderr)
        best = max(rates, key=rates.__getitem__)
    return best


def check_scores(scratch: Path) -> float:
    ours = np.concatenate([np.load(path) for path in sorted(scratch.glob("out/*/*.npy"))])
    theirs = np.load(scratch / "torch.npy")
    difference = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    if not difference < TOLERANCE:
        raise MeasurementError(f"The scores differ by {difference:.1%} of their length.")
    return difference


def row_of(net: Net, options: argparse.Namespace, scratch: Path) -> list[str]:
    module = calibrated_module(net, scratch / "images")
    (scratch / "net.prototxt").write_text(deploy_text(net))
    save_file(caffe_blobs(module), scratch / "net.safetensors")
    script = TorchPredictor(module, scratch / "images", options.modes, options.gpu)
    tuning = tune(script, options, scratch / "torch.npy")
    sides: dict[str, Measurement] = {
        "Lockstep": partial(lockstep_rate, options, scratch),
        "PyTorch": partial(script.images_per_second, tuning, options.images, scratch / "torch.npy"),
    }
    ours, theirs = interleaved(sides, options.rounds).values()
    cells = [
        f"{statistics.median(x):,.1f} ({min(x):,.1f} to {max(x):,.1f})" for x in (ours, theirs)
    ]
    ratio = statistics.median(ours) / statistics.median(theirs)
    return [net.name, *cells, f"{ratio:.2f}", str(tuning), f"{check_scores(scratch):.2%}"]


def compare(options: argparse.Namespace, scratch: Path) -> None:
    torch.set_num_threads(len(machine.usable_cores()))
    write_images(scratch / "images", options.images)
    header = [
        "Net",
        "predictor, images/s",
        "PyTorch",
        "Ratio",
        "PyTorch's best",
        "Scores differ by",
    ]
    rows = [row_of(IMAGE_NETS[name], options, scratch) for name in options.nets]
    setup = {
        "Images": f"{options.images} generated JPEGs, resized to {RESIZE}, cropped to {SIDE}",
        **report.setup_of("torch", "torchvision", "pillow", gpu=options.gpu),
        "Rounds": f"{options.rounds}. Only predictor's time includes starting up",
    }
    print(report.table([header, *rows], setup))


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, ["resnet50", "mobilenet_v2"])
    parser.add_argument(
        "--modes", nargs="+", choices=MODES, default=MODES, help="PyTorch's, to try"
    )
    parser.add_argument("--images", type=flags.count, default=512, help="JPEGs in a measurement")
    flags.add_rounds(parser, 3)
    parser.add_argument("--batch_size", type=flags.count, help="predictor's, if not its default")
    parser.add_argument("--gpu", action="store_true", help="use GPU 0; give many more --images")
    flags.add_program(parser, "predictor")
    options = parser.parse_args()
    run_benchmark(lambda scratch: compare(options, scratch))


if __name__ == "__main__":
    main()
