"""Lockstep from Python. `import lockstep as caffe` runs pycaffe scripts."""

from . import _core, proto
from ._core import Error
from .inference import Model, Pipeline, Session

__version__ = _core.version

__all__ = ["Error", "Model", "Pipeline", "Session", "proto"]
