"""`finetune`, which trains a pretrained model on labelled images or on texts."""

from __future__ import annotations

import argparse
import importlib

from lockstep import Error, models
from lockstep.commands.ranks import on_root

IMAGE_FLAGS = ("task", "path_column", "label_columns", "no_augment", "balance")
TEXT_FLAGS = ("lora_rank", "lora_alpha", "lora_targets", "adapter", "merge", "max_length")


def run(options: argparse.Namespace) -> None:
    only_plans = bool(options.np or options.memory)
    if only_plans and not options.dry_run:
        raise Error("--np and --memory describe a --dry_run. mpirun or the launcher starts ranks.")

    def load() -> models.PretrainedModel:
        model = models.load(options.model)
        if model.learns_texts and only_plans:
            model.checkpoint.assume_shapes(model.tensor_shapes())
        elif not options.data or not options.output:
            raise Error("finetune needs --data and --output, or --dry_run with --np or --memory.")
        model.checkpoint.fetch()
        return model

    model = on_root(load)  # So rank 0 alone downloads it.
    kind, other_flags = ("text", IMAGE_FLAGS) if model.learns_texts else ("images", TEXT_FLAGS)
    for flag in other_flags:
        if getattr(options, flag):
            remedy = "" if model.learns_texts else " Texts need a Llama, Mistral, Qwen2 or Qwen3."
            raise Error(f"--{flag} does not suit {options.model}.{remedy}")
    importlib.import_module(f"lockstep.commands.finetune_{kind}").run(options, model)
