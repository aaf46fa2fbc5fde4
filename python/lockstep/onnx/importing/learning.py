"""Tells the weights that a model learns from those that it holds fixed, which ONNX does not.

The user's patterns decide first, then what torch.export has recorded, and last a weight's name, its
values and its readers.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

import numpy as np

from lockstep import Error
from lockstep.onnx.common import Array, Message
from lockstep.onnx.importing.element_types import FLOAT_TYPES, type_of
from lockstep.onnx.importing.model_file import ModelFile, names_read_by
from lockstep.onnx.importing.pytorch import call_of, is_uniform

NORMS = ("Batch", "Group", "Instance", "Layer", "RMS")
# The inputs of each operator that usually are weights.
WEIGHT_INPUTS = {
    **dict.fromkeys(["Conv", "ConvTranspose", *(f"{x}Normalization" for x in NORMS)], (1, 2)),
    **{"Gemm": (0, 1, 2), "MatMul": (0, 1), "PRelu": (1,), "Gather": (0,)},
}
# The operators whose inputs after the first are settings, bounds or masks.
TAKE_SETTINGS = {"Attention", "Clip", "Dropout", "Pad", "Pow", "Resize", "Upsample"}
# And those whose constants all are.
COMPARE = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Where"}

# Words of the last part of a name, as "mask" is of "layers.0.attn_mask".
FIXED_WORDS = {"adj", "adjacency", "anchor", "anchors", "cached", "coords", "cos", "eps", "freq"}
FIXED_WORDS |= {"freqs", "grid", "mask", "mean", "pe", "running", "sin", "std", "tril", "var"}
EMBEDDING_WORDS = {"emb", "embed", "embedding", "embeddings", "token"}
LEARNED_WORDS = {"beta", "bias", "gamma", "logit", "pos", "weight", *EMBEDDING_WORDS}
HIDING = -100  # What Swin adds to the scores that it hides. Others add less.
HUGE = 1e4  # No learned number is this large.


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", re.split("[./]", name)[-1].lower()))


def _looks_like_mask(array: Array) -> bool:
    others = array[array != 0]
    if others.size == 0:
        return False
    is_two_valued = others.size < array.size and is_uniform(others)
    return bool(np.abs(others).max() >= HUGE) or (
        is_two_valued and bool(others[0] == 1 or others[0] <= HIDING)
    )


def _with_branches(nodes: Sequence[Message]) -> Iterator[Message]:
    for node in nodes:
        for attribute in node.attribute:
            yield from _with_branches(attribute.g.node)
        yield node


class Readers:
    """Sorts the weights by what reads them, through any operators on constants."""

    def __init__(self, file: ModelFile, followed: Collection[str]) -> None:
        self.as_weights: set[str] = set()  # As those of a convolution, a product or a norm.
        self.as_statistics: set[str] = set()  # Of a BatchNormalization.
        self.as_settings: set[str] = set()
        self.past_input: set[str] = set()  # Together with what weights or a norm have made.
        self._sources = {name: {name} for name in file.weights}
        self._computed = dict.fromkeys(file.inputs, False)  # Whether it is past the input.
        self._powers: set[str] = set()
        for node in _with_branches(file.nodes):
            if node.op_type not in ("Shape", "Size"):
                self._visit(node, node.op_type in followed)

    def _visit(self, node: Message, is_followed: bool) -> None:
        kind = node.op_type
        names = node.input[:1] if kind == "CastLike" else list(names_read_by(node))
        sources = {weight for name in names for weight in self._sources.get(name, ())}
        computed = [self._computed[name] for name in names if name in self._computed]
        is_past_input = any(computed)
        if is_past_input:
            self.past_input |= sources
        for index, name in enumerate(node.input):
            own = self._sources.get(name, set())
            if kind == "BatchNormalization" and index > 2:
                self.as_statistics |= own & {name}
            elif computed and index in WEIGHT_INPUTS.get(kind, ()) and own:
                is_past_input = True
                (self.as_weights if len(own) == 1 else self.past_input).update(own)
            elif not is_followed or kind in COMPARE or (kind in TAKE_SETTINGS and index > 0):
                self.as_settings |= own
        if kind == "Pow" or (kind == "Mul" and len(set(names)) == 1):
            self._powers.update(node.output)
        sums_squares = kind in ("ReduceL2", "ReduceSumSquare") or (
            kind.startswith("Reduce") and node.input[0] in self._powers
        )
        for name in node.output:
            if computed:
                self._computed[name] = is_past_input or sums_squares
            else:
                self._sources[name] = sources


class Learning:
    """`followed` are the operators that can become layers. The patterns are the shell's."""

    def __init__(
        self,
        file: ModelFile,
        followed: Collection[str],
        frozen: Sequence[str],
        learned: Sequence[str],
    ) -> None:
        self._file = file
        self._readers = Readers(file, followed)
        self._frozen = self._matching(frozen)
        chosen = self._matching(learned)
        self._frozen -= chosen
        self._frozen_norms = self._find_frozen_norms()
        self._is_exported_in_training = any(map(self._trains, file.nodes))
        self.weights = {
            name
            for name, array in file.weights.items()
            if type_of(array) in FLOAT_TYPES
            and array.size > 0
            and name not in self._frozen
            and name not in self._readers.as_statistics
            and (name in chosen or self._source_learns(name))
        }

    def is_frozen(self, node: Message) -> bool:
        """Whether a BatchNormalization or a Dropout acts in training as it does in a test."""
        if node.op_type == "BatchNormalization":
            is_parameter = self._file.provenance.is_parameter.get(node.input[1], True)
            if node.input[3] in self._frozen or not (is_parameter or self._trains(node)):
                return True
            return self._is_exported_in_training and not self._trains(node)
        # Both exporters leave out the mode of attention's dropout, and opsets before 12 have none.
        has_mode = node.op_type == "Dropout" and node.input[2:]
        mode = self._file.stored_value(node.input[2]) if has_mode else None
        return mode is not None and not mode

    def learns_in_branch(self, array: Array) -> bool:
        """For the weights that a branch of an If holds itself."""
        return type_of(array) in FLOAT_TYPES and array.size > 1 and not _looks_like_mask(array)

    def folded_weights(self) -> list[str]:
        """The learned weights that the exporter made of others, except by transposing one."""
        matrices = {node.input[1] for node in self._file.nodes if node.op_type == "MatMul"}
        provenance = self._file.provenance
        return [
            name
            for name in sorted(self.weights.intersection(self._file.read))
            if provenance.is_folded(name)
            and (name not in matrices or len(provenance.sources(name) or ()) > 1)
        ]

    def _matching(self, patterns: Sequence[str]) -> set[str]:
        names = set()
        for pattern in patterns:
            found = {x for x in self._file.weights if x == pattern or fnmatchcase(x, pattern)}
            if not found:
                some = ", ".join(list(self._file.weights)[:8]) or "none"
                raise Error(f'{self._file.path} has no weight "{pattern}". Its first are: {some}.')
            names |= found
        return names

    def _trains(self, node: Message) -> bool:
        """Whether the file shows this node in training mode."""
        if node.op_type == "Dropout":
            return bool(node.input[2:] and self._file.stored_value(node.input[2]))
        # Without running statistics, PyTorch writes the training mode in any export.
        if node.op_type != "BatchNormalization" or node.input[3] not in self._file.weights:
            return False
        is_set = any(x.name == "training_mode" and x.i for x in node.attribute)
        function = call_of(node).function
        return is_set or len(node.output) > 1 or function == "_native_batch_norm_legit_functional"

    def _find_frozen_norms(self) -> set[str]:
        """The weights of batch norms that are written out, as FrozenBatchNorm2d is."""
        file = self._file
        modules = [
            name.removesuffix("running_var")
            for name in file.weights
            if name.endswith("running_var") and name not in self._readers.as_statistics
        ]
        names = {module + own for module in modules for own in ("weight", "bias")}
        # Folded, they are a product and a sum behind a convolution.
        makers = {node.output[0]: node for node in file.nodes}
        for shift in (node for node in file.nodes if node.op_type == "Add"):
            scale = makers.get(shift.input[0])
            first = makers.get(scale.input[0]) if scale and scale.op_type == "Mul" else None
            if scale and first and first.op_type == "Conv":
                pair = {scale.input[1], shift.input[1]}
                names |= pair if all(map(file.provenance.is_folded, pair)) else set()
        return names

    def _source_learns(self, name: str) -> bool:
        provenance = self._file.provenance
        if not provenance.is_parameter:
            return self._looks_learned(name)
        if (sources := provenance.sources(name)) is not None:
            return any(provenance.is_parameter[source] for source in sources)
        # The optimiser records nothing of the weights into which it has folded a batch norm.
        return name in self._readers.as_weights and not is_uniform(self._file.weights[name])

    def _looks_learned(self, name: str) -> bool:
        array, words, readers = self._file.weights[name], _words(name), self._readers
        if name in self._frozen_norms or (words & FIXED_WORDS and not words & EMBEDDING_WORDS):
            return False
        if name in readers.as_weights or (words & {"weight", "bias"} and array.ndim == 1):
            return True
        if _looks_like_mask(array):
            return False
        if words & LEARNED_WORDS:
            return True
        # PyTorch names only the tensors of a module. Other tools name each number of a formula.
        is_named = self._file.provenance.is_from_pytorch and re.fullmatch(r"[A-Za-z][\w.]*", name)
        if name in readers.as_settings or (array.size == 1 and not is_named):
            return False
        return name in readers.past_input  # Any other normalises the input.
