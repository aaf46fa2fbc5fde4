"""Lockstep from Python. `import lockstep as caffe` runs pycaffe scripts."""

import os as _os
import sys as _sys
from typing import TYPE_CHECKING

from . import _alias, _core, _unsupported, io, job, proto
from ._core import Error, OutOfMemoryError, layer_type_list, log
from .blob import Blob
from .classifier import Classifier
from .generation import Answer, Generator
from .inference import Model, Pipeline, Session
from .job import rank, world_size
from .launching import launch
from .layer import Layer
from .mode import TEST, TRAIN, init_log, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from .net import Net
from .net_spec import NetSpec, layers, params, to_proto
from .solver import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)

# This Python's packages may hold the only copy of NVIDIA's libraries. A frozen application's
# executable is no Python.
if _sys.executable and not getattr(_sys, "frozen", False):
    _os.environ.setdefault("LOCKSTEP_PYTHON", _sys.executable)

_sys.meta_path.insert(0, _alias.AliasImporter())

__version__ = _core.version
solver_count, solver_rank = world_size, rank  # pycaffe's names.


def has_nccl() -> bool:
    """Whether pycaffe's class NCCL exists. It does not: `launch` and mpirun use several GPUs."""
    return False


__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Answer",
    "Blob",
    "Classifier",
    "Error",
    "Generator",
    "Layer",
    "Model",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "OutOfMemoryError",
    "Pipeline",
    "RMSPropSolver",
    "SGDSolver",
    "Session",
    "Solver",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "launch",
    "layer_type_list",
    "layers",
    "log",
    "params",
    "proto",
    "rank",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "solver_count",
    "solver_rank",
    "to_proto",
    "world_size",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        _unsupported.refuse(__name__, name)


job.end_job_on_uncaught_exceptions()
