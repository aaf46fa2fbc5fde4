"""`embed`, which turns images or texts into vectors."""

from __future__ import annotations

import argparse
import itertools
import re
import shutil
from functools import partial
from pathlib import Path

from lockstep import Error, _core, models
from lockstep.commands import captions
from lockstep.commands.flags import Device
from lockstep.commands.output_folder import claimed
from lockstep.commands.predictions import MANIFEST, NetFiles, parts_of, predict
from lockstep.commands.ranks import on_root
from lockstep.commands.texts import JSON_LINES, TABLES, read_texts, write_token_lines

EMBEDDINGS, TEXT_EMBEDDINGS = "embeddings", "text_embeddings"
IMAGE_JOB, CAPTION_JOB = ".images", ".captions"  # The predictor's folders within the output.


def holds_texts(path: Path, model: models.PretrainedModel) -> bool:
    """For a model that takes both, a list or a table has images if most of its first rows do."""
    if not (model.embeds_images and model.embeds_texts):
        return model.embeds_texts
    if path.suffix.lower() in JSON_LINES:
        return True
    if not path.is_file() or path.suffix.lower() not in (".txt", *TABLES):
        return False
    with path.open(errors="replace") as file:
        rows = [re.findall(r"[^\s,;\"]+", line) for line in itertools.islice(file, 16)]
    are_images = [any(map(_core.has_image_extension, map(Path, row))) for row in rows if row]
    images, others = are_images.count(True), are_images.count(False)
    # In a table, one of the other rows is the header.
    return images < others if path.suffix.lower() in TABLES else images <= others


def prepare(options: argparse.Namespace, scratch: Path) -> tuple[NetFiles, Path, bool]:
    """Returns the net, what it reads, and whether the model could embed its images' captions."""
    model, prototxt = models.load(options.model), scratch / "net.prototxt"
    if not holds_texts(options.input, model):
        kind = options.input.suffix.lower()
        if kind in JSON_LINES or (options.text_column and not model.embeds_texts):
            raise Error(f"{options.model} cannot embed texts. Give it images.")
        if options.text_column and kind not in TABLES:
            raise Error(f"{options.input} has no columns. Leave out --text_column.")
        model.require_preprocessing()
        net = NetFiles.write(model.image_embedder(), prototxt, EMBEDDINGS)
        return net, options.input, model.embeds_texts
    if options.input.is_dir():
        raise Error(f"{options.model} embeds texts, and no folder of images. Give it a file.")
    if options.layout:
        raise Error(f"--layout {options.layout} is for images. Leave it out for texts.")
    net, tokens = (
        NetFiles.write(model.text_embedder(), prototxt, EMBEDDINGS),
        scratch / "texts.jsonl",
    )
    records = read_texts(options.input, options.text_column)
    if not write_token_lines(records, model.text_encoder(), tokens):
        raise Error(f"{options.input} has no texts.")
    return net, tokens, False


def run(options: argparse.Namespace) -> None:
    device, output, for_index = Device.from_flags(options), options.output, bool(options.layout)
    if for_index:  # Only this layout needs pyarrow.
        from lockstep.commands import clip_retrieval
    folder = output / IMAGE_JOB if for_index else output
    run_net = partial(
        predict,
        device=device,
        model=options.model,
        unit_halves=for_index,
        tensor_parallel=options.tensor_parallel,
    )
    with claimed(output, IMAGE_JOB if for_index else MANIFEST) as scratch:
        net, inputs, takes_captions = on_root(lambda: prepare(options, scratch))
        run_net(net, inputs, folder)
        tokens, texts = scratch / "captions.jsonl", list[str]()  # Only rank 0 fills the list.

        def prepare_captions() -> NetFiles | None:
            shutil.rmtree(output / TEXT_EMBEDDINGS, ignore_errors=True)  # Its rows may have moved.
            parts = list(parts_of(folder, EMBEDDINGS))
            texts.extend(captions.read(parts, options.input, options.text_column) or ())
            return captions.prepare(options.model, texts, tokens, EMBEDDINGS) if texts else None

        if text_net := takes_captions and on_root(prepare_captions):
            run_net(text_net, tokens, output / CAPTION_JOB)

        def conclude() -> None:
            net.prototxt.replace(folder / net.prototxt.name)
            images = list(parts_of(folder, EMBEDDINGS))
            of_texts = parts_of(output / CAPTION_JOB, EMBEDDINGS)
            vectors = captions.by_part(images, of_texts) if texts else None
            if for_index:
                clip_retrieval.write(output, scratch, images, texts, vectors)
            elif vectors:
                captions.write(output / TEXT_EMBEDDINGS, scratch, images, vectors)

        on_root(conclude)
