"""The flags of the commands that start from a pretrained model."""

from __future__ import annotations

import argparse
import importlib
import os
from collections.abc import Callable
from pathlib import Path

from lockstep.commands.flags import AddCommand, add_device_flags, at_least, names

NET_TASKS = ("classifier", "image_embedder", "text_embedder", "language_model")


def _path(text: str) -> Path:
    """It must be UTF-8, since it is written into a prototxt."""
    if not text or os.fsencode(text).decode(errors="replace") != text:
        raise argparse.ArgumentTypeError("it must be a path, in UTF-8")
    return Path(text)


def _run(options: argparse.Namespace) -> None:
    # Imported here, so that --help and the other commands need none of their packages.
    importlib.import_module(f"lockstep.commands.{options.command}").run(options)


def _add_column_flags(flag: Callable[..., object]) -> None:
    flag("--path_column", default="", metavar="NAME", help="a table's column of paths")
    flag("--label_columns", type=names, default=[], metavar="A,B", help="by default all others")


def _add_finetune_flags(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument_group("the data").add_argument
    data(
        "--data",
        type=_path,
        help="images as class folders or a table, or texts and chats as JSON lines",
    )
    data(
        "--eval_data",
        type=_path,
        metavar="PATH",
        help="validation data of the same form, or none; by default a part of --data",
    )
    data("--no_shuffle", action="store_true", help="train in the order of the data")

    data = parser.add_argument_group("for images").add_argument
    data(
        "--task",
        choices=["classes", "multilabel", "regression"],
        help="what a table's labels are; by default their values tell",
    )
    _add_column_flags(data)
    data("--no_augment", action="store_true", help="no random crops and no mirroring")
    data(
        "--balance",
        choices=["weights", "sampling"],
        help="make rare classes count as much as common ones, in the loss or by drawing them more",
    )

    text = parser.add_argument_group("for texts").add_argument
    text("--lora_rank", type=at_least(1), metavar="N", help="train adapters, and not all weights")
    text("--lora_alpha", type=at_least(1e-6), metavar="X", help="by default twice the rank")
    text(
        "--lora_targets",
        type=names,
        default=[],
        metavar="A,B",
        help="such as q_proj,v_proj; by default all linear layers but the head",
    )
    text("--adapter", type=_path, metavar="FOLDER", help="go on training this adapter of PEFT's")
    text("--merge", action="store_true", help="also write the model with its adapters added")
    text("--max_length", type=at_least(2), metavar="N", help="cut examples to N tokens (2048)")

    recipe = parser.add_argument_group("the recipe")
    length, flag = recipe.add_mutually_exclusive_group().add_argument, recipe.add_argument
    length(
        "--epochs",
        type=at_least(0.0),
        metavar="N",
        help="by default 3 for texts and 10 for images, or enough for 100 steps",
    )
    length("--steps", type=at_least(1), metavar="N")
    flag("--batch_size", type=at_least(1), metavar="N", help="of all ranks (32 images, 8 texts)")
    flag(
        "--micro_batch_size",
        type=at_least(1),
        metavar="N",
        help="the most examples that a rank takes at once; by default as many as fit",
    )
    flag(
        "--learning_rate",
        type=at_least(0.0),
        metavar="X",
        help="by default the model's own, or 2e-4 with LoRA",
    )
    flag("--schedule", choices=["constant", "linear", "cosine"], default="cosine", help="(cosine)")
    flag("--warmup_steps", type=at_least(0), metavar="N", help="by default a tenth, up to 500")
    flag("--weight_decay", type=at_least(0.0), default=0.01, metavar="X", help="of matrices (0.01)")
    flag("--max_grad_norm", type=at_least(0.0), default=1.0, metavar="X", help="0 is off (1)")
    flag("--seed", type=at_least(0), default=0, metavar="N", help="(0)")
    flag(
        "--freeze",
        action="append",
        default=[],
        metavar="PATTERN",
        help="tensors that stay as they are, such as 'layer1.*'; '*' trains only the new head",
    )
    flag("--set", default="", metavar="FIELDS", help="for the solver, such as 'ema_decay: 0.99'")
    flag(
        "--shard",
        type=str.lower,
        choices=["none", "optimizer", "weights"],
        help="what each rank holds only its share of; by default the first that fits",
    )

    plan = parser.add_argument_group("without training").add_argument
    plan("--dry_run", action="store_true", help="write the net and the solver, and stop")
    plan("--np", type=at_least(1), metavar="N", help="print the plan for this many devices (1)")
    plan("--memory", type=at_least(1e-3), metavar="G", help="and for GPUs of this many GiB (80)")


def _add_generate_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--adapter", type=_path, metavar="FOLDER", help="a LoRA adapter, in PEFT's format")
    flag("--prompt", metavar="TEXT", help="print the answer to this text as it comes")
    flag("--input", type=Path, help='JSON lines that each have a "prompt", or "messages"')
    flag(
        "--batch_size",
        type=at_least(1),
        default=32,
        metavar="N",
        help="the most prompts that each copy of the model answers at once (32)",
    )

    flag = parser.add_argument_group("the answers; by default as the model says").add_argument
    flag("--max_new_tokens", type=int, metavar="N", help="the most tokens of an answer (256)")
    flag("--temperature", type=float, metavar="X", help="0 takes the likeliest token")
    flag("--top_k", type=int, metavar="K", help="sample from the K likeliest tokens; 0 is off")
    flag("--top_p", type=float, metavar="P", help="sample from the likeliest that add up to P")
    flag("--min_p", type=float, metavar="P", help="skip tokens under P times the likeliest one")
    flag("--repetition_penalty", type=float, metavar="X", help="1 is off")
    flag("--seed", type=int, metavar="N", help="(0)")


def _add_parallel_flag(parser: argparse.ArgumentParser, name: str, purpose: str) -> None:
    parser.add_argument(name, type=at_least(1), default=1, metavar="N", help=f"{purpose} (1)")


def add_commands(command: AddCommand) -> None:
    def model_command(name: str, purpose: str, output: str) -> argparse.ArgumentParser:
        parser = command(name, purpose)
        parser.add_argument("--model", required=True, help="a name on the hub, or a folder")
        is_required = name not in ("finetune", "generate")  # A plan, or one answer, is printed.
        parser.add_argument("--output", type=_path, required=is_required, help=output)
        parser.set_defaults(run=_run)
        return parser

    finetune = model_command(
        "finetune",
        "Trains a pretrained model on your images or texts.",
        "the run's folder; the same command resumes a stopped run",
    )
    _add_finetune_flags(finetune)

    folder = "the folder to write, to finish, or to bring up to date"
    images = "images as a folder, a list, a table or shards"
    predict = model_command("predict", "Classifies images.", folder)
    predict.add_argument("--input", type=Path, required=True, help=images)
    predict.add_argument(
        "--top_k", type=at_least(0), metavar="K", help="the best classes to list for each (5)"
    )
    _add_column_flags(predict.add_argument)

    embed = model_command("embed", "Turns images or texts into vectors.", folder)
    texts = "texts as lines, a table or JSON lines"
    embed.add_argument("--input", type=Path, required=True, help=f"{images}, or {texts}")
    embed.add_argument("--text_column", metavar="NAME", help="by default the one called text")
    embed.add_argument("--layout", choices=["clip-retrieval"], help="write what that tool indexes")

    generate = model_command("generate", "Answers prompts with a language model.", folder)
    _add_generate_flags(generate)
    for parser in (predict, embed, generate):
        _add_parallel_flag(parser, "--tensor_parallel", "ranks that share each layer's weights")
    _add_parallel_flag(generate, "--pipeline_parallel", "stages that the layers are divided into")
    for parser in (finetune, predict, embed, generate):
        add_device_flags(parser)

    net = model_command("net", "Writes a model's net for trainer or predictor.", "the prototxt")
    net.add_argument("--task", choices=NET_TASKS, help="by default what the model is made for")
