"""Lockstep from Python. `import lockstep as caffe` runs pycaffe scripts."""

from . import _core, io, job, proto
from ._core import Error
from .blob import Blob
from .classifier import Classifier
from .inference import Model, Pipeline, Session
from .job import rank, world_size
from .launching import launch
from .layer import Layer
from .mode import TEST, TRAIN, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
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

__version__ = _core.version

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "Classifier",
    "Error",
    "Layer",
    "Model",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "Pipeline",
    "RMSPropSolver",
    "SGDSolver",
    "Session",
    "Solver",
    "get_solver",
    "io",
    "launch",
    "layers",
    "params",
    "proto",
    "rank",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "to_proto",
    "world_size",
]

job.end_job_on_uncaught_exceptions()
