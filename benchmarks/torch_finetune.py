"""Fine-tunes a timm model with PyTorch, on the split and with the recipe of a Lockstep run."""

from __future__ import annotations

import argparse
import csv
import itertools
import math
from pathlib import Path
from typing import Any

import timm
import torch
from google.protobuf import text_format
from lockstep.proto import caffe_pb2
from PIL import Image
from torchvision import transforms

import machine


class Table:
    def __init__(self, path: Path, transform: Any) -> None:
        with path.open() as file:
            self._rows, self._transform = list(csv.DictReader(file)), transform

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        row = self._rows[index]
        return self._transform(Image.open(row["path"]).convert("RGB")), int(row["label"])


def accuracy(model: Any, loader: Any) -> float:
    with torch.inference_mode():
        right = sum((model.eval()(x).argmax(1) == y).sum().item() for x, y in loader)
    return float(right / len(loader.dataset))


def train(name: str, run: Path, output: Path) -> float:
    """Returns the best accuracy. Like Lockstep, it saves its state at each test."""
    solver = text_format.Parse((run / "solver.prototxt").read_text(), caffe_pb2.SolverParameter())
    source = text_format.Parse((run / "net.prototxt").read_text(), caffe_pb2.NetParameter()).layer[
        0
    ]
    torch.manual_seed(solver.random_seed)
    classes = len(source.image_data_param.class_names)
    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=classes)
    torch.nn.init.normal_(model.get_classifier().weight, std=0.01)
    torch.nn.init.zeros_(model.get_classifier().bias)
    model = model.to(memory_format=torch.channels_last)

    testing = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    crop = transforms.RandomResizedCrop(
        source.transform_param.crop_size,
        (source.transform_param.random_resized_crop.min_area, 1),
        interpolation=testing.transforms[0].interpolation,
    )
    mirror = transforms.RandomHorizontalFlip()
    images = Table(run / "train.csv", transforms.Compose([crop, mirror, *testing.transforms[2:]]))
    batch, steps = solver.global_batch_size, solver.max_iter
    order = torch.utils.data.RandomSampler(images, num_samples=batch * steps)
    workers = len(machine.usable_cores()) // 2
    batches = torch.utils.data.DataLoader(images, batch, sampler=order, num_workers=workers)
    validation = torch.utils.data.DataLoader(Table(run / "validation.csv", testing), batch)

    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, solver.weight_decay), (False, 0))
    ]
    optimizer = torch.optim.AdamW(groups, solver.base_lr, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda i: min((i + 1) / solver.warmup_iter, 1) * (1 + math.cos(math.pi * i / steps)) / 2,
    )
    best = 0.0
    for step, (x, y) in zip(itertools.count(1), batches):
        optimizer.zero_grad()
        scores = model.train()(x.contiguous(memory_format=torch.channels_last))
        torch.nn.functional.cross_entropy(scores, y).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), solver.max_grad_norm)
        optimizer.step()
        schedule.step()
        if step % solver.test_interval == 0 or step == steps:
            best = max(best, accuracy(model, validation))
            torch.save([model.state_dict(), optimizer.state_dict()], output)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as timm/resnet18.a1_in1k")
    parser.add_argument("run", type=Path, help="the folder that `lockstep finetune` wrote")
    parser.add_argument("output", type=Path, help="the checkpoint to write")
    options = parser.parse_args()
    print(f"Accuracy {train(options.model, options.run, options.output):.1%}")


if __name__ == "__main__":
    main()
