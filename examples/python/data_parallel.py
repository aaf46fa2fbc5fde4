"""Fits a line to NumPy batches that have outliers. Any number of ranks gives the same line."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lockstep
import numpy as np
from lockstep import layers
from lockstep.proto import caffe_pb2


def batches() -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)
    while True:
        x = random.normal(size=(64, 1))
        y = np.where(random.random(x.shape) < 0.05, 100, 3 * x - 1)
        own = slice(lockstep.rank(), None, lockstep.world_size())
        yield {"x": x[own], "y": y[own]}


def main() -> None:
    n = lockstep.NetSpec()
    n.x, n.y = layers.Input(shape={"dim": [64, 1]}, ntop=2)
    n.line = layers.InnerProduct(n.x, num_output=1)
    n.loss = layers.Python(n.line, n.y, module="huber", layer="HuberLoss", loss_weight=1)
    config = caffe_pb2.SolverParameter(
        net_param=n.to_proto(), base_lr=0.2, lr_policy="poly", power=1, max_iter=200
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "solver.prototxt")
        path.write_text(str(config))
        solver = lockstep.get_solver(path)
        solver.net.feed(batches())
        solver.solve()
    slope, offset = (blob.data.item() for blob in solver.net.params["line"])
    if lockstep.rank() == 0:
        print(f"y = {slope:.3f} x {offset:+.3f}")


if __name__ == "__main__":
    main()
