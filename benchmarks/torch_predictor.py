"""A PyTorch script that goes from JPEG files to a .npy, and the ways in which it can be tuned."""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.fx.experimental.optimization import fuse
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms
from torchvision.transforms import v2

from torch_loader import decoded

RESIZE = 256
SIDE = 224
MEAN = [0.485, 0.456, 0.406]
DEVIATION = [0.229, 0.224, 0.225]

Forward = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Tuning:
    mode: str
    decoder: str
    batch_size: int
    workers: int

    def __str__(self) -> str:
        return f"{self.mode}, {self.decoder}, batch {self.batch_size}, {self.workers} workers"


def image_folders(folder: Path) -> dict[str, datasets.ImageFolder]:
    with_pillow = [
        transforms.Resize(RESIZE),
        transforms.CenterCrop(SIDE),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, DEVIATION, inplace=True),
    ]
    with_tensors = [
        v2.Resize(RESIZE),
        v2.CenterCrop(SIDE),
        v2.ToDtype(torch.float32),
        v2.Normalize([255 * x for x in MEAN], [255 * x for x in DEVIATION], inplace=True),
    ]
    return {
        "v2 on tensors": datasets.ImageFolder(folder, v2.Compose(with_tensors), loader=decoded),
        "Pillow": datasets.ImageFolder(folder, transforms.Compose(with_pillow)),
    }


def optimized(module: nn.Module, mode: str, device: str) -> Forward:
    """Both modes fold batch norm, and keep maps channels-last."""
    folded = fuse(copy.deepcopy(module)).to(device, memory_format=torch.channels_last)
    if mode == "torch.compile":
        folded = torch.compile(folded, dynamic=False, options={"freezing": True})
    forward: Forward = folded
    return forward


class TorchPredictor:
    def __init__(self, module: nn.Module, folder: Path, modes: Sequence[str], gpu: bool) -> None:
        warnings.filterwarnings("ignore", "This DataLoader will create")
        torch.set_float32_matmul_precision("high" if gpu else "highest")
        torch.backends.cudnn.benchmark = True
        self.device = "cuda" if gpu else "cpu"
        self.images = image_folders(folder)
        self.forwards = {mode: optimized(module, mode, self.device) for mode in modes}

    def images_per_second(self, tuning: Tuning, count: int, output: Path) -> float:
        """Leaves out the start of Python, and loading, compiling and warming up the net."""

        def forward(batch: torch.Tensor) -> torch.Tensor:
            batch = batch.to(self.device, non_blocking=True, memory_format=torch.channels_last)
            return self.forwards[tuning.mode](batch).to("cpu", non_blocking=True)

        loader = DataLoader(
            Subset(self.images[tuning.decoder], range(count)),
            tuning.batch_size,
            num_workers=tuning.workers,
            pin_memory=self.device == "cuda",
        )
        with torch.no_grad():
            for size in {min(tuning.batch_size, count), count % tuning.batch_size} - {0}:
                for _ in range(2):
                    forward(torch.zeros(size, 3, SIDE, SIDE))
            start = time.perf_counter()
            rows = [forward(batch) for batch, _ in loader]
        if self.device == "cuda":
            torch.cuda.synchronize()
        np.save(output, torch.cat(rows).numpy())
        return count / (time.perf_counter() - start)
