"""Inference: a Model holds weights, Sessions run it, and a Pipeline spreads one over devices."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import _core
from ._arrays import (
    Array,
    FilePath,
    Shape,
    gpu_number,
    host_floats,
    is_int32,
    is_on_gpu,
    name_list,
    precision_named,
    session_input,
    whole_number,
)
from ._core import Error


class Model:
    """A deploy net's weights on the CPU, or on the GPU of this number.

    `weights` is a .caffemodel, a .safetensors file, or a folder or index of those. `threads` are
    each session's on the CPU, and 0 stands for all cores. `precision` is "FP32", "TF32", "BF16"
    or "FP16". `outputs` names the blobs that a run gives; by default, those that no layer reads.
    """

    def __init__(
        self,
        net: FilePath,
        weights: FilePath | None,
        *,
        gpu: int | None = None,
        threads: int = 0,
        precision: str | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        self.gpu = gpu_number(gpu)
        self._core = _core.load_model(
            os.fspath(net),
            os.fspath(weights or ""),
            self.gpu,
            whole_number("threads", threads),
            precision_named(precision),
            name_list(outputs),
        )

    @classmethod
    def _around(cls, core: _core.Model, gpu: int | None) -> "Model":
        model = cls.__new__(cls)
        model._core, model.gpu = core, gpu
        return model

    @property
    def inputs(self) -> dict[str, Shape]:
        """The inputs' shapes in the net's file. A run may have another batch or image size."""
        return self._core.inputs()

    @property
    def outputs(self) -> dict[str, Shape]:
        return self._core.outputs()

    @property
    def weight_bytes(self) -> int:
        return self._core.weight_bytes()


class Session:
    """Runs a model. Sessions of different threads run at the same time."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._core = _core.Session(model._core, model.gpu)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Takes arrays or DLPack producers. For a GPU input, it waits for the default stream."""
        return self._core.run(*self._floats_and_integers(inputs))

    def run_on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Like run(), but the outputs stay on the model's device, for `from_dlpack` to take."""
        return self._core.run_on_device(*self._floats_and_integers(inputs))

    def _floats_and_integers(
        self, inputs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        for name, x in inputs.items():
            if self.model.gpu is None and is_on_gpu(x):
                raise Error(f'"{name}" is on a GPU, but the model is on the CPU. Give Model gpu=N.')
        integers = {name: x for name, x in inputs.items() if is_int32(x)}
        floats = {
            name: session_input(x, name) for name, x in inputs.items() if name not in integers
        }
        return floats, integers


class Pending:
    """The outputs of a micro-batch that is on its way through a pipeline."""

    def __init__(self, core: _core.Result) -> None:
        self._core = core

    def done(self) -> bool:
        return self._core.wait(0)

    def result(self, timeout: float | None = None) -> dict[str, Array]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        # Python handles Ctrl-C between two waits.
        while not self._core.wait(min(0.1, max(deadline - time.monotonic(), 0))):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the pipeline gave no result within {timeout} s.")
        return self._core.get()


class Pipeline:
    """A net cut into one stage for each of `devices`: a GPU's number, or None for the CPU.

    `cuts` names the layers that start the second and later stages. By default they balance the
    work. The other arguments are those of a Model.
    """

    def __init__(
        self,
        net: FilePath,
        weights: FilePath | None,
        *,
        devices: Sequence[int | None] = (None, None),
        threads: int = 0,
        cuts: Sequence[str] | None = None,
        precision: str | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        self._core = _core.load_pipeline(
            os.fspath(net),
            os.fspath(weights or ""),
            [gpu_number(gpu, "each of devices") for gpu in devices],
            whole_number("threads", threads),
            name_list(cuts),
            precision_named(precision),
            name_list(outputs),
        )
        self.stages = list(map(Model._around, self._core.stages(), devices))

    def submit(self, inputs: Mapping[str, Any]) -> Pending:
        """Blocks while the first stage's queue is full. Results come in the order of the calls."""
        return Pending(self._core.submit({k: host_floats(x, k) for k, x in inputs.items()}))

    def run(self, inputs: Mapping[str, Any], micro_batch: int = 1) -> dict[str, Array]:
        """Cuts the inputs along their first axis, submits the pieces, and joins the results."""
        if micro_batch < 1:
            raise Error("a micro-batch needs at least one sample.")
        arrays = {name: host_floats(value, name) for name, value in inputs.items()}
        counts = {array.shape[:1] for array in arrays.values()}
        if len(counts) != 1 or () in counts:
            raise Error("the inputs must have one number of samples to be cut. Use submit().")
        pending = [
            self.submit({name: x[first : first + micro_batch] for name, x in arrays.items()})
            for first in range(0, max(counts.pop()[0], 1), micro_batch)
        ]
        parts = [piece.result() for piece in pending]
        if len(parts) == 1:
            return parts[0]
        try:
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        except ValueError:
            raise Error(
                "an output has no row for each sample, so micro-batches cannot be joined. "
                "Use submit()."
            ) from None
