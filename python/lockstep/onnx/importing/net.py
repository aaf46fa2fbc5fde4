"""The Caffe net under construction. Layers that no output needs are dropped at the end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lockstep import Error
from lockstep._core import outline_net
from lockstep.onnx.common import LOWEST, Array, Message, Names, Shape, UnsupportedError
from lockstep.proto import caffe_pb2


@dataclass(frozen=True)
class Batch:
    """Where the samples are: on this axis, which holds `outer` runs of all of them."""

    axis: int = 0
    outer: int = 1


@dataclass(eq=False)
class Blob:
    net: Net
    shape: Shape
    batch: Batch
    layer: Layer

    @property
    def rank(self) -> int:
        return len(self.shape)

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
    arrays: list[Array]
    stem: str
    place: str
    has_learned: bool  # Whether it or a layer before it learns.
    obstacle: str = ""  # Why no net may keep it.
    tops: list[Blob] = field(default_factory=list)


def finite(array: Any) -> Array:
    """Snapshots refuse infinities, which masks often hold."""
    return np.clip(np.asarray(array, np.float64), LOWEST, -LOWEST)


class Net:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.guessed_batch = False
        self.layers: list[Layer] = []
        # These three describe the node that is being translated.
        self.stem = ""
        self.place = ""
        self.reads_weights = False

    def add(
        self,
        kind: str,
        bottoms: Sequence[Blob],
        arrays: Sequence[Array] = (),
        *,
        tops: int = 1,
        frozen: bool = False,
        batch: Batch | None = None,
        **settings: Any,
    ) -> list[Blob]:
        if any(np.isnan(array).any() for array in arrays):
            raise UnsupportedError("with NaN among its weights")
        config = caffe_pb2.LayerParameter(type=kind, **settings)
        for _ in arrays if frozen else ():
            config.param.add(lr_mult=0, decay_mult=0)
        layer = self._append(config, bottoms)
        layer.arrays = [np.nan_to_num(np.array(array, np.float32)) for array in arrays]
        layer.has_learned |= len(arrays) > 0 and not frozen
        shapes = _top_shapes(config, bottoms, tops)
        layer.tops = [Blob(self, shape, batch or bottoms[0].batch, layer) for shape in shapes]
        return layer.tops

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

    def _append(self, config: Message, bottoms: Sequence[Blob]) -> Layer:
        has_learned = any(bottom.layer.has_learned for bottom in bottoms)
        self.layers.append(Layer(config, list(bottoms), [], self.stem, self.place, has_learned))
        return self.layers[-1]

    def needed_by(self, blobs: Iterable[Blob]) -> list[Layer]:
        needed = {blob.layer for blob in blobs}
        for layer in reversed(self.layers):
            if layer in needed:
                needed.update(bottom.layer for bottom in layer.bottoms)
        return [layer for layer in self.layers if layer in needed]

    def finish(self, name: str, outputs: Mapping[str, Blob]) -> tuple[Message, list[list[Array]]]:
        """Names the layers and blobs, and gives the net and each layer's weights."""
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
        for layer in sorted(layers, key=lambda layer: not layer.arrays):
            own = f"{layer.stem}/{layer.config.type.lower()}" if layer.stem in stems else layer.stem
            stems.add(layer.stem)
            layer.config.name = layer_names.take(own)
        for layer in layers:
            layer.config.bottom.extend(blobs[bottom] for bottom in layer.bottoms)
            for top in layer.tops:
                blobs[top] = blobs.get(top) or blob_names.take(layer.config.name)
                layer.config.top.append(blobs[top])
        net = caffe_pb2.NetParameter(name=name, layer=[layer.config for layer in layers])
        return net, [layer.arrays for layer in layers]


def _top_shapes(config: Message, bottoms: Sequence[Blob], tops: int) -> list[Shape]:
    net = caffe_pb2.NetParameter()
    names = [f"bottom {i}" for i in range(len(bottoms))]
    shapes = [{"dim": bottom.shape} for bottom in bottoms]
    net.layer.add(name="input", type="Input", top=names, input_param={"shape": shapes})
    net.layer.add(bottom=names, top=[f"top {i}" for i in range(tops)]).MergeFrom(config)
    try:
        made, _ = outline_net(net.SerializeToString(), "", ["", ""], None)[1]
    except Error as error:
        reason = str(error).partition("): ")[2].partition(". ")[0].rstrip(".")
        raise UnsupportedError(f"where {reason}") from error
    return [tuple(shape) for shape in made]
