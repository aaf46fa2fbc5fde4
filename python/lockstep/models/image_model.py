"""Models of images, and the two formats that they are stored in."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from lockstep import Error
from lockstep._files import staged
from lockstep.models.checkpoint import Tensors
from lockstep.models.config import Config
from lockstep.models.model import PretrainedModel, Task
from lockstep.models.net_writer import NetWriter
from lockstep.models.network import NEW, Network
from lockstep.models.preprocessing import Preprocessing, of_image_processor, of_timm, sides_of


class ImageModel(PretrainedModel):
    """A family says how its features are computed."""

    embeds_images = True

    def preprocessing(self) -> Preprocessing:
        raise NotImplementedError

    def features(self, writer: NetWriter, images: str) -> str:
        """Adds the layers up to what the head reads."""
        raise NotImplementedError

    def embedding(self, writer: NetWriter, images: str) -> str:
        return self.features(writer, images)

    def classifier(self, new_outputs: int | None = None, training: bool = False) -> Network:
        if training:
            self.require_trainable()
        writer, images = self._start()
        (head,) = self.heads
        features = self.features(writer, images)
        if new_outputs:
            writer.new_linear(head, features, new_outputs, top="logits")
        else:
            self.require_head()
            writer.linear(head, features, top="logits")
        return writer.network()

    def image_embedder(self) -> Network:
        writer, images = self._start()
        self.embedding(writer, images)
        return writer.network()

    def require_trainable(self) -> None:
        """Raises Error for a setting that only training could not follow."""

    def require_head(self) -> None:
        if not any(f"{head}.weight" in self.checkpoint for head in self.heads):
            raise Error(
                f"{self.checkpoint.name} has no classifier. `lockstep finetune` trains one, and "
                "`lockstep embed` needs none."
            )

    def save_classifier(
        self, folder: Path, trained: Tensors, task: Task, names: Sequence[str]
    ) -> None:
        source = self.checkpoint.tensors()
        tensors = {own: x for name, x in source.items() if (own := self._saved_name(name))}
        for name, tensor in trained.items():
            own = name.removeprefix(NEW)
            if own != name:
                tensors[self._saved_name(own)] = tensor
            elif name in source:
                tensors[self._saved_name(name)] = tensor.reshape(source[name].shape)
        with staged(folder / "model.safetensors") as weights:
            weights.write_bytes(save(tensors, {"format": "pt"}))
            for file, values in self._saved_settings(task, list(names)).items():
                weights.with_name(file).write_text(json.dumps(values, indent=2) + "\n")

    def _start(self) -> tuple[NetWriter, str]:
        writer, prepared = NetWriter(type(self).__name__, self.checkpoint), self.preprocessing()
        shape = [1, prepared.channels, *prepared.size]
        return writer, writer.input("pixel_values", shape, transform_param=prepared.transform)

    def _saved_name(self, tensor: str) -> str:
        """A tensor's name in a saved classifier. Empty if that has no such tensor."""
        return tensor

    def _saved_settings(self, task: Task, names: list[str]) -> dict[str, dict[str, Any]]:
        """The JSON files of a saved classifier."""
        raise NotImplementedError


class TransformersImageModel(ImageModel):
    heads: tuple[str, ...] = ("classifier",)
    base = ""  # What a classifier's tensors start with, but for its head's.
    classifier_class = ""
    other_classes: tuple[str, ...] = ()
    processor = ""  # The class of its image processor, if the file names none.

    @property
    def class_names(self) -> list[str]:
        names = self.config.get("id2label", dict[str, str]())
        if set(names) != set(map(str, range(len(names)))):
            raise self.config.unsupported("id2label", "It must number the classes from 0.")
        return [str(names[str(label)]) for label in range(len(names))]

    @property
    def image_config(self) -> Config:
        return self.config

    def preprocessing(self) -> Preprocessing:
        self.require_class(self.classifier_class, *self.other_classes)
        config, processor = self.image_config, self._image_processor()
        if not processor.values:
            size = sides_of(config, "image_size", 224)
            return Preprocessing(size, None, config.get("num_channels", 3))
        config.require(num_channels=3)
        return of_image_processor(processor, self.processor)

    def require_preprocessing(self) -> None:
        if not self._image_processor().values:
            raise Error(
                f"{self.checkpoint.name} has no preprocessor_config.json, which says how to "
                "prepare images. Save its image processor there too."
            )

    def require_own_size(self) -> None:
        """For a net whose table of positions fits only one size."""
        if sides_of(self.image_config, "image_size", 224) != (size := self.preprocessing().size):
            remedy = "Its image processor gives {}x{}.".format(*size)
            raise self.image_config.unsupported("image_size", remedy)

    def _image_processor(self) -> Config:
        folder = self.checkpoint.folder
        if (file := folder / "preprocessor_config.json").exists():
            return Config.read(file)
        return Config.read_if_any(folder / "processor_config.json").part("image_processor")

    def _saved_name(self, tensor: str) -> str:
        own = tensor.removeprefix(self.base)
        if own.startswith("pooler."):
            return ""
        return own if own.startswith("classifier.") else self.base + own

    def _saved_settings(self, task: Task, names: list[str]) -> dict[str, dict[str, Any]]:
        stale = ("num_labels", "torch_dtype", "_name_or_path")
        config = {key: value for key, value in self.config.values.items() if key not in stale}
        config |= {
            "architectures": [self.classifier_class],
            "dtype": "float32",
            "problem_type": task.value,
            "id2label": dict(enumerate(names)),
            "label2id": {name: label for label, name in enumerate(names)},
        }
        return {"config.json": config, "preprocessor_config.json": self._image_processor().values}


class TimmModel(ImageModel):
    @property
    def pretrained(self) -> Config:
        """Old files have these settings at the top."""
        has_part = "pretrained_cfg" in self.config.values
        return self.config.part("pretrained_cfg") if has_part else self.config

    @property
    def class_names(self) -> list[str]:
        names = self.config.values.get("label_names") or self.pretrained.values.get("label_names")
        return list(map(str, names)) if isinstance(names, list) else []

    def preprocessing(self) -> Preprocessing:
        return of_timm(self.pretrained)

    def _saved_settings(self, task: Task, names: list[str]) -> dict[str, dict[str, Any]]:
        def without(config: Config, *keys: str) -> dict[str, Any]:
            stale = ("label_names", "label_descriptions", "labels", "num_classes", *keys)
            return {key: value for key, value in config.values.items() if key not in stale}

        # Without a size for tests, timm takes the size that was trained.
        pretrained = without(self.pretrained, "test_input_size", "test_crop_pct", "label_offset")
        config = without(self.config) | {
            "num_classes": len(names),
            "label_names": names,
            "problem_type": task.value,
            "pretrained_cfg": pretrained | {"num_classes": len(names)},
        }
        if "model_args" in config:
            config["model_args"] = without(self.config.part("model_args"))
        return {"config.json": config}
