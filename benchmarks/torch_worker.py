"""Times one net in PyTorch for torch_side.py, and prints torch's version and the steps a second."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

try:
    import torch
    from torch import distributed, multiprocessing, nn
except (ImportError, OSError) as error:
    sys.exit(f"{sys.executable} cannot import torch: {error}. Install benchmarks/requirements.txt.")

import flags
import zoo
from description import SGD, AdamW, Net, Text
from machine import usable_cores
from nets import NETS
from torch_module import make_module

Step = Callable[[], torch.Tensor]  # Gives the loss.


def random_batch(net: Net, batch_size: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (batch_size, *net.sample.shape)
    if isinstance(net.sample, Text):
        inputs = torch.randint(net.classes, shape, device=device)
    else:
        inputs = torch.empty(shape, device=device, memory_format=torch.channels_last)
        inputs.uniform_(-1, 1)
    return inputs, torch.randint(net.classes, (batch_size, *net.sample.label_shape), device=device)


def make_optimizer(settings: SGD | AdamW, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    shared = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay, "fused": True}
    if isinstance(settings, SGD):
        return torch.optim.SGD(parameters, momentum=settings.momentum, **shared)
    return torch.optim.AdamW(parameters, betas=settings.betas, **shared)


def make_step(rank: int, options: argparse.Namespace) -> Step:
    device = "cuda" if options.gpu else "cpu"
    if zoo.library_of(options.net):
        module, net = zoo.create(options.net)
    else:
        net = NETS[options.net].cut_to(options.tokens)
        torch.manual_seed(1)
        with torch.device(device):  # Filling GPT-2's weights on the CPU would take seconds.
            module = make_module(net.layers)
    module = module.to(device, memory_format=torch.channels_last)
    torch.manual_seed(1 + rank)
    batch_size = len(range(rank, options.batch_size or net.batch_size, options.ranks))
    inputs, labels = random_batch(net, batch_size, device)
    if distributed.is_initialized():
        module = nn.parallel.DistributedDataParallel(
            module, gradient_as_bucket_view=True, broadcast_buffers=False
        )
    parameters = list(module.parameters())
    optimizer = make_optimizer(net.optimizer, parameters)

    def compute_loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=options.bf16):
            return nn.functional.cross_entropy(module(inputs).flatten(0, -2), labels.flatten())

    forward = torch.compile(compute_loss) if options.compile else compute_loss

    def step() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = forward()
        loss.backward()
        if isinstance(net.optimizer, AdamW):
            nn.utils.clip_grad_norm_(parameters, net.optimizer.max_gradient_norm, foreach=True)
        optimizer.step()
        return loss.detach()

    return step


def seconds_for(step: Step, count: int, gpu: bool) -> float:
    """Leaves the GPU idle and the ranks level, so that the next call starts clean."""
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    if gpu:
        torch.cuda.synchronize()
    if distributed.is_initialized():
        distributed.barrier()
    seconds = time.perf_counter() - start
    if not loss.isfinite():  # The trainer refuses such a run too.
        sys.exit(f"PyTorch's loss is {loss.item()}, so its speed does not count.")
    return seconds


def run_rank(rank: int, options: argparse.Namespace, rendezvous: str) -> None:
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

    step = make_step(rank, options)
    seconds_for(step, options.warm_up, options.gpu)
    seconds = seconds_for(step, options.steps, options.gpu)
    if rank == 0:
        print(torch.__version__, options.steps / seconds, flush=True)
    if distributed.is_initialized():
        distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net")
    for count in ("--ranks", "--threads", "--warm_up", "--steps"):
        parser.add_argument(count, type=flags.count, required=True)
    for switch in ("--gpu", "--bf16", "--compile"):
        parser.add_argument(switch, action="store_true")
    parser.add_argument("--batch_size", type=int, help="of all ranks")
    parser.add_argument("--tokens", type=flags.count)
    options = parser.parse_args()
    if options.gpu and not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no GPU. Check its build and the driver.")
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
