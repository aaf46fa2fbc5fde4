"""ResNet, with the names of timm and torchvision, or with those of transformers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from lockstep.models.checkpoint import Checkpoint
from lockstep.models.config import Config
from lockstep.models.image_model import TimmModel, TransformersImageModel
from lockstep.models.net_writer import RELU, NetWriter

Unit = tuple[str, str]  # The names of a convolution and of its batch norm.


@dataclass(frozen=True)
class ResNetNames:
    stem: Unit
    block: Callable[[int, int], str]  # By the numbers of its stage and itself, from 0.
    unit: Callable[[str, int], Unit]
    shortcut: Callable[[str], Unit]


TIMM_NAMES = ResNetNames(
    ("conv1", "bn1"),
    lambda stage, number: f"layer{stage + 1}.{number}",
    lambda block, i: (f"{block}.conv{i + 1}", f"{block}.bn{i + 1}"),
    lambda block: (f"{block}.downsample.0", f"{block}.downsample.1"),
)


@dataclass(frozen=True)
class Stage:
    blocks: int
    outputs: int
    bottleneck: int = 0  # The inner width of blocks of three convolutions. With 0 they have two.
    groups: int = 1
    stride: int = 2
    dilation: int = 1  # Its first block still has that of the stage before.


@dataclass(frozen=True)
class ResNet:
    stem: int
    stages: tuple[Stage, ...]
    names: ResNetNames = TIMM_NAMES
    has_small_stem: bool = False  # For small images: one 3x3 convolution, and no pooling.
    strides_first: bool = False  # Whether a bottleneck strides in its first convolution.
    drop_path: float = 0  # Of the last block. It rises from 0 in the first.

    @classmethod
    def measure(cls, checkpoint: Checkpoint, names: ResNetNames, first_stride: int) -> ResNet:
        """Takes the sizes from the tensors."""

        def has(unit: Unit) -> bool:
            return f"{unit[0]}.weight" in checkpoint

        def shape(unit: Unit) -> list[int]:
            return checkpoint.shape(f"{unit[0]}.weight")

        def count(block_of: Callable[[int], str]) -> int:
            return next(i for i in itertools.count() if not has(names.unit(block_of(i), 0)))

        def stage(number: int) -> Stage:
            first, middle, last = (names.unit(names.block(number, 0), i) for i in range(3))
            blocks, stride = count(lambda i: names.block(number, i)), 2 if number else first_stride
            if not has(last):
                return Stage(blocks, shape(middle)[0], stride=stride)
            inner = shape(first)[0]
            return Stage(blocks, shape(last)[0], inner, inner // shape(middle)[1], stride)

        stages = tuple(map(stage, range(max(count(lambda i: names.block(i, 0)), 1))))
        return cls(shape(names.stem)[0], stages, names)

    def dilated(self) -> ResNet:
        """The last two stages keep the map at an eighth of the image."""
        *early, third, fourth = self.stages
        late = replace(third, stride=1, dilation=2), replace(fourth, stride=1, dilation=4)
        return replace(self, stages=(*early, *late))

    def write(self, writer: NetWriter, x: str) -> str:
        """Goes from images to the last feature map."""
        kernel, stride = (3, 1) if self.has_small_stem else (7, 2)
        x = _normalized(writer, self.names.stem, x, self.stem, kernel, stride)
        x = writer.activation(x, RELU)
        if not self.has_small_stem:
            window = {"kernel_size": [3], "stride": [2], "pad": [1], "round_mode": "FLOOR"}
            x = writer.add("stem_pool", "Pooling", x, pooling_param=window)
        places = [(i, j) for i, stage in enumerate(self.stages) for j in range(stage.blocks)]
        for depth, (i, j) in enumerate(places):
            stage, before = self.stages[i], self.stages[i - 1] if i else Stage(0, self.stem)
            own = replace(stage, stride=1) if j else replace(stage, dilation=before.dilation)
            projects = j == 0 and (stage.stride > 1 or stage.outputs != before.outputs)
            drop_path = self.drop_path * depth / max(len(places) - 1, 1)
            x = self._block(writer, self.names.block(i, j), x, own, projects, drop_path)
        return x

    def _block(
        self, writer: NetWriter, block: str, x: str, stage: Stage, projects: bool, drop_path: float
    ) -> str:
        units = [(stage.outputs, 3), (stage.outputs, 3)]
        if stage.bottleneck:
            units = [(stage.bottleneck, 1), (stage.bottleneck, 3), (stage.outputs, 1)]
        strided = 1 if stage.bottleneck and not self.strides_first else 0
        y = x
        for i, (outputs, kernel) in enumerate(units):
            y = writer.activation(y, RELU) if i else y
            spread = (stage.groups, stage.dilation) if kernel > 1 else (1, 1)
            stride = stage.stride if i == strided else 1
            y = _normalized(writer, self.names.unit(block, i), y, outputs, kernel, stride, *spread)
        if projects:
            x = _normalized(writer, self.names.shortcut(block), x, stage.outputs, 1, stage.stride)
        y = writer.add(block, "Eltwise", writer.stochastic_depth(y, drop_path), x)
        return writer.activation(y, RELU)


def _normalized(
    writer: NetWriter,
    unit: Unit,
    x: str,
    outputs: int,
    kernel: int,
    stride: int,
    groups: int = 1,
    dilation: int = 1,
) -> str:
    window = {"kernel_size": [kernel], "stride": [stride], "pad": [kernel // 2 * dilation]}
    window |= {"dilation": [dilation]} if dilation > 1 else {}
    x = writer.convolution(unit[0], x, outputs, group=groups if groups > 1 else None, **window)
    return writer.batch_norm(unit[1], x)


RESNET20 = ResNet(16, (Stage(3, 16, stride=1), Stage(3, 32), Stage(3, 64)), has_small_stem=True)
RESNET50 = ResNet(
    64, (Stage(3, 256, 64, stride=1), Stage(4, 512, 128), Stage(6, 1024, 256), Stage(3, 2048, 512))
)


class TimmResNet(TimmModel):
    heads = ("fc",)
    learning_rate = 1e-3

    @staticmethod
    def describes(config: Config) -> bool:
        """Whether it is a plain ResNet, wide ResNet or ResNeXt."""
        free = {"layers", "channels", "base_width", "cardinality", "drop_path_rate", "num_classes"}
        fixed = {"global_pool": "avg", "in_chans": 3}
        arguments = {"global_pool": config.get("global_pool", "avg")} | config.get("model_args", {})
        name = config.get("architecture", "")
        return bool(re.fullmatch(r"resnet\d+|wide_resnet\d+_2|resnext\d+_\d+x\d+d", name)) and all(
            key in free or (key, value) in fixed.items() for key, value in arguments.items()
        )

    def features(self, writer: NetWriter, images: str) -> str:
        drop_path = self.config.part("model_args").get("drop_path_rate", 0.0)
        resnet = replace(ResNet.measure(self.checkpoint, TIMM_NAMES, 1), drop_path=drop_path)
        return writer.global_average(resnet.write(writer, images), "pre_logits")


class TransformersResNet(TransformersImageModel):
    heads = ("classifier.1",)
    learning_rate = 3e-4
    base, processor = "resnet.", "ConvNext"
    classifier_class, other_classes = "ResNetForImageClassification", ("ResNetModel",)

    def features(self, writer: NetWriter, images: str) -> str:
        def unit(module: str) -> Unit:
            return f"{module}.convolution", f"{module}.normalization"

        config, base = self.config, self.checkpoint.prefix(self.base)
        names = ResNetNames(
            unit(f"{base}embedder.embedder"),
            lambda stage, number: f"{base}encoder.stages.{stage}.layers.{number}",
            lambda block, i: unit(f"{block}.layer.{i}"),
            lambda block: unit(f"{block}.shortcut"),
        )
        config.require(hidden_act="relu")
        first_stride = 2 if config.get("downsample_in_first_stage", False) else 1
        resnet = replace(
            ResNet.measure(self.checkpoint, names, first_stride),
            strides_first=config.get("downsample_in_bottleneck", False),
        )
        return writer.global_average(resnet.write(writer, images), "pooler_output")
