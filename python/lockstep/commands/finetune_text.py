"""Fine-tunes a language model, with LoRA or all its weights."""

from __future__ import annotations

import argparse
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from google.protobuf import text_format

import lockstep
from lockstep import Error, OutOfMemoryError, _core
from lockstep._files import require_file, write_file
from lockstep.commands.fitting import RunSolver, plan_lines
from lockstep.commands.flags import Device
from lockstep.commands.output_folder import claimed
from lockstep.commands.ranks import all_gather, log, on_root
from lockstep.commands.recipe import Defaults, Recipe
from lockstep.commands.report import write_text_report
from lockstep.commands.run_record import RECORD, RunRecord
from lockstep.commands.text_examples import UNSCORED, Tokenising
from lockstep.models import PretrainedModel
from lockstep.models.chat import ChatTokenizer
from lockstep.models.checkpoint import file_checksum, read_tensor, read_tensors
from lockstep.models.lora import Adapter
from lockstep.models.network import Message, net_text
from lockstep.models.text_model_files import save_text_model
from lockstep.proto import caffe_pb2

T = TypeVar("T")

DEFAULTS = Defaults(batch_size=8, epochs=3)
USUAL_MAX_LENGTH = 2048
LORA_LEARNING_RATE = 2e-4
STEPS_BETWEEN_LOG_LINES, TESTS_IN_A_RUN = 10, 10
CPU_PASS_TOKENS, GPU_PASS_TOKENS = 512, 2048  # Enough to keep the products efficient.
FIRST_CAPABILITY_WITH_BF16 = 80
TRAINING, VALIDATION = "train", "validation"


@dataclass(frozen=True)
class Passes:
    """How a rank takes its examples through the net. It changes no result."""

    tokens: int
    recompute: bool = False

    def __str__(self) -> str:
        recomputes = ", and recomputes its activations" if self.recompute else ""
        return f"Each rank takes up to {self.tokens} tokens at once{recomputes}"


def with_usual_precision(device: Device, capability: int) -> Device:
    """`capability` is the lowest of the ranks' GPUs, or 0 if a rank has none."""
    uses_gpu = device.uses_gpu is not False and capability > 0
    has_bf16 = uses_gpu and capability >= FIRST_CAPABILITY_WITH_BF16
    return replace(
        device,
        uses_gpu=uses_gpu or device.uses_gpu,
        precision=device.precision or ("BF16" if has_bf16 else None),
    )


