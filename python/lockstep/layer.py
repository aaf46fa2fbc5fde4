"""Layers written in Python, and how the library drives them."""

import importlib
import inspect
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

from . import _layer_state, job, mode
from ._arrays import Array, Shape
from ._core import Error
from .blob import Blob, HostBlob
from .proto import caffe_pb2


class BlobList(list[Blob]):
    def add_blob(self, *dims: int) -> None:
        self.append(HostBlob())
        self[-1].reshape(*dims)


class Phase(int):
    """Equal to TRAIN or TEST, and to "train" or "test" as the MPI fork has it."""

    def __eq__(self, other: object) -> bool:
        return other in (int(self), ("train", "test")[self])

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __str__(self) -> str:
        return ("TRAIN", "TEST")[self]  # Faster R-CNN's layers look up their settings by it.

    __hash__ = int.__hash__


class Layer:
    """The base of the class that a `python_param` names."""

    type = "Python"
    param_str: str
    param_str_: str  # Its name in Faster R-CNN.
    phase: int
    blobs: BlobList  # The parameters, which setup makes with add_blob.
    _prefetch = False  # Whether prefetch() runs on a thread of its own before each forward.

    def __init__(self, param: Any = None) -> None:
        """As in Caffe, a subclass's __init__ may take the LayerParameter."""

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        pass

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Is called after setup, and before every forward."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        raise Error(f"{type(self).__name__} has no forward. Give it one.")

    def backward(
        self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]
    ) -> None:
        raise Error(f"{type(self).__name__} has no backward. Give it one, or set propagate_down.")

    def prefetch(self) -> None:
        pass

    def state_dict(self) -> Any:
        """What the layer needs to go on after a resume, such as its place in its data.

        It is called before each iteration. It may hold Python's plain values and NumPy's arrays.
        """
        return None

    def load_state_dict(self, state: Any) -> None:
        """Restores an earlier result of state_dict. It is called after setup."""
        raise Error(f"{type(self).__name__} has no load_state_dict for the snapshot's state.")


_FORCED = (
    ". Its tops have no diffs, but force_backward calls backward all the same. Let backward "
    "return, or remove force_backward."
)


def _layer_class(module_name: str, name: str) -> type[Layer]:
    # Layers that were written for Caffe import it under that name.
    sys.modules.setdefault("caffe", sys.modules["lockstep"])
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise Error(f'there is no module "{module_name}". Add its folder to PYTHONPATH.') from None
    found = getattr(module, name, None)
    if not (isinstance(found, type) and issubclass(found, Layer)):
        raise Error(f'{module_name} has no class "{name}" that derives from lockstep.Layer.')
    return found


class Driver:
    """Holds a layer's blobs, and calls its methods in Caffe's order."""

    def __init__(self, serialized: bytes, place: str, training: bool, rank: int, ranks: int):
        job.note_place(rank, ranks)
        config = caffe_pb2.LayerParameter.FromString(serialized)
        kind = _layer_class(config.python_param.module, config.python_param.layer)
        self.layer = kind(config) if inspect.signature(kind).parameters else kind()
        self.layer.param_str = self.layer.param_str_ = config.python_param.param_str
        self.layer.phase = Phase(mode.TRAIN if training else mode.TEST)
        self.layer.blobs = BlobList()
        self._place = place
        self._bottom = [HostBlob() for _ in config.bottom]
        self._top = [
            self._bottom[i] if config.bottom[i : i + 1] == [name] else HostBlob()
            for i, name in enumerate(config.top)
        ]
        self._is_set_up = False
        self._fetched: Future[None] | None = None
        self._state_before_prefetch = b""

    def reshape(self, shapes: list[Shape]) -> list[Shape]:
        for blob, shape in zip(self._bottom, shapes, strict=True):
            blob.reshape(*shape)
        self._finish_prefetch()
        if not self._is_set_up:
            self._call("setup", self._bottom, self._top)
        self._call("reshape", self._bottom, self._top)
        if not self._is_set_up:
            self._is_set_up = True
            self._start_prefetch()
        return [blob.shape for blob in self._top]

    def forward(self, bottoms: list[Array]) -> list[Array]:
        for blob, values in zip(self._bottom, bottoms, strict=True):
            blob.reshape(*values.shape)
            blob.data = values
        self.reshape([values.shape for values in bottoms])
        self._call("forward", self._bottom, self._top)
        if not self.layer._prefetch:
            return [blob.data for blob in self._top]
        tops = [blob.data.copy() for blob in self._top]
        self._start_prefetch()
        return tops

    def backward(self, top_diffs: list[Array], wanted: list[int]) -> list[Array]:
        for blob in (*self._bottom, *self.layer.blobs):
            blob.diff.fill(0)
        for blob, values in zip(self._top, top_diffs, strict=True):
            blob.diff = values
        # force_backward also comes to layers that reach no loss, and those need have no backward.
        has_diffs = any(values.any() for values in top_diffs)
        if has_diffs or type(self.layer).backward is not Layer.backward:
            flags = [bool(flag) for flag in wanted]
            self._call(
                "backward", self._top, flags, self._bottom, hint="" if has_diffs else _FORCED
            )
        bottoms = [blob for blob, flag in zip(self._bottom, wanted, strict=True) if flag]
        return [blob.diff for blob in (*bottoms, *self.layer.blobs)]

    def parameters(self) -> list[Array]:
        return [blob.data for blob in self.layer.blobs]

    def set_parameters(self, arrays: list[Array]) -> None:
        for blob, values in zip(self.layer.blobs, arrays, strict=True):
            blob.data = values

    def state(self) -> bytes:
        """The layer's state from before its next batch, even if that batch has been prefetched."""
        return self._state_before_prefetch if self.layer._prefetch else self._current_state()

    def set_state(self, state: bytes) -> None:
        if self._fetched is not None:
            wait([self._fetched])
        self._call("load_state_dict", _layer_state.loads(state))
        self._start_prefetch()

    def _current_state(self) -> bytes:
        state = self._call("state_dict")
        if state is None:
            return b""
        try:
            return _layer_state.dumps(state)
        except Error as error:
            raise Error(f"{self._place}: {error}") from None

    def _call(self, method: str, *arguments: Any, hint: str = "") -> Any:
        try:
            return getattr(self.layer, method)(*arguments)
        except Exception as error:
            if sys.version_info >= (3, 11):
                error.add_note(f"in the {method} of {self._place}{hint}")
            raise

    def _start_prefetch(self) -> None:
        def fetch(done: Future[None]) -> None:
            try:
                self._call("prefetch")
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)

        if self.layer._prefetch:
            self._state_before_prefetch = self._current_state()
            self._fetched = Future()
            # A daemon, since nobody wants the batch after the last one.
            threading.Thread(target=fetch, args=(self._fetched,), daemon=True).start()

    def _finish_prefetch(self) -> None:
        if self._fetched is None:
            return
        if self._fetched.exception() is not None:
            failed = self._fetched
            self._start_prefetch()  # So that a later forward does not repeat the last batch.
            failed.result()
        self._fetched = None
