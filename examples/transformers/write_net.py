"""Writes the prototxt for a Hugging Face checkpoint of ViT, CLIP or GPT-2.

Lockstep reads the weights straight from the checkpoint's folder.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import architectures
from checkpoint import Checkpoint, CheckpointError
from net_writer import NetWriter

MODEL_OPTIONS = {
    "vit": [],
    "clip": ["tower"],
    "clip_vision_model": [],
    "clip_text_model": [],
    "gpt2": ["tokens", "last_token", "train", "dropout"],
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or a name on the hub")
    parser.add_argument("prototxt", type=Path)
    parser.add_argument("--tower", choices=["image", "text"], help="CLIP: which of its two nets")
    parser.add_argument("--tokens", type=int, help="GPT-2: the usual length of an input")
    parser.add_argument(
        "--last_token", action="store_true", default=None, help="GPT-2: only that token's logits"
    )
    parser.add_argument("--train", metavar="LIST", help="GPT-2: train on these HDF5 files")
    parser.add_argument("--dropout", type=float, help="with --train: replaces the checkpoint's")
    options = parser.parse_args()
    if options.train and (options.last_token or options.tokens is not None):
        parser.error("--last_token and --tokens are for inference, and do not go with --train")
    if options.dropout is not None and not (options.train and 0 <= options.dropout < 1):
        parser.error("--dropout goes with --train, and must be at least 0 and below 1")
    return options


def net_for(checkpoint: Checkpoint, options: argparse.Namespace) -> NetWriter:
    config = checkpoint.config
    model = config.get("model_type", "")
    if model not in MODEL_OPTIONS:
        raise config.unsupported(
            "model_type", f"The supported ones are {', '.join(MODEL_OPTIONS)}."
        )
    for name in (name for names in MODEL_OPTIONS.values() for name in names):
        if getattr(options, name) is not None and name not in MODEL_OPTIONS[model]:
            raise config.unsupported("model_type", f"Leave out --{name}, which is for another.")
    if model == "vit":
        return architectures.vit(checkpoint)
    if model == "gpt2" and options.train:
        return architectures.gpt2_training(checkpoint, options.train, options.dropout)
    if model == "gpt2":
        return architectures.gpt2(checkpoint, options.tokens, bool(options.last_token))
    if model == "clip_vision_model" or options.tower == "image":
        return architectures.clip_image(checkpoint)
    if model == "clip_text_model" or options.tower == "text":
        return architectures.clip_text(checkpoint)
    raise config.unsupported("model_type", "Choose a net with --tower image or --tower text.")


def main() -> None:
    options = parse_options()
    output = options.prototxt
    try:
        checkpoint = Checkpoint(options.checkpoint)
        text = str(net_for(checkpoint, options).net).encode()
        output.parent.mkdir(parents=True, exist_ok=True)
        if output.exists() and output.read_bytes() != text:
            print(f"The file that was there is now {output.replace(f'{output}.old')}")
        output.write_bytes(text)
    except (CheckpointError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {output}. Its weights are {checkpoint.folder}")


if __name__ == "__main__":
    main()