class TextRun:
    """Each rank has one, and all of them make each call together."""

    def __init__(self, options: argparse.Namespace, model: PretrainedModel, device: Device) -> None:
        self.options, self.model, self.device = options, model, device
        self.recipe = Recipe.from_flags(options, DEFAULTS)
        self.max_length = options.max_length or min(USUAL_MAX_LENGTH, model.max_tokens)
        if self.max_length > model.max_tokens:
            raise Error(f"--max_length passes the {model.max_tokens} tokens that the model takes.")
        self.network = model.language_model()
        self.adapter = on_root(self._choose_adapter)
        if self.adapter:
            self.adapter.attach(self.network)
        self.network.freeze(self.recipe.frozen_tensors(self.network, heads=()))
        self.network.store_frozen_as(model.checkpoint.types)
        self.recipe.changes()  # Its mistakes are better told before any file is written.

    def _choose_adapter(self) -> Adapter | None:
        options = self.options
        if not options.lora_rank and not options.adapter:
            for flag in ("lora_alpha", "lora_targets", "merge"):
                if getattr(options, flag):
                    raise Error(f"--{flag} needs --lora_rank or --adapter.")
            return None
        if options.freeze:
            raise Error("LoRA freezes the whole model. Choose its layers with --lora_targets.")
        if not options.adapter:
            alpha = options.lora_alpha or 2 * options.lora_rank
            return Adapter.new(self.network, options.lora_rank, alpha, options.lora_targets)
        adapter = Adapter.read(options.adapter, self.network, self.model.checkpoint.shapes)
        own = {"lora_rank": "r", "lora_alpha": "lora_alpha", "lora_targets": "target_modules"}
        for flag, setting in own.items():
            given, stored = getattr(options, flag), adapter.config.values.get(setting)
            if given and (
                set(given) != set(stored or ()) if flag == "lora_targets" else given != stored
            ):
                raise adapter.config.unsupported(setting, f"Leave out --{flag}.")
        return adapter

    def tokenise(self, folder: Path) -> RunRecord:
        """For rank 0. A run that has its tokens already keeps them."""
        options, checkpoint = self.options, self.model.checkpoint
        has_own_file = options.eval_data and str(options.eval_data) != "none"
        tokenising = Tokenising(ChatTokenizer(checkpoint), self.model.vocabulary, self.max_length)
        for path in (options.data, options.eval_data if has_own_file else options.data):
            require_file(path, "A language model learns from JSON lines.")
        without_file = "none" if options.eval_data else None
        settings = {
            "model": f"{file_checksum(checkpoint.tokenizer_files(), checkpoint.checksum()):08x}",
            "data": f"{file_checksum([options.data]):08x}",
            "eval_data": f"{file_checksum([options.eval_data]):08x}"
            if has_own_file
            else without_file,
            "adapter": f"{self.adapter.checksum():08x}"
            if options.adapter and self.adapter
            else None,
            **{
                flag: getattr(options, flag) for flag in ("lora_rank", "lora_alpha", "lora_targets")
            },
            "max_length": options.max_length,
            **self.recipe.flags(),
        }
        record = RunRecord(options.output, settings)
        if (earlier := record.earlier()) and record.has_results:
            record.require_same_run(earlier)
        record.write()
        training, validation = (folder / "tokens" / part for part in (TRAINING, VALIDATION))
        if not record.has_results or not (training / "lengths.npy").exists():
            (validation / "lengths.npy").unlink(missing_ok=True)
            if has_own_file:
                tokenising.write(options.eval_data, validation)
            held_folder = None if options.eval_data else validation
            tokenising.write(options.data, training, held_folder, self.recipe.seed)
        return record

    def write_solver(self, folder: Path, passes: Passes) -> Path:
        """For rank 0."""
        lengths = example_lengths(folder)
        sources = [self._data_layer(folder, part, passes) for part in lengths]
        loss = caffe_pb2.LayerParameter(
            name="loss",
            type="SoftmaxWithLoss",
            bottom=[self.network.output, "labels"],
            top=["loss"],
            softmax_param={"axis": -1},
            loss_param={"ignore_label": UNSCORED},
        )
        net = self.network.net
        layers = [*sources, *net.layer[1:], loss]
        write_file(folder / "net.prototxt", net_text(type(net)(name=net.name, layer=layers)))

        examples = len(lengths[TRAINING])
        steps = self.recipe.step_count(examples)
        lines_between_tests = math.ceil(steps / TESTS_IN_A_RUN / STEPS_BETWEEN_LOG_LINES)
        interval = STEPS_BETWEEN_LOG_LINES * lines_between_tests
        adapter = [self.adapter.weights] if self.adapter and self.adapter.weights else []
        solver = self.recipe.solver(
            examples,
            LORA_LEARNING_RATE if self.adapter else self.model.learning_rate,
            self.device,
            folder,
            weights=list(map(str, [self.network.weights, *adapter])),
            display=STEPS_BETWEEN_LOG_LINES,
            average_loss=STEPS_BETWEEN_LOG_LINES,
            test_interval=interval if VALIDATION in lengths else 0,
            snapshot=interval,
            recompute=passes.recompute or None,
        )
        write_file(folder / "solver.prototxt", text_format.MessageToString(solver, as_utf8=True))
        return folder / "solver.prototxt"

    def _data_layer(self, folder: Path, part: str, passes: Passes) -> Message:
        trains = part == TRAINING
        settings = {
            "source": str(folder / "tokens" / part),
            "batch_size": self.recipe.batch_size if trains else max(self.recipe.batch_size, 64),
            "shuffle": trains and not self.recipe.no_shuffle,
            "pass_tokens": passes.tokens,
            "pass_examples": self.options.micro_batch_size,
        }
        return caffe_pb2.LayerParameter(
            name=part,
            type="TokenData",
            top=[self.network.input, "labels"],
            include=[{"phase": "TRAIN" if trains else "TEST"}],
            token_data_param=settings,
        )

    def choices_of_passes(self, longest: int, ranks: int) -> list[Passes]:
        """From the fastest to the smallest."""
        examples = self.options.micro_batch_size or math.ceil(self.recipe.batch_size / ranks)
        efficient = GPU_PASS_TOKENS if self.device.uses_gpu else CPU_PASS_TOKENS
        sizes = max(longest, min(efficient, examples * longest)), longest
        fast, small = (16 * math.ceil(size / 16) for size in sizes)
        return list(dict.fromkeys([Passes(fast), Passes(small), Passes(small, recompute=True)]))

    def save(self, folder: Path, snapshot: Path) -> list[str]:
        """For rank 0. Returns the names of the folders that it has written."""
        checkpoint, shapes, adapter = (
            self.model.checkpoint,
            self.model.tensor_shapes(),
            self.adapter,
        )
        if adapter is None:
            save_text_model(
                folder / "model", checkpoint, shapes, lambda x: read_tensor(snapshot, x)
            )
            return ["model"]
        trained = read_tensors(snapshot)
        adapter.save(folder / "adapter", trained, checkpoint)
        if not self.options.merge:
            return ["adapter"]

        def merged(name: str) -> np.ndarray:
            return adapter.merged(name, checkpoint.tensor(name), trained)

        save_text_model(folder / "model", checkpoint, shapes, merged)
        return ["adapter", "model"]


