"""Makes the nets that inference is timed on, with the same weights in each side's format."""

from __future__ import annotations

import functools
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from flags import TOP
from measurement import run
from nets import IMAGE_NETS
from prototxt import deploy_text

IMAGE_SHAPE = (3, 224, 224)


@dataclass(frozen=True)
class ModelFiles:
    """One net with random weights, in each side's format. Each is made when first asked for."""

    name: str
    work: Path

    def _cached(self, kind: str, write: Callable[[Path], None]) -> Path:
        folder = self.work / self.name / kind
        if not folder.exists():
            print(f"{self.name}: writing {folder}", file=sys.stderr)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (partial := Path(scratch, kind)).mkdir()
                write(partial)
                partial.rename(folder)
        return folder

    def weights(self) -> Path:
        write = write_convnet if self.name in IMAGE_NETS else write_transformer
        return self._cached("weights", functools.partial(write, self.name))

    def prototxt(self, *flags: str) -> Path:
        """`flags` are those of examples/transformers/write_net.py."""
        weights = self.weights()
        path = weights.with_name("net.prototxt")
        if self.name in IMAGE_NETS:
            path.write_text(deploy_text(IMAGE_NETS[self.name]))
        else:
            script = TOP / "examples/transformers/write_net.py"
            run([sys.executable, str(script), str(weights), str(path), *flags], threads=1)
        return path

    def module(self, attention: str = "sdpa") -> Any:
        import torch

        if self.name in IMAGE_NETS:
            from torch_module import make_module

            module = make_module(IMAGE_NETS[self.name].layers)
            module.load_state_dict(torch.load(self.weights() / "module.pt"))
            return module.eval()
        import transformers

        module = transformers.ViTForImageClassification.from_pretrained(
            self.weights(), attn_implementation=attention
        )
        for parameter in module.parameters():  # Mapped from the file, they are not aligned.
            parameter.data = parameter.data.clone()
        module.register_forward_hook(lambda _module, _inputs, output: output.logits)
        return module.eval()

    def onnx(self) -> Path:
        def write(folder: Path) -> None:
            import torch

            torch.onnx.export(
                self.module("eager"),  # The export of sdpa adds passes that look for NaN.
                (torch.zeros(2, *IMAGE_SHAPE),),
                folder / "model.onnx",
                input_names=["images"],
                dynamic_shapes=[{0: "batch"}],
                verbose=False,
            )

        return self._cached("onnx", write) / "model.onnx"


def write_transformer(name: str, folder: Path) -> None:
    """The defaults of `transformers` are ViT-B/16 and the smallest GPT-2."""
    import torch
    import transformers

    torch.manual_seed(1)
    if name == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    else:
        model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    model.save_pretrained(folder)


def write_convnet(name: str, folder: Path) -> None:
    import torch
    from safetensors.torch import save_file

    from torch_module import caffe_blobs, make_module

    torch.manual_seed(1)
    module = make_module(IMAGE_NETS[name].layers).requires_grad_(False)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.uniform_(0.2, 0.8)
            layer.bias.uniform_(0, 0.5)
            layer.momentum = 1
    # True statistics keep the blobs at the size that a trained net's have.
    module.train()(torch.from_numpy(random_images(4)))
    save_file(caffe_blobs(module), folder / "model.safetensors")
    torch.save(module.state_dict(), folder / "module.pt")


def random_images(count: int) -> Any:
    return np.random.default_rng(count).standard_normal((count, *IMAGE_SHAPE), np.float32)
