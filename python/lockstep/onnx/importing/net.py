"""The Caffe net under construction. Layers that no output needs are dropped at the end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lockstep import Error
from lockstep._core import infer_shapes
from lockstep.onnx.common import LOWEST, Array, Message, Names, Shape, UnsupportedError
from lockstep.onnx.importing.weights import Weight, write_params
from lockstep.proto import caffe_pb2


@dataclass(frozen=True)
class Batch:
    """Where the samples are: on this axis, which holds `outer` runs of all of them."""

    axis: int = 0
    outer: int = 1


NO_BATCH = Batch(-1)  # Of weights, and of what is computed from weights alone.


@dataclass(eq=False)
class Blob:
    net: Net
    shape: Shape
    batch: Batch
    layer: Layer

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_batch(self) -> bool:
        return self.batch != NO_BATCH

    def as_weight(self, shape: Shape | None = None) -> Weight | None:
        """What a layer can hold in place of reading this blob. None if the net computes it."""
        layer = self.layer.bottoms[0].layer if self.layer.config.type == "Reshape" else self.layer
        if layer.config.type != "Parameter":
            return None
        return layer.weights[0].reshaped(self.shape if shape is None else shape)

    def axis(self, axis: int) -> int:
        """Refuses the batch axis: a net that works along it trains only at one batch size."""
        axis = range(self.rank)[axis]
        if axis == self.batch.axis:
            raise UnsupportedError("along the batch axis")
        return axis

    def then(self, kind: str, *others: Blob, **options: Any) -> Blob:
        return self.net.add(kind, [self, *others], **options)[0]


@dataclass(eq=False)
class Layer:
    config: Message
    bottoms: list[Blob]
    weights: list[Weight]
    stem: str
    place: str
    may_hide_rows: bool  # Whether it stands for -inf that can fill a row of scores.
    obstacle: str = ""  # Why no net may keep it.
    tops: list[Blob] = field(default_factory=list)


def finite(array: Any) -> Array:
    """Snapshots refuse infinities, which masks often hold."""
    return np.clip(np.asarray(array, np.float64), LOWEST, -LOWEST)


def fixed(array: Any, name: str = "") -> Weight:
    if np.isnan(array).any():
        raise UnsupportedError("with NaN among its weights")
    return Weight(np.nan_to_num(np.array(array, np.float32)), name)


class Net:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.layers: list[Layer] = []
        # These three describe the node that is being translated.
        self.stem = ""
        self.place = ""
        self.may_hide_rows = False

    def add(
        self,
        kind: str,
        bottoms: Sequence[Blob],
        weights: Sequence[Weight] = (),
        *,
        tops: int = 1,
        batch: Batch | None = None,
        **settings: Any,
    ) -> list[Blob]:
        layer = self._append(caffe_pb2.LayerParameter(type=kind, **settings), bottoms, weights)
        shapes = _top_shapes(layer.config, bottoms, tops)
        batch = batch or next((x.batch for x in bottoms if x.has_batch), NO_BATCH)
        layer.tops = [Blob(self, shape, batch, layer) for shape in shapes]
        return layer.tops

    def parameter(self, weight: Weight) -> Blob:
        """Most layers hold their weights themselves, and so drop this one."""
        shape = weight.array.shape
        config = caffe_pb2.LayerParameter(
            type="Parameter", parameter_param={"shape": {"dim": shape}}
        )
        layer = self._append(config, [], [weight])
        layer.stem = weight.name or layer.stem
        layer.tops = [Blob(self, shape, NO_BATCH, layer)]
        return layer.tops[0]

    def stand_in(self, kind: str, obstacle: str, bottoms: Sequence[Blob], shape: Shape) -> Blob:
        """Adds a layer that does not exist. Later operators may look through it, and so drop it."""
        layer = self._append(caffe_pb2.LayerParameter(type=kind), bottoms)
        layer.obstacle = obstacle
        keeps_batch = bottoms and bottoms[0].batch.axis < len(shape)
        layer.tops = [Blob(self, shape, bottoms[0].batch if keeps_batch else Batch(), layer)]
        return layer.tops[0]

    def input(self, name: str, written: Shape, traced: Shape) -> Blob:
        self.stem = name
        blob = self.stand_in("Input", "", [], traced)
        blob.layer.config.input_param.shape.add(dim=written)
        return blob

    def _append(
        self, config: Message, bottoms: Sequence[Blob], weights: Sequence[Weight] = ()
    ) -> Layer:
        layer = Layer(
            config, list(bottoms), list(weights), self.stem, self.place, self.may_hide_rows
        )
        self.layers.append(layer)
        return layer

    def needed_by(self, blobs: Iterable[Blob]) -> list[Layer]:
        needed = {blob.layer for blob in blobs}
        for layer in reversed(self.layers):
            if layer in needed:
                needed.update(bottom.layer for bottom in layer.bottoms)
        return [layer for layer in self.layers if layer in needed]

    def finish(self, outputs: Mapping[str, Blob]) -> tuple[list[Layer], list[list[Array]]]:
        """Names the layers and blobs, and gives the needed layers and the arrays of each."""
        layers = self.needed_by(outputs.values())
        read = {bottom for layer in layers for bottom in layer.bottoms}
        blobs = {layer.tops[0]: layer.stem for layer in layers if layer.config.type == "Input"}
        for output, blob in outputs.items():
            if blobs.get(blob) == output:
                continue
            # Only what no layer reads is an output.
            if blob in read or blob in blobs or list(outputs.values()).count(blob) > 1:
                read.add(blob)
                self.stem = output
                blob = blob.then("Split")
                layers.append(blob.layer)
            blobs[blob] = output
        if unused := [
            top for x in layers for top in x.tops if top not in read and top not in blobs
        ]:
            self.stem = "unused"
            layers.append(self._append(caffe_pb2.LayerParameter(type="Silence"), unused))

        layer_names, blob_names = Names(), Names(list(blobs.values()))
        stems = set()
        for layer in sorted(layers, key=lambda layer: not any(x.name for x in layer.weights)):
            own = f"{layer.stem}/{layer.config.type.lower()}" if layer.stem in stems else layer.stem
            stems.add(layer.stem)
            layer.config.name = layer_names.take(own)
        for layer in layers:
            layer.config.bottom.extend(blobs[bottom] for bottom in layer.bottoms)
            for top in layer.tops:
                blobs[top] = blobs.get(top) or blob_names.take(layer.config.name)
                layer.config.top.append(blobs[top])
        return layers, write_params([(layer.config, layer.weights) for layer in layers])


def _top_shapes(config: Message, bottoms: Sequence[Blob], tops: int) -> list[Shape]:
    inputs = {f"bottom {i}": tuple(bottom.shape) for i, bottom in enumerate(bottoms)}
    layer = caffe_pb2.LayerParameter(bottom=list(inputs), top=[f"top {i}" for i in range(tops)])
    layer.MergeFrom(config)
    try:
        [(made, _)] = infer_shapes("", [(layer.SerializeToString(), "")], inputs, None)
    except Error as error:
        reason = str(error).partition("): ")[2].partition(". ")[0].rstrip(".")
        raise UnsupportedError(f"where {reason}") from error
    return [tuple(shape) for shape in made]