def example_lengths(folder: Path) -> dict[str, np.ndarray]:
    """Of the parts that have any examples."""
    files = {part: folder / "tokens" / part / "lengths.npy" for part in (TRAINING, VALIDATION)}
    lengths = {part: np.load(file) for part, file in files.items() if file.exists()}
    return {part: own for part, own in lengths.items() if len(own)}


def first_that_fits(choices: list[Passes], attempt: Callable[[Passes], T]) -> tuple[Passes, T]:
    for passes in choices:
        try:
            return passes, attempt(passes)
        except OutOfMemoryError as error:
            shortage = str(error).partition(". ")[0]
    raise Error(
        f"{shortage}, even for one example and with all that can be sharded or recomputed. More "
        "ranks, --lora_rank or a smaller --max_length need less memory."
    )


def print_plan(options: argparse.Namespace, model: PretrainedModel) -> None:
    """For examples of --max_length tokens. It reads no data and no weights."""
    device = with_usual_precision(Device.from_flags(options), FIRST_CAPABILITY_WITH_BF16)
    job = TextRun(options, model, device)
    with tempfile.TemporaryDirectory() as name:
        tokens = Path(name, "tokens", TRAINING)
        tokens.mkdir(parents=True)
        np.save(tokens / "lengths.npy", [job.max_length])
        np.save(tokens / "tokens.npy", np.zeros((job.max_length, 2), np.int32))
        passes, lines = first_that_fits(
            job.choices_of_passes(job.max_length, options.np or 1),
            lambda passes: plan_lines(job.write_solver(Path(name), passes), options),
        )
    if lockstep.rank() == 0:
        print(*lines, f"{passes}, in {device.precision or 'FP32'}", sep="\n")


def run(options: argparse.Namespace, model: PretrainedModel) -> None:
    if options.np or options.memory:
        print_plan(options, model)
        return
    device, folder = Device.from_flags(options), options.output.absolute()
    own = min(_core.gpu_capabilities() if device.uses_gpu is not False else (), default=0)
    job = TextRun(options, model, with_usual_precision(device, min(all_gather(own))))
    with claimed(options.output, RECORD):
        record = on_root(lambda: job.tokenise(folder))
        lengths = on_root(lambda: example_lengths(folder))
        longest = max(int(own.max()) for own in lengths.values())
        choices = job.choices_of_passes(longest, lockstep.world_size())
        examples, held = len(lengths[TRAINING]), len(lengths.get(VALIDATION, ()))
        steps, batch = job.recipe.step_count(examples), job.recipe.batch_size
        log(
            f"Fine-tuning {'adapters' if job.adapter else 'the model'} on {examples} examples, "
            f"with {held} for validation, in {steps} steps of {batch}"
        )
        if options.dry_run:
            solver_file = on_root(lambda: job.write_solver(folder, choices[0]))
            on_root(lambda: record.write(is_dry_run=True))
            log(f"Wrote {solver_file}, which trainer takes")
            return
        passes, solver = first_that_fits(
            choices, lambda passes: RunSolver(on_root(lambda: job.write_solver(folder, passes)))
        )
        log(str(passes))
        snapshot = solver.finish()
        del solver  # Saving takes its place in memory.

        def conclude() -> None:
            saved = [
                f"the {name} is {options.output / name}" for name in job.save(folder, snapshot)
            ]
            summary = write_text_report(folder, options, examples, held, snapshot)
            paths = ", ".join(saved)
            print(f"{summary}\nT{paths[1:]}, and the report {options.output / 'report.html'}.")

        on_root(conclude)
