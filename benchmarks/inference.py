"""Times inference in Lockstep, ONNX Runtime and PyTorch, with the same weights and cores."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import flags
import machine
import report
from measurement import (
    Configuration,
    MeasurementError,
    interleaved,
    require_agreement,
    run_benchmark,
)
from model_files import ModelFiles, random_images
from nets import IMAGE_NETS

Runner = Callable[[Any], Any]  # From an array of images to one of scores.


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
    if files.name in IMAGE_NETS:
        module = fuse(module).eval()
    module = module.to(memory_format=torch.channels_last)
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
    return [report.Series(files.name, batch, side, configuration, 0, rates[side]) for side in sides]


def row_of(results: list[report.Series]) -> list[str]:
    ours, *rivals = results
    ratio = ours.median / max(rival.median for rival in rivals)
    figures = [f"{series.median:,.2f}" for series in results]
    return [ours.net, str(ours.batch_size), *figures, f"{ratio:.2f}"]


def compare(options: argparse.Namespace) -> None:
    sides = [side for side in SIDES if options.compile or side != "torch.compile"]
    rows = [["Net", "Batch", *(f"{side} images/s" for side in sides), "Lockstep / best other"]]
    results = []
    # A process for each side keeps their thread pools and their copies of oneDNN apart.
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers: dict[str, Executor] = {
            side: stack.enter_context(ProcessPoolExecutor(1, context)) for side in sides
        }
        for name in options.nets:
            for batch in options.batches:
                own = measure(ModelFiles(name, options.work), batch, workers, options)
                rows.append(row_of(own))
                results += own
    setup = report.setup_of("onnxruntime", "torch")
    setup["Rounds"] = f"{options.rounds}, of at least {options.seconds:g} s a measurement"
    print(report.table(rows, setup))
    report.write_json(options.json, results, setup)


def batch_list(text: str) -> list[int]:
    return list(map(flags.count, text.split(",")))


def main() -> None:
    parser = flags.make_parser(__doc__)
    flags.add_nets(parser, ["resnet50", "mobilenet_v2", "vit_b16"])
    parser.add_argument("--batches", type=batch_list, default="32,1", help="batch sizes to time")
    parser.add_argument("--compile", action="store_true", help="add torch.compile; takes minutes")
    flags.add_rounds(parser, 3, seconds=1)
    flags.add_work(parser)
    flags.add_json(parser)
    options = parser.parse_args()
    flags.require_packages(parser, "lockstep", "torch", "transformers", "onnxruntime", "onnxscript")
    run_benchmark(lambda _: compare(options))


if __name__ == "__main__":
    main()
