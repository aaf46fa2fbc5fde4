"""Times inference in Lockstep, ONNX Runtime, OpenVINO and PyTorch, with the same weights."""

from __future__ import annotations

import argparse
import copy
import functools
import os
import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from contextlib import ExitStack
from typing import Any, NamedTuple

import flags
import machine
import report
from measurement import (
    TOLERANCE,
    Configuration,
    MeasurementError,
    fresh_process,
    interleaved,
    require_agreement,
    run_benchmark,
)
from model_files import ModelFiles, random_images

Runner = Callable[[Any], Any]  # From an array of images to one of scores.
# Both peers send usage data by default. The sides' processes inherit these before any import.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}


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
    return lambda images: session.run(None, {"data": images})[0]


def openvino_runner(files: ModelFiles, batch: int, threads: int) -> Runner:
    """One request gets all cores. Left to itself, OpenVINO takes BF16 where the CPU has it."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Old ones lack the opt-out.
    import openvino

    core = openvino.Core()
    model = core.read_model(files.onnx())
    model.reshape([batch, *files.sizes().sample])
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # The other sides have a thread for each logical core too.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda images: request.infer([images], share_inputs=True)[0]


def with_folded_norms(module: Any, files: ModelFiles) -> Any:
    """torch.fx's own pass misses the batch norms that timm joins with their activations."""
    import torch
    from torch.nn.utils import fuse_conv_bn_eval

    makers, pairs = {}, []

    def note(layer: Any, inputs: Any, output: Any) -> None:
        if isinstance(layer, torch.nn.Conv2d):
            makers[output] = layer
        elif isinstance(layer, torch.nn.BatchNorm2d) and inputs[0] in makers:
            pairs.append((makers[inputs[0]], layer))

    images = torch.from_numpy(random_images(1, files.sizes().sample))
    unfolded = copy.deepcopy(module)
    with torch.nn.modules.module.register_module_forward_hook(note):
        scores = module(images)
    for convolution, norm in pairs:
        folded = fuse_conv_bn_eval(convolution, norm)
        convolution.weight, convolution.bias = folded.weight, folded.bias
        norm.forward = getattr(norm, "act", torch.nn.Identity()).forward
    # They differ if a shortcut reads a convolution too, as in pre-activation ResNets.
    agrees = (module(images) - scores).abs().max() <= TOLERANCE * scores.abs().max()
    return module if agrees else unfolded


def torch_runner(files: ModelFiles, batch: int, threads: int, compiled: bool = False) -> Runner:
    """Batch norm is folded. Compiling also packs the weights once, and fuses ops."""
    import torch

    torch.set_num_threads(threads)
    module = files.module().requires_grad_(False)
    module = with_folded_norms(module, files).to(memory_format=torch.channels_last)
    if compiled:
        from torch._inductor import config

        config.freezing = True
        torch.compiler.reset()
        module = torch.compile(module, dynamic=False)

    def run(images: Any) -> Any:
        with torch.inference_mode():
            tensor = torch.from_numpy(images)
            return module(tensor.contiguous(memory_format=torch.channels_last)).numpy()

    return run


class Side(NamedTuple):
    name: str
    package: str
    runner: Callable[[ModelFiles, int, int], Runner]


SIDES = {
    "lockstep": Side("Lockstep", "lockstep", lockstep_runner),
    "onnxruntime": Side("ONNX Runtime", "onnxruntime", onnx_runner),
    "openvino": Side("OpenVINO", "openvino", openvino_runner),
    "pytorch": Side("PyTorch", "torch", torch_runner),
    "compiled": Side("torch.compile", "torch", functools.partial(torch_runner, compiled=True)),
}


def write_files(files: ModelFiles, sides: Collection[str]) -> None:
    """Runs in a process of its own, so that no side's process loads PyTorch for an export."""
    files.sizes()
    if "lockstep" in sides:
        files.prototxt()
    if "onnxruntime" in sides or "openvino" in sides:
        files.onnx()


@functools.lru_cache(maxsize=1)
def prepared(side: str, files: ModelFiles, batch: int) -> tuple[Runner, Any]:
    runner = SIDES[side].runner(files, batch, len(machine.usable_cores()))
    return runner, random_images(batch, files.sizes().sample)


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


def measure(
    files: ModelFiles, batch: int, workers: dict[str, Executor], options: argparse.Namespace
) -> list[report.Series]:
    def run(side: str, seconds: float) -> tuple[float, Any]:
        return workers[side].submit(timed, side, files, batch, seconds).result()

    def rate(side: str) -> float:
        return run(side, options.seconds)[0]

    label = f"{files.name}, batch {batch}"
    sides = list(workers)
    scores = {side: run(side, options.seconds / 2)[1] for side in sides}  # Also the warm-up.
    for side in sides[1:]:
        require_agreement(f"{label}, {sides[0]} and {side}", scores[sides[0]], scores[side])
    rates = interleaved({side: functools.partial(rate, side) for side in sides}, options.rounds)
    configuration = Configuration(1, len(machine.usable_cores()))
    flops = files.sizes().flops
    return [
        report.Series(files.name, batch, SIDES[side].name, configuration, 0, own, flops=flops)
        for side, own in rates.items()
    ]


def row_of(results: list[report.Series], peak: float | None) -> list[str]:
    first, *rivals = results
    figures = [report.with_share(f"{x.median:,.2f}", x.median * x.flops, peak) for x in results]
    ratios = [f"{first.median / max(rival.median for rival in rivals):.2f}"] if rivals else []
    return [first.net, str(first.batch_size), *figures, *ratios]


def compare(options: argparse.Namespace) -> None:
    sides = [side for side in SIDES if side in options.sides]
    first, *rivals = names = [SIDES[side].name for side in sides]
    ratios = [f"{first} / best other"] if rivals else []
    rows = [["Net", "Batch", *(f"{name} images/s" for name in names), *ratios]]
    peak = machine.peak_flops()
    setup = report.setup_of(*(SIDES[side].package for side in sides if side != "lockstep"))
    setup["Rounds"] = f"{options.rounds}, of at least {options.seconds:g} s a measurement"
    setup |= report.peak_setup(peak)
    results = []
    with ExitStack() as stack:
        workers: dict[str, Executor] = {x: stack.enter_context(fresh_process()) for x in sides}
        for name in options.nets:
            files = ModelFiles(name, options.work)
            with fresh_process() as exporter:
                exporter.submit(write_files, files, sides).result()
            for batch in options.batches:
                own = measure(files, batch, workers, options)
                rows.append(row_of(own, peak))
                results += own
                report.write_json(options.json, results, setup)  # A later net may fail.
    print(report.table(rows, setup))


def main() -> None:
    os.environ.update(NO_TELEMETRY)
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, ["resnet50", "mobilenet_v2", "vit_b16"], takes_zoo=True)
    parser.add_argument("--batches", type=flags.counts, default="32,1", help="batch sizes to time")
    parser.add_argument(
        "--sides",
        nargs="+",
        choices=SIDES,
        default=[side for side in SIDES if side != "compiled"],
        help="what to time; compiled is torch.compile, which takes minutes",
    )
    flags.add_rounds(parser, 3, seconds=1)
    flags.add_work(parser)
    flags.add_json(parser)
    options = parser.parse_args()
    packages = {"torch", "onnxscript", *(SIDES[side].package for side in options.sides)}
    packages |= {"transformers"} if "vit_b16" in options.nets else set()
    flags.require_packages(parser, *sorted(packages))
    flags.require_zoo(parser, options.nets)
    run_benchmark(lambda _: compare(options))


if __name__ == "__main__":
    main()
