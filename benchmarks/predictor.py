"""Times predictor and a PyTorch DataLoader script, from a folder of JPEGs to a .npy of scores."""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import struct
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import machine
from description import Net
from lockstep_side import DEFAULT_TRAINER
from measurement import MeasurementError, run
from nets import NETS
from prototxt import LayerWriter, fields, layer_message, message

try:
    import numpy as np
    import torch
    from torch import nn

    import photos
    from loader import Measurement, measure
    from torch_module import make_module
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


def caffe_blobs(module: nn.Module) -> dict[str, torch.Tensor]:
    """Under the names that LayerWriter gives the same layers."""
    counts: Counter[str] = Counter()
    blobs = {}

    def add(stem: str, *tensors: torch.Tensor) -> None:
        counts[stem] += 1
        for number, tensor in enumerate(tensors):
            blobs[f"{stem}{counts[stem]}.{number}"] = tensor.detach()

    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            add("bn", layer.running_mean, layer.running_var, torch.ones(1))
            add("scale", layer.weight, layer.bias)
        elif isinstance(layer, (nn.Conv2d, nn.Linear)):
            add("conv" if isinstance(layer, nn.Conv2d) else "ip", *layer.parameters())
    return blobs


def write_model(net: Net, module: nn.Module, scratch: Path) -> None:
    writer = LayerWriter()
    writer.write(net.layers, "data")
    shape = message("input_param", message("shape", fields(dim=[1, 3, SIDE, SIDE])))
    lines = layer_message("data", "Input", [], ["data"], shape) + writer.lines
    (scratch / "net.prototxt").write_text("\n".join(lines) + "\n")

    header, data = {}, bytearray()
    for name, tensor in caffe_blobs(module).items():
        start = len(data)
        data += tensor.numpy().tobytes()
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    (scratch / "net.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def lockstep_rate(options: argparse.Namespace, scratch: Path) -> float:
    """Counts the whole process, with its start and the loading of the net."""
    shutil.rmtree(scratch / "out", ignore_errors=True)
    flags = {
        "model": scratch / "net.prototxt",
        "weights": scratch / "net.safetensors",
        "input": scratch / "images",
        "output": scratch / "out",
        "resize": RESIZE,
        "mean": ",".join(map(str, MEAN)),
        "std": ",".join(map(str, DEVIATION)),
    }
    command = [options.predictor, "--round_crop", "--gpu=0" if options.gpu else "--cpu"]
    command += [f"--{name}={value}" for name, value in flags.items()]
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


def compare(net: Net, options: argparse.Namespace, scratch: Path) -> str:
    module = calibrated_module(net, scratch / "images")
    write_model(net, module, scratch)
    script = TorchPredictor(module, scratch / "images", options.modes, options.gpu)
    tuning = tune(script, options, scratch / "torch.npy")
    sides: dict[str, Measurement] = {
        "Lockstep": partial(lockstep_rate, options, scratch),
        "PyTorch": partial(script.images_per_second, tuning, options.images, scratch / "torch.npy"),
    }
    ours, theirs = measure(sides, options.rounds).values()
    cells = [
        f"{statistics.median(x):,.1f} ({min(x):,.1f} to {max(x):,.1f})" for x in (ours, theirs)
    ]
    ratio = statistics.median(ours) / statistics.median(theirs)
    cells += [f"{ratio:.2f}", str(tuning), f"{check_scores(scratch):.2%}"]
    return f"| {net.name} | {' | '.join(cells)} |"


def report(options: argparse.Namespace, scratch: Path) -> None:
    torch.set_num_threads(len(machine.usable_cores()))
    write_images(scratch / "images", options.images)
    rows = [compare(NETS[name], options, scratch) for name in options.nets]
    print("| Net | predictor, images/s | PyTorch | Ratio | PyTorch's best | Scores differ by |")
    print("|---|---:|---:|---:|---|---:|", *rows, sep="\n")
    print(f"\n- Images: {options.images} generated JPEGs, resized to {RESIZE}, cropped to {SIDE}")
    print(f"- CPU: {machine.cpu_model()}, {len(machine.usable_cores())} cores")
    if options.gpu:
        print(f"- GPU: {machine.gpu_model()}")
    print("-", ", ".join(f"{name} {version(name)}" for name in ("torch", "torchvision", "pillow")))
    print(f"- Medians of {options.rounds} rounds. Only predictor's time includes starting up")


def main() -> None:
    names = ["resnet50", "mobilenet_v2"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--nets", nargs="+", choices=names, default=names, help="what to run")
    parser.add_argument(
        "--modes", nargs="+", choices=MODES, default=MODES, help="PyTorch's, to try"
    )
    parser.add_argument("--images", type=int, default=512, help="JPEGs in a measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements behind each median")
    parser.add_argument("--batch_size", type=int, help="predictor's, if not its default")
    parser.add_argument("--gpu", action="store_true", help="use GPU 0; give many more --images")
    parser.add_argument(
        "--predictor", default=str(DEFAULT_TRAINER.with_name("predictor")), help="Lockstep's"
    )
    options = parser.parse_args()
    if min(options.rounds, options.images) < 1:
        parser.error("--rounds and --images must be positive")
    if not shutil.which(options.predictor):
        parser.error(f"no predictor at {options.predictor}; run make, or name one with --predictor")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            report(options, Path(scratch))
    except (MeasurementError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
