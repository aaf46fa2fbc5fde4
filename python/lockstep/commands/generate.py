"""`generate`, which answers one prompt as a stream, or a file of prompts as a bulk job."""

from __future__ import annotations

import argparse
import dataclasses
from functools import cache

import lockstep
from lockstep import Error, _core
from lockstep._arrays import precision_named
from lockstep.commands import prompts
from lockstep.commands.flags import Device
from lockstep.commands.output_folder import claimed
from lockstep.commands.predictions import MANIFEST, ended_by_signals
from lockstep.commands.ranks import log, on_root, warn
from lockstep.models.generation_settings import GenerationSettings
from lockstep.models.language_model import LanguageModel


def stream_answer(
    options: argparse.Namespace, device: Device, model: LanguageModel, settings: GenerationSettings
) -> None:
    prompt = model.encode(options.prompt, chat=None)
    length = min(len(prompt) + settings.max_new_tokens, model.max_length)
    generator = lockstep.Generator(
        model,
        gpu=device.request,
        precision=device.precision,
        batch_size=1,
        max_length=length,
        cache_tokens=length,
        tensor_parallel=options.tensor_parallel,
        pipeline_parallel=options.pipeline_parallel,
    )
    copy, copies = generator.data_parallel
    if copies > 1:
        warn(
            f"One prompt needs only 1 of the {copies} copies of the model. To share it among all "
            "ranks, give --tensor_parallel or --pipeline_parallel."
        )
    if copy > 0:
        return
    prints = lockstep.rank() == 0
    with generator.stream(prompt, **dataclasses.asdict(settings)) as stream:
        for piece in stream:
            if prints:
                print(piece, end="", flush=True)
    if prints:
        print(flush=True)
    if stream.finish_reason == "length":
        is_cut = len(stream.token_ids) == settings.max_new_tokens
        limit = "--max_new_tokens" if is_cut else "the model's greatest length"
        log(f"The answer ends after {len(stream.token_ids)} tokens, at {limit}.")


def answer_file(
    options: argparse.Namespace, device: Device, model: LanguageModel, settings: GenerationSettings
) -> None:
    source, folder = options.input, options.output
    on_root(lambda: prompts.require_any(source, model))
    generator = _core.GeneratorOptions(
        gpu=None,
        threads=0,
        precision=precision_named(device.precision),
        batch_size=options.batch_size,
        max_length=None,
        cache_tokens=None,
        tensor_parallel=options.tensor_parallel,
        pipeline_parallel=options.pipeline_parallel,
    )
    with claimed(folder, MANIFEST) as scratch:
        net, tokens = scratch / "net.prototxt", scratch / "prompts.jsonl"
        weights, *adapter = on_root(lambda: model.write_net(net))
        model.tokenizer.now = cache(lambda: prompts.first_run_time(folder))
        with ended_by_signals():
            _core.generate(
                net,
                weights,
                source,
                folder,
                model=model.name,
                adapter=adapter[0] if adapter else None,
                tokens=tokens,
                tokenize=lambda: prompts.write_token_lines(source, model, tokens),
                detokenize=model.decode,
                request=model.request([], settings),
                device=device.request,
                generator=generator,
            )
        on_root(lambda: net.replace(folder / net.name))


def run(options: argparse.Namespace) -> None:
    if (options.prompt is None) == (options.input is None):
        raise Error("give either --prompt, or --input with --output.")
    if options.input and not options.output:
        raise Error("--input needs --output, the folder for the answers.")
    if options.output and not options.input:
        raise Error("the answer to --prompt is printed. Leave out --output.")
    device, model = Device.from_flags(options), LanguageModel(options.model, options.adapter)
    names = (field.name for field in dataclasses.fields(GenerationSettings))
    settings = model.settings(**{name: getattr(options, name) for name in names})
    (answer_file if options.input else stream_answer)(options, device, model, settings)
