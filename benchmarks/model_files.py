"""Makes the nets that are timed from files, with the same weights in each side's format."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import zoo
from description import Image, Net, Shape
from measurement import MeasurementError
from nets import IMAGE_NETS
from prototxt import deploy_text

IMAGE_SHAPE = (3, 224, 224)


class Sizes(NamedTuple):
    sample: Shape
    classes: int
    flops: float  # Of the convolutions and products in a sample's forward pass.


@dataclass(frozen=True)
class ModelFiles:
    """One net with random weights, in each side's format. Each is made when first asked for."""

    name: str
    work: Path

    def _cached(self, kind: str, write: Callable[[Path], None]) -> Path:
        folder = self.work.resolve() / self.name / kind
        if not folder.exists():
            print(f"{self.name}: writing {folder}", file=sys.stderr)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (partial := Path(scratch, kind)).mkdir()
                write(partial)
                partial.rename(folder)
        return folder

    def weights(self) -> Path:
        if zoo.library_of(self.name):
            return self.prototxt().with_suffix(".caffemodel")
        write = write_convnet if self.name in IMAGE_NETS else write_transformer
        return self._cached("weights", functools.partial(write, self.name))

    def prototxt(self, tokens: int | None = None) -> Path:
        """A language model's pipeline is balanced for `tokens`."""
        if zoo.library_of(self.name):
            return self._imported(self.onnx())
        weights = self.weights()
        path = weights.with_name("net.prototxt")
        if self.name in IMAGE_NETS:
            path.write_text(deploy_text(IMAGE_NETS[self.name]))
        else:
            from lockstep import models

            model = models.load(weights)
            (model.classifier() if model.heads else model.language_model(tokens)).write(path)
        return path

    def module(self, attention: str = "sdpa") -> Any:
        import torch

        if zoo.library_of(self.name):
            return zoo_module(self.name, attention)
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

    def sizes(self) -> Sizes:
        def write(folder: Path) -> None:
            sample = zoo.create(self.name)[1].sample.shape if zoo.library_of(self.name) else None
            sizes = measure_sizes(self.module(), sample or IMAGE_SHAPE)
            (folder / "sizes.json").write_text(json.dumps(sizes))

        return Sizes(*json.loads((self._cached("sizes", write) / "sizes.json").read_text()))

    def onnx(self) -> Path:
        def write(folder: Path) -> None:
            module = self.module("eager")  # The export of sdpa adds passes that look for NaN.
            self._export(module, folder, dynamic_shapes=[{0: "batch"}])

        return self._cached("inference", write) / "model.onnx"

    def training_net(self) -> Net:
        """Imports a model of timm or torchvision with its batch norms and dropouts training."""

        def write(folder: Path) -> None:
            self._export(self.module().train(), folder, optimize=False)

        sample, classes, _ = self.sizes()
        imported = self._imported(self._cached("training", write) / "model.onnx")
        return Net(self.name, Image(*sample), classes, zoo.BATCH_SIZE, (), imported=imported)

    def _export(self, module: Any, folder: Path, **options: Any) -> None:
        import torch

        images = torch.zeros(2, *self.sizes().sample)
        names = {"input_names": ["data"], "output_names": ["scores"]}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the training mode, which is meant.
            torch.onnx.export(
                module, (images,), folder / "model.onnx", verbose=False, **names, **options
            )

    def _imported(self, onnx: Path) -> Path:
        def write(folder: Path) -> None:
            import lockstep
            from lockstep.onnx import import_model

            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "PyTorch has folded")
                    import_model(onnx, folder / "net")
            except lockstep.Error as error:
                raise MeasurementError(str(error)) from None

        return self._cached(f"{onnx.parent.name}-{importer_digest()}", write) / "net.prototxt"


def importer_digest() -> str:
    """Changes with the importer's sources, so that no older importer's net is timed."""
    package = importlib.util.find_spec("lockstep")
    assert package and package.origin
    sources = sorted(Path(package.origin).parent.glob("onnx/importing/*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def measure_sizes(module: Any, sample: Shape) -> Sizes:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # The counter does not see into the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        scores = module(torch.zeros(1, *sample))
    return Sizes(sample, scores.shape[1], counter.get_total_flops())


def zoo_module(name: str, attention: str) -> Any:
    module, net = zoo.create(name)
    for layer in module.modules():
        if attention == "eager" and hasattr(layer, "fused_attn"):  # The switch of timm's layers.
            layer.fused_attn = False
    set_statistics(module, net.sample.shape)
    return module.eval()


def set_statistics(module: Any, sample: Shape) -> None:
    """True statistics in the batch norms keep the blobs at the size that a trained net's have."""
    import torch

    momenta = {
        x: x.momentum
        for x in module.modules()
        if hasattr(x, "running_mean") and hasattr(x, "momentum")
    }
    for layer in momenta:
        layer.momentum = 1
    with torch.no_grad():
        module.train()(torch.from_numpy(random_images(4, sample)))
    for layer, momentum in momenta.items():
        layer.momentum = momentum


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
    set_statistics(module, IMAGE_SHAPE)
    save_file(caffe_blobs(module), folder / "model.safetensors")
    torch.save(module.state_dict(), folder / "module.pt")


def random_images(count: int, sample: Shape = IMAGE_SHAPE) -> Any:
    return np.random.default_rng(count).standard_normal((count, *sample), np.float32)
