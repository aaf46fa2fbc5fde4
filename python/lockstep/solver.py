"""pycaffe's solvers. Under mpirun, all ranks make one and make each of its calls together."""

import operator
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from . import _core, mode
from ._arrays import FilePath, path_list
from ._core import Error
from ._mirror import synchronized
from ._prefix_lock import is_idle, note_idle, release_prefixes, turn_of
from ._signals import deferring_signals, end_script
from ._unsupported import refuse
from .net import Net
from .proto import caffe_pb2


class Solver:
    """The arguments are `trainer`'s flags of the same names."""

    _rule: ClassVar[str] = ""
    # Whether it copies the weights before a step's last update, to compute that pass's blobs again.
    _keeps_weights_of_pass: ClassVar[bool] = True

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
        release_prefixes()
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
            self._keeps_weights_of_pass,
        )
        self._nets = Net._of_solver(self._core.nets())
        self._param: Any = None
        self.net, *self.test_nets = self._nets
        for net in self._nets:
            net._solver = weakref.ref(self)
        note_idle(self)

    @property
    def iter(self) -> int:
        return self._core.iteration()

    @property
    def loss(self) -> float:
        """The loss of all ranks, averaged over the last average_loss iterations."""
        return self._core.smoothed_loss()

    @property
    def param(self) -> Any:
        """The SolverParameter. After a change to it, the solver's next call raises Error."""
        if self._param is None:
            self._param = caffe_pb2.SolverParameter.FromString(self._core.config())
            self._param_bytes = self._param.SerializeToString()
        return self._param

    def _refuse_changed_param(self) -> None:
        if self._param is not None and self._param.SerializeToString() != self._param_bytes:
            self._param = None
            raise Error(
                "solver.param was changed, but a solver keeps its settings. Go on in a new one: "
                "get_solver(path, snapshot=solver.snapshot(), set='base_lr: 0.001')."
            )

    def step(self, iterations: int) -> None:
        """Trains. After Ctrl-C or `kill` on any rank, all snapshot at one iteration and raise."""
        if not 0 <= operator.index(iterations) < 2**31 - self.iter:
            raise Error(f"a solver cannot take {iterations} more steps.")
        self._train(lambda: self._core.step(iterations))

    def solve(self, resume_file: FilePath | None = None) -> None:
        """Trains up to max_iter, with the last snapshot and test."""
        if resume_file is not None:
            self.restore(resume_file)
        self._train(self._core.solve)

    def snapshot(self) -> str:
        """Writes a snapshot, and returns the path of its .solverstate."""
        with self._together(), self._at_work():
            return self._core.snapshot()

    def restore(self, state_file: FilePath) -> None:
        with self._together(), self._at_work():
            self._core.restore(os.fspath(state_file))

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            refuse(type(self).__name__, name)

    def _train(self, call: Callable[[], int]) -> None:
        with deferring_signals(self):
            with self._at_work():
                stop_signal = call()
            if stop_signal:
                end_script(stop_signal)

    def _save_on_request(self) -> None:
        """Writes the snapshot that a signal has asked for, after any call of another thread."""
        with self.net._mirrors.lock:
            if self._core.has_unsaved_work() and is_idle(self):
                with turn_of(self):
                    self._core.check_requests()

    @contextmanager
    def _together(self) -> Iterator[None]:
        """Surrounds any other call that all ranks make, so that a signal stops all before it."""
        with deferring_signals(self):
            if self._core.rank_count() > 1 and is_idle(self):
                with turn_of(self):
                    stop_signal = self._core.check_requests()
                if stop_signal:
                    end_script(stop_signal)
            yield

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        self._refuse_changed_param()
        with synchronized(*self._nets[0]._family), turn_of(self):
            yield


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
