"""pycaffe's solvers. Under mpirun, all ranks make one and make each of its calls together."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from . import _core, mode
from ._arrays import FilePath, path_list
from ._core import Error
from ._mirror import in_step
from .net import Net
from .proto import caffe_pb2

_idle: "weakref.WeakSet[Solver]" = weakref.WeakSet()
_idle_lock = threading.Lock()


def _take_turn(keeper: "Solver") -> None:
    """Other jobs are kept from a snapshot prefix, but a notebook's earlier solver gives way."""
    with _idle_lock:
        _idle.discard(keeper)
        for solver in _idle:
            solver._core.release_prefix()


def _end_turn(solver: "Solver") -> None:
    with _idle_lock:
        _idle.add(solver)


class Solver:
    """The arguments are `trainer`'s flags of the same names."""

    _rule: ClassVar[str] = ""

    def __init__(
        self,
        solver_file: FilePath,
        *,
        weights: FilePath | Sequence[FilePath] | None = None,
        snapshot: FilePath | None = None,
        resume: bool = False,
        set: str = "",
        set_layer: str = "",
        log_dir: FilePath | None = None,
    ) -> None:
        _take_turn(self)
        self._core = _core.load_solver(
            os.fspath(solver_file),
            f'type: "{self._rule}" {set}' if self._rule else set,
            set_layer,
            path_list(weights),
            os.fspath(snapshot or ""),
            resume,
            os.fspath(log_dir or ""),
            mode.current.uses_gpu,
            mode.current.gpu,
            mode.current.seed,
        )
        self._nets = Net._of_solver(self._core.nets())
        self.net, *self.test_nets = self._nets
        _end_turn(self)

    @property
    def iter(self) -> int:
        return self._core.iteration()

    @property
    def loss(self) -> float:
        """That of all ranks, averaged over the last average_loss iterations."""
        return self._core.smoothed_loss()

    @property
    def param(self) -> Any:
        """A copy of the SolverParameter."""
        return caffe_pb2.SolverParameter.FromString(self._core.config())

    def step(self, iterations: int) -> None:
        """Ctrl-C on any rank ends it on all, after the same whole iteration."""
        if not 0 <= iterations < 2**31 - self.iter:
            raise Error(f"a solver cannot take {iterations} more steps.")
        with self._at_work():
            self._core.step(iterations)

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Trains up to max_iter, with the last snapshot and test."""
        if resume_file is not None:
            self.restore(resume_file)
        with self._at_work():
            self._core.solve()

    def snapshot(self) -> str:
        """Returns the path of the .solverstate."""
        with self._at_work():
            return self._core.snapshot()

    def restore(self, state_file: FilePath) -> None:
        with self._at_work():
            self._core.restore(os.fspath(state_file))

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        with in_step(*self._nets[0]._family):
            if self not in _idle:
                raise Error("a solver cannot be called from one of its own layers or batches.")
            try:
                _take_turn(self)
                yield
            finally:
                _end_turn(self)


get_solver = Solver


# As in Caffe, these ignore the file's `type`.
class SGDSolver(Solver):
    _rule = "SGD"


class NesterovSolver(Solver):
    _rule = "Nesterov"


class AdaGradSolver(Solver):
    _rule = "AdaGrad"


class RMSPropSolver(Solver):
    _rule = "RMSProp"


class AdaDeltaSolver(Solver):
    _rule = "AdaDelta"


class AdamSolver(Solver):
    _rule = "Adam"
