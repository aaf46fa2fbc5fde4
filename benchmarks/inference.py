"""Times inference in Lockstep, ONNX Runtime and PyTorch, with the same weights and cores."""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import importlib.util
import math
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import machine
import report
from measurement import Configuration, MeasurementError
from nets import NETS
from prototxt import LayerWriter, fields, layer_message, message

TOP = Path(__file__).resolve().parents[1]
IMAGE_SHAPE = (3, 224, 224)
TOLERANCE = 1e-3  # Of the largest output.
Runner = Callable[[Any], Any]  # From an array of images to one of scores.


@dataclass(frozen=True)
class ModelFiles:
    """One net with random weights, in each side's format. Each is made when first asked for."""

    name: str
    work: Path

    def _cached(self, kind: str, write: Callable[[Path], None]) -> Path:
        folder = self.work / self.name / kind
        if not folder.exists():
            print(f"{self.name}: writing {folder}", file=sys.stderr)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (partial := Path(scratch, kind)).mkdir()
                write(partial)
                partial.rename(folder)
        return folder

    def weights(self) -> Path:
        write = write_convnet if self.name in NETS else write_transformer
        return self._cached("weights", functools.partial(write, self.name))

    def prototxt(self, *flags: str) -> Path:
        """`flags` are those of examples/transformers/write_net.py."""
        weights = self.weights()
        path = weights.with_name("net.prototxt")
        if self.name in NETS:
            path.write_text(convnet_prototxt(self.name))
        else:
            script = TOP / "examples/transformers/write_net.py"
            command = [sys.executable, str(script), str(weights), str(path), *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return path

    def module(self) -> Any:
        import torch

        if self.name in NETS:
            from torch_module import make_module

            module = make_module(NETS[self.name].layers)
            module.load_state_dict(torch.load(self.weights() / "module.pt"))
            return module.eval()
        import transformers

        module = transformers.ViTForImageClassification.from_pretrained(self.weights())
        module.register_forward_hook(lambda _module, _inputs, output: output.logits)
        return module.eval()

    def onnx(self) -> Path:
        def write(folder: Path) -> None:
            import torch

            torch.onnx.export(
                self.module(),
                (torch.zeros(2, *IMAGE_SHAPE),),
                folder / "model.onnx",
                input_names=["images"],
                dynamic_shapes=[{0: "batch"}],
                verbose=False,
            )

        return self._cached("onnx", write) / "model.onnx"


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

    from torch_module import make_module

    torch.manual_seed(1)
    module = make_module(NETS[name].layers).requires_grad_(False)
    tensors = {}
    counts: Counter[str] = Counter()
    stems = {torch.nn.Conv2d: "conv", torch.nn.Linear: "ip", torch.nn.BatchNorm2d: "scale"}
    for layer in module.modules():  # In LayerWriter's order.
        if (stem := stems.get(type(layer))) is None:
            continue
        counts[stem] += 1
        for key, tensor in layer.named_parameters():
            tensors[f"{stem}{counts[stem]}.{key}"] = tensor
        if stem == "scale":
            layer.weight.uniform_(0.2, 0.8)
            layer.bias.uniform_(0, 0.5)
            layer.momentum = 1
            statistics = [layer.running_mean, layer.running_var, torch.ones(1)]
            tensors.update({f"bn{counts[stem]}.{i}": blob for i, blob in enumerate(statistics)})
    # True statistics keep the blobs at the size that a trained net's have.
    module.train()(torch.from_numpy(random_images(4)))
    save_file(tensors, folder / "model.safetensors")
    torch.save(module.state_dict(), folder / "module.pt")


def convnet_prototxt(name: str) -> str:
    shape = message("input_param", message("shape", fields(dim=[1, *IMAGE_SHAPE])))
    writer = LayerWriter()
    writer.write(NETS[name].layers, "data")
    return "\n".join([*layer_message("data", "Input", [], ["data"], shape), *writer.lines, ""])


def random_images(count: int) -> Any:
    return np.random.default_rng(count).standard_normal((count, *IMAGE_SHAPE), np.float32)


def lockstep_runner(files: ModelFiles, _batch: int, threads: int) -> Runner:
    import lockstep

    model = lockstep.Model(files.prototxt(), files.weights(), threads=threads)
    session, (source,), (result,) = lockstep.Session(model), model.inputs, model.outputs
    return lambda images: session.run({source: images})[result]


def onnx_runner(files: ModelFiles, batch: int, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", batch)
    session = onnxruntime.InferenceSession(files.onnx(), options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def torch_runner(files: ModelFiles, batch: int, threads: int, compiled: bool = False) -> Runner:
    """Batch norm is folded. Compiling also packs the weights once, and fuses ops."""
    import torch
    from torch.fx.experimental.optimization import fuse

    torch.set_num_threads(threads)
    module = files.module().requires_grad_(False)
    if files.name in NETS:
        module = fuse(module).eval()
    module = module.to(memory_format=torch.channels_last)
    if compiled:
        torch.compiler.reset()
        module = torch.compile(module, dynamic=False, options={"freezing": True})

    def run(images: Any) -> Any:
        with torch.inference_mode():
            tensor = torch.from_numpy(images)
            return module(tensor.contiguous(memory_format=torch.channels_last)).numpy()

    return run


SIDES: dict[str, Callable[[ModelFiles, int, int], Runner]] = {
    "Lockstep": lockstep_runner,
    "ONNX Runtime": onnx_runner,
    "PyTorch": torch_runner,
    "torch.compile": functools.partial(torch_runner, compiled=True),
}


@functools.lru_cache(maxsize=1)
def prepared(side: str, files: ModelFiles, batch: int) -> tuple[Runner, Any]:
    return SIDES[side](files, batch, len(machine.usable_cores())), random_images(batch)


def wait_until_idle() -> None:
    """Every side's threads spin for a while after a run, which would slow the next side."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return
    raise MeasurementError("Idle threads keep spinning. Unset OMP_WAIT_POLICY and GOMP_SPINCOUNT.")


def timed(side: str, files: ModelFiles, batch: int, seconds: float) -> tuple[float, Any]:
    """Runs in the side's own process, at least once. Gives the images a second, and the scores."""
    run, images = prepared(side, files, batch)
    start, runs = time.perf_counter(), 0
    while True:
        scores, runs = run(images), runs + 1
        if (elapsed := time.perf_counter() - start) >= seconds:
            wait_until_idle()
            return runs * batch / elapsed, scores


def require_agreement(label: str, scores: Any, reference: Any) -> None:
    difference = np.abs(scores - reference).max() / np.abs(reference).max()
    print(f"{label}: outputs differ by {difference:.1e} of the largest", file=sys.stderr)
    if not difference <= TOLERANCE:
        raise MeasurementError(f"{label}: that is over {TOLERANCE:g}, so nothing is timed.")


def measure(
    files: ModelFiles, batch: int, workers: dict[str, Executor], options: argparse.Namespace
) -> list[report.Series]:
    """Interleaves the sides, so that a change in the machine's speed falls on all."""

    def run(side: str, seconds: float) -> tuple[float, Any]:
        return workers[side].submit(timed, side, files, batch, seconds).result()

    label = f"{files.name}, batch {batch}"
    sides = list(workers)
    scores = {side: run(side, options.seconds / 2)[1] for side in sides}  # Also the warm-up.
    for side in sides[1:]:
        require_agreement(f"{label}, {sides[0]} and {side}", scores[sides[0]], scores[side])
    configuration = Configuration(1, len(machine.usable_cores()))
    results = [report.Series(files.name, batch, side, configuration, 0) for side in sides]
    for number in range(1, options.rounds + 1):
        for series in results:
            series.images_per_second.append(rate := run(series.side, options.seconds)[0])
            print(f"{label}, round {number}, {series.side}: {rate:,.1f} images/s", file=sys.stderr)
    return results


def row_of(results: list[report.Series]) -> list[str]:
    ours, *rivals = results
    ratio = ours.median / max(rival.median for rival in rivals)
    figures = [f"{series.median:,.2f}" for series in results]
    return [ours.net, str(ours.batch_size), *figures, f"{ratio:.2f}"]


def print_report(
    rows: list[list[str]], results: list[report.Series], options: argparse.Namespace, *peers: str
) -> None:
    """The first row is the header."""
    setup = {
        "CPU": machine.cpu_model(),
        "Cores": str(len(machine.usable_cores())),
        **{package: importlib.metadata.version(package) for package in peers},
        "Rounds": f"{options.rounds}, of at least {options.seconds:g} s a measurement",
    }
    for row in [rows[0], ["---"] + ["---:"] * (len(rows[0]) - 1), *rows[1:]]:
        print("| " + " | ".join(row) + " |")
    print("", *(f"- {name}: {value}" for name, value in setup.items()), sep="\n")
    if options.json:
        options.json.write_text(report.as_json(results, setup))


def parse_options(
    parser: argparse.ArgumentParser, nets: Sequence[str], seconds: float, packages: Sequence[str]
) -> argparse.Namespace:
    """Adds the flags that pipeline.py has too."""
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    parser.add_argument("--nets", default=",".join(nets), help="nets to time")
    parser.add_argument("--rounds", type=int, default=3, help="measurements behind each median")
    parser.add_argument("--seconds", type=float, default=seconds, help="length of a measurement")
    parser.add_argument("--work", type=Path, default=TOP / "build/models", help="keeps the models")
    parser.add_argument("--json", type=Path, help="also write every measurement to this file")
    options = parser.parse_args()
    options.nets = list(dict.fromkeys(options.nets.split(",")))
    if unknown := set(options.nets) - set(nets):
        parser.error(f"no net {', '.join(unknown)}; choose from {', '.join(nets)}")
    if options.rounds < 1 or not 0 < options.seconds < math.inf:
        parser.error("--rounds and --seconds must be positive and finite")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: the folder {options.json.parent} does not exist")
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        parser.error(f"{sys.executable} lacks {', '.join(missing)}; install what is missing")
    return options


def batch_list(text: str) -> list[int]:
    batches = [int(batch) for batch in text.split(",")]
    if min(batches) < 1:
        raise argparse.ArgumentTypeError("a batch needs at least one image")
    return batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=batch_list, default="32,1", help="batch sizes to time")
    parser.add_argument("--compile", action="store_true", help="add torch.compile; takes minutes")
    packages = ["lockstep", "torch", "transformers", "onnxruntime", "onnxscript"]
    options = parse_options(parser, ["resnet50", "mobilenet_v2", "vit_b16"], 1, packages)
    sides = [side for side in SIDES if options.compile or side != "torch.compile"]
    rows = [["Net", "Batch", *(f"{side} images/s" for side in sides), "Lockstep / best other"]]
    results = []
    # A process for each side keeps their thread pools and their copies of oneDNN apart.
    context = multiprocessing.get_context("spawn")
    try:
        with ExitStack() as stack:
            workers: dict[str, Executor] = {
                side: stack.enter_context(ProcessPoolExecutor(1, context)) for side in sides
            }
            for name in options.nets:
                for batch in options.batches:
                    own = measure(ModelFiles(name, options.work), batch, workers, options)
                    rows.append(row_of(own))
                    results += own
        print_report(rows, results, options, "onnxruntime", "torch")
    except (MeasurementError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
