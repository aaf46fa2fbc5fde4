"""pycaffe's Net."""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core, mode
from ._arrays import Array, FilePath, host_floats, name_list, precision_named
from ._batches import Batches, Split
from ._core import Error
from ._mirror import Mirrors, between_passes, synchronized
from ._net_blobs import NetBlob, ParameterBlob, ParameterBlobs
from ._unsupported import refuse

_Net = TypeVar("_Net", bound="Net")


@dataclass
class BuiltInLayer:
    type: str
    blobs: ParameterBlobs


class Net:
    """`Net(prototxt, weights, phase)` or `Net(prototxt, phase, weights=, level=, stages=)`.

    It runs on this rank alone, on the device that set_mode_gpu and set_device have chosen.
    """

    def __init__(
        self,
        network_file: FilePath,
        *arguments: Any,
        phase: int | None = None,
        weights: FilePath | None = None,
        level: int | None = None,
        stages: Sequence[str] | None = None,
        precision: str | None = None,
    ) -> None:
        rest = list(arguments)
        if rest and isinstance(rest[0], str | os.PathLike):
            weights = rest.pop(0)
        if rest:
            phase = rest.pop(0)
        if rest or phase not in (mode.TRAIN, mode.TEST):
            raise Error("write Net(prototxt, weights, phase), where the phase is TRAIN or TEST.")
        self._wrap(
            _core.load_net(
                os.fspath(network_file),
                phase == mode.TRAIN,
                level,
                name_list(stages),
                (mode.current.gpu or 0) if mode.current.uses_gpu else None,
                precision_named(precision),
                mode.current.net_seeds.getrandbits(64),
            ),
        )
        if weights is not None:
            self.copy_from(weights)

    @classmethod
    def _of_solver(cls: type[_Net], cores: list[_core.Net]) -> list[_Net]:
        """Wraps a solver's nets: the training net, and then the test nets."""
        nets = [cls.__new__(cls) for _ in cores]
        for net, core in zip(nets, cores, strict=True):
            net._wrap(core)
        for net in nets:
            net._family = [other._mirrors for other in nets]
        for test in nets[1:]:
            test._mirrors.note_owner(nets[0]._mirrors)
        return nets

    def _wrap(self, core: _core.Net) -> None:
        self._core = core
        self._mirrors = Mirrors(core)
        self._family: list[Mirrors] = []  # The mirrors of all its solver's nets, if any.
        self._solver: Callable[[], Any] = lambda: None  # A weak reference.
        self._batches: Batches | None = None
        self.name = core.name()
        self.inputs, self.outputs, loss_weights = core.roles()
        self.blobs: OrderedDict[str, NetBlob] = OrderedDict()
        self.params: OrderedDict[str, ParameterBlobs] = OrderedDict()
        self.bottom_names: OrderedDict[str, list[str]] = OrderedDict()
        self.top_names: OrderedDict[str, list[str]] = OrderedDict()
        self.layers: list[Any] = []
        self._layer_names: list[str] = []
        for layer, (name, kind, bottoms, tops, blobs) in enumerate(core.layers()):
            own = ParameterBlobs(
                ParameterBlob(self._mirrors, layer, i, shape) for i, (_, shape) in enumerate(blobs)
            )
            instance = core.python_layer(layer)
            self.layers.append(BuiltInLayer(kind, own) if instance is None else instance)
            self._layer_names.append(name)
            self.bottom_names.setdefault(name, bottoms)
            self.top_names.setdefault(name, tops)
            self.blobs.update((top, NetBlob(self._mirrors, top)) for top in tops)
            if own:
                self.params.setdefault(name, own)
        self._blob_names = list(self.blobs)  # Scripts read this and _layer_names.
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self.blob_loss_weights = OrderedDict((name, loss_weights[name]) for name in self.blobs)

    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Any,
    ) -> dict[str, Array]:
        """Runs the layers from `start` to `end`, both included.

        Returns views of `blobs` and of the outputs, or of the tops of `end`. An input takes the
        shape of the array that is given for it.
        """
        first, last = self._range(start, end)
        names = self._known((self.outputs if end is None else self.top_names[end]), blobs)
        with self._mirrors.lock:
            if self._batches is not None and first == 0 and not inputs:
                if (batch := self._batches.take()) is None:
                    raise Error("the batches ran out. Feed more, or a list, which starts over.")
                inputs = batch
            for name, values in inputs.items():
                self._set_input(name, host_floats(values, name))
            with self._together(), synchronized(self._mirrors):
                self._core.forward(first, last + 1)
            return {name: self.blobs[name].data for name in names}

    def _set_input(self, name: str, values: Array) -> None:
        if name not in self.inputs:
            remedy = " Write the blob's data, and start= after its layer." * (name in self.blobs)
            raise Error(f'the net has no input "{name}". It has {self.inputs}.{remedy}')
        blob = self.blobs[name]
        # Caffe broadcasts, so scripts leave out leading axes of one.
        is_short = blob.shape == (1,) * (len(blob.shape) - values.ndim) + values.shape
        blob.assign(values.reshape(blob.shape) if is_short else values)

    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **output_diffs: Any,
    ) -> dict[str, Array]:
        """Runs backward from the layer `start` down to `end`, and adds to the parameters' diffs.

        Returns the diffs of `diffs` and of the inputs, or of the bottoms of `end`.
        """
        first, last = self._range(end, start)
        names = self._known((self.inputs if end is None else self.bottom_names[end]), diffs)
        with self._mirrors.lock:
            for name in self._known([], list(output_diffs)):
                self.blobs[name].diff[...] = host_floats(output_diffs[name], name)
            with self._together(), synchronized(self._mirrors):
                self._core.backward(first, last + 1)
            return {name: self.blobs[name].diff for name in names}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Any) -> dict[str, Array]:
        """Runs any number of samples, in batches of the size that the inputs have now."""
        with self._split(inputs, blobs) as split:
            return split.join(self.forward(blobs, **batch) for batch in split)

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: Any
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Takes the inputs and the outputs' diffs, and returns what forward and backward do."""
        forwards, backwards = [], []
        with self._split(arrays, blobs) as split:
            for batch in split:
                inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
                forwards.append(deepcopy(self.forward(blobs, **inputs)))
                backwards.append(deepcopy(self.backward(diffs, **batch)))
        return split.join(forwards), split.join(backwards)

    @contextmanager
    def _split(self, arrays: dict[str, Any], blobs: Sequence[str] | None) -> Iterator[Split]:
        """Pads the last batch, unless a loss or a metric would count the padding."""
        sizes = [self.blobs[name].num for name in self._known([], list(arrays))]
        size = max([*sizes[:1], 1])
        is_measured = set(self.inputs) <= set(arrays) and any(
            map(self._core.is_loss_or_metric, self._known(self.outputs, blobs))
        )
        try:
            yield Split(arrays, size, fills=not is_measured)
        finally:
            for name in self.inputs if is_measured else []:
                self.blobs[name].reshape(size, *self.blobs[name].shape[1:])

    def _range(self, first: str | None, last: str | None) -> tuple[int, int]:
        for name in (first, last):
            if name is not None and name not in self._layer_names:
                raise Error(f'the net has no layer "{name}". It has {self._layer_names}.')
        low = 0 if first is None else self._layer_names.index(first)
        high = len(self.layers) - 1 if last is None else self._layer_names.index(last)
        if low > high:
            raise Error(f'the layer "{first}" comes after "{last}". Swap start and end.')
        return low, high

    def _known(self, names: list[str], more: Sequence[str] | None) -> list[str]:
        for name in name_list(more):
            if not isinstance(name, str):
                raise Error("give arrays by name, as in forward(data=x).")
            if name not in self.blobs:
                raise Error(f'the net has no blob "{name}". It has {list(self.blobs)}.')
        return names + name_list(more)

    def reshape(self) -> None:
        """Gives all blobs the shapes that follow from the inputs'. forward() does so by itself."""
        with synchronized(self._mirrors):
            self._core.reshape()

    def recall(self) -> None:
        """After a solver's step on several ranks, makes all blobs readable. All ranks call it."""
        with self._together(), synchronized(self._mirrors):
            self._core.recall()

    def clear_param_diffs(self) -> None:
        for layer, (*_, blobs) in enumerate(self._core.layers()):
            for blob in range(len(blobs)):
                self._mirrors.of_parameter(layer, blob, True).view().fill(0)

    def copy_from(self, weights: FilePath) -> None:
        """Loads the layers that the file has under the same names."""
        with synchronized(self._mirrors):
            self._core.load(os.fspath(weights))

    load_hdf5 = copy_from

    def save(self, path: FilePath) -> None:
        """Writes a .caffemodel, .safetensors or .h5 file, as the path's extension says."""
        with synchronized(self._mirrors):
            self._core.save(os.fspath(path))

    def save_hdf5(self, path: FilePath) -> None:
        with synchronized(self._mirrors):
            self._core.save_hdf5(os.fspath(path))

    def share_with(self, other: "Net") -> None:
        """From now on, uses the weights of the other net's layers of the same names."""
        if other is self or other._mirrors in self._family[:1]:
            return
        if self._family:
            raise Error("a solver's net keeps its own weights. Share the other way, or copy_from.")
        with synchronized(self._mirrors), synchronized(other._mirrors):
            self._core.share_weights(other._core)
            self._mirrors.note_owner(other._mirrors)

    def set_input_arrays(self, data: Any, labels: Any) -> None:
        """Gives the MemoryData layer its samples. On several ranks, each passes the whole set."""
        names = [name for name, layer in self.layer_dict.items() if layer.type == "MemoryData"]
        if not names:
            raise Error("the net has no MemoryData layer. For Input layers, use feed().")
        with self._mirrors.lock:
            self._core.set_arrays(
                names[0], host_floats(data, "data"), host_floats(labels, "labels")
            )

    def feed(self, batches: Iterable[Any] | None) -> None:
        """Makes the solver, and forward() without inputs, take each pass's inputs from `batches`.

        A batch is a dict of arrays by name, or a tuple in the order of `inputs`, and holds this
        rank's samples. What can be iterated again, as a list can, starts over at its end.
        """
        if not self._family:
            raise Error("only a solver takes batches. Give this net's inputs to forward().")
        # The core must not hold what may refer to its solver, or neither would ever be freed.
        net = weakref.proxy(self)
        with self._mirrors.lock:
            self._batches = None if batches is None else Batches(batches, self.inputs, self._core)
            self._core.set_feeder(None if batches is None else lambda: net._batch_for_solver())

    def _together(self) -> AbstractContextManager[None]:
        solver = self._solver()
        return nullcontext() if solver is None else solver._together()

    def _batch_for_solver(self) -> dict[str, Array] | None:
        with between_passes(*self._family):
            return self._batches.take() if self._batches else None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            refuse(type(self).__name__, name)
