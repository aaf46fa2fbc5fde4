"""Times one net in PyTorch and prints its steps a second. torch_side.py starts it."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import distributed, multiprocessing, nn

from description import LEARNING_RATE, MOMENTUM, WEIGHT_DECAY, Net
from machine import usable_cores
from nets import NETS
from torch_module import make_module


def make_step(net: Net, batch_size: int, options: argparse.Namespace) -> Callable[[], None]:
    device = "cuda" if options.gpu else "cpu"
    layout = {"device": device, "memory_format": torch.channels_last}
    images = torch.empty(batch_size, *net.image_shape, **layout).uniform_(-1, 1)
    labels = torch.randint(net.classes, (batch_size,), device=device)
    module = make_module(net.layers).to(**layout)
    if distributed.is_initialized():
        module = nn.parallel.DistributedDataParallel(
            module, gradient_as_bucket_view=True, broadcast_buffers=False
        )
    optimizer = torch.optim.SGD(
        module.parameters(), LEARNING_RATE, MOMENTUM, weight_decay=WEIGHT_DECAY, fused=True
    )

    def loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=options.bf16):
            return nn.functional.cross_entropy(module(images), labels)

    forward = torch.compile(loss) if options.compile else loss

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        forward().backward()
        optimizer.step()

    return step


def seconds_for(step: Callable[[], None], count: int, gpu: bool) -> float:
    """Leaves the GPU idle and the ranks level, so that the next call starts clean."""
    start = time.perf_counter()
    for _ in range(count):
        step()
    if gpu:
        torch.cuda.synchronize()
    if distributed.is_initialized():
        distributed.barrier()
    return time.perf_counter() - start


def run_rank(rank: int, options: argparse.Namespace, rendezvous: str) -> None:
    net = NETS[options.net]
    torch.manual_seed(1 + rank)
    # The one resident batch is soon memorised, and tiny gradients must not slow the CPU.
    torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    if options.gpu:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = True
        torch.backends.cuda.matmul.allow_tf32 = True
    if options.ranks > 1:
        first_core = rank * options.threads
        os.sched_setaffinity(0, usable_cores()[first_core : first_core + options.threads])
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=options.ranks)

    batch_size = len(range(rank, options.batch_size or net.batch_size, options.ranks))
    step = make_step(net, batch_size, options)
    seconds_for(step, options.warm_up, options.gpu)
    seconds = seconds_for(step, options.steps, options.gpu)
    if rank == 0:
        print(options.steps / seconds, flush=True)
    if distributed.is_initialized():
        distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", choices=NETS)
    for count in ("--ranks", "--threads", "--warm_up", "--steps"):
        parser.add_argument(count, type=int, required=True)
    for switch in ("--gpu", "--bf16", "--compile"):
        parser.add_argument(switch, action="store_true")
    parser.add_argument("--batch_size", type=int, help="of all ranks")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        rendezvous = f"file://{Path(directory, 'rendezvous')}"
        if options.ranks == 1:
            run_rank(0, options, rendezvous)
        else:
            # Forking saves importing torch again in each rank, and no thread pool exists yet.
            multiprocessing.start_processes(
                run_rank, (options, rendezvous), options.ranks, start_method="fork"
            )


if __name__ == "__main__":
    main()
