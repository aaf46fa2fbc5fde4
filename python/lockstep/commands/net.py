"""`net`, which writes a pretrained model as a prototxt."""

from __future__ import annotations

import argparse

from lockstep import Error, models
from lockstep._files import check_output
from lockstep.models.network import net_text


def usual_task(model: models.PretrainedModel) -> str:
    if any(f"{head}.weight" in model.checkpoint for head in model.heads):
        return "classifier"
    if model.embeds_images and model.embeds_texts:
        raise Error("it has two nets. Give --task image_embedder or --task text_embedder.")
    if model.embeds_images or model.embeds_texts:
        return "image_embedder" if model.embeds_images else "text_embedder"
    return "language_model"


def run(options: argparse.Namespace) -> None:
    model, prototxt = models.load(options.model), options.output
    network = getattr(model, options.task or usual_task(model))()
    check_output(prototxt, [])
    own_weights = prototxt.with_suffix(".safetensors")
    is_new = not prototxt.exists() or prototxt.read_bytes() == net_text(network.net).encode()
    if not is_new or (isinstance(network.weights, dict) and own_weights.exists()):
        taken = own_weights if is_new else prototxt
        raise Error(f"{taken} exists. Remove it, or choose another --output.")
    print(f"Wrote {prototxt}. Its weights are {network.write(prototxt)}")
