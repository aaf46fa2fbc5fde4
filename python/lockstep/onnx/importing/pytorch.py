"""Reads what PyTorch's exporters record about a model, and undoes how they store its parameters.

Both exporters keep parameters that happen to be equal as one tensor, and by default both store a
tied weight a second time where it is transposed. Trained as they stand, the first would be tied and
the second would not.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import helper

from lockstep.onnx.common import Array, Message, Names

TORCHSCRIPT_FOLDED = "onnx::"  # How the older exporter names what it has computed from weights.


class Call(NamedTuple):
    """The call that torch.export made a node of, as aten.embedding(%p_table, %ids, 0)."""

    function: str
    arguments: list[str]


def _metadata(message: Message, key: str) -> str:
    return next((entry.value for entry in message.metadata_props if entry.key.endswith(key)), "")


def call_of(node: Message) -> Call:
    """Empty, if the file does not record it."""
    pattern = r"target=torch\.ops\.aten\.(\w+)\S*\]\(args = \((.*)\), kwargs"
    found = re.search(pattern, _metadata(node, "torch.onnx.fx_node"))
    return Call(found[1], found[2].rstrip(",").split(", ")) if found else Call("", [])


def padding_index(node: Message) -> int | None:
    """The row of an embedding that gets no gradient."""
    function, arguments = call_of(node)
    is_given = function == "embedding" and arguments[2:] and arguments[2].isdigit()
    return int(arguments[2]) if is_given else None


def _argument_for(kind: str, index: int, function: str) -> int:
    """Which of a call's tensors is this input of a node that the call became."""
    if function == "addmm":
        return (index + 1) % 3
    if function == "linear" or function.endswith("_norm"):  # Of the input, a weight and a bias.
        return {"Mul": 1, "Add": 2}.get(kind, index)
    return index


def is_uniform(array: Array) -> bool:
    return bool(array.size == 0 or np.all(array == array.flat[0]))


class Provenance:
    """Which parameters and buffers of the PyTorch module each weight of the file stands for."""

    def __init__(self, model: Message) -> None:
        graph = model.graph
        self.is_from_pytorch: bool = model.producer_name == "pytorch"
        signature = _metadata(graph, "ExportedProgram.graph_signature")
        entries = re.findall(
            r"^(\w+): (PARAMETER|BUFFER|CONSTANT\w*) target='(.*?)'", signature, re.M
        )
        self._placeholders: dict[str, str] = {
            f"%{placeholder}": name for placeholder, _, name in entries
        }
        # For each tensor of the module, whether it is a parameter. Only torch.export tells.
        self.is_parameter = {name: kind == "PARAMETER" for _, kind, name in entries}
        self._sources: dict[str, list[str]] = {}
        for tensor in (*graph.value_info, *graph.input, *graph.initializer):
            if kind := _metadata(tensor, "InputSpec.kind"):
                self.is_parameter[tensor.name] = kind.endswith("PARAMETER")
                self._sources[tensor.name] = [tensor.name]
            elif folded := _metadata(tensor, "optimizer.folded_from"):
                self._sources[tensor.name] = re.findall(r"'(.*?)'", folded)

    def sources(self, weight: str) -> list[str] | None:
        """The module's tensors that a weight was made of. None if the file does not tell."""
        if weight not in self._sources or not self.is_parameter:
            return None
        return [name for name in self._sources[weight] if name in self.is_parameter]

    def is_folded(self, weight: str) -> bool:
        """Whether the exporter computed this weight from others."""
        if self.is_parameter:
            return self._sources.get(weight) != [weight]
        return weight.startswith(TORCHSCRIPT_FOLDED)

    def restore(self, nodes: Sequence[Message], weights: dict[str, Array]) -> list[Message]:
        """Makes each parameter one entry of `weights`, and gives the nodes that read those."""
        nodes = self._without_copying_identities(nodes, weights)
        self._separate_equal_weights(nodes, weights)
        return [*self._transposes_of_tied_weights(weights), *nodes]

    def _without_copying_identities(
        self, nodes: Sequence[Message], weights: dict[str, Array]
    ) -> list[Message]:
        """The older exporter writes a parameter that equals another as an Identity of that."""
        pairs = {
            node.output[0]: weights[node.input[0]]
            for node in nodes
            if node.op_type == "Identity" and node.input[0] in weights and not self.is_parameter
        }
        copies = {
            name: array
            for name, array in pairs.items()
            if re.fullmatch(r"\w[\w.]*", name)
            and (self.is_from_pytorch or ("." in name and is_uniform(array)))
        }
        # Equal folded weights are of one parameter, unless the model has clones of random ones.
        has_clones = not all(map(is_uniform, copies.values()))
        for name, array in pairs.items():
            if self.is_folded(name) and (has_clones or is_uniform(array)):
                copies[name] = array
        weights.update(copies)
        return [node for node in nodes if node.output[0] not in copies]

    def _separate_equal_weights(self, nodes: Sequence[Message], weights: dict[str, Array]) -> None:
        """The newer exporter's optimiser has a node read an equal weight in place of its own."""
        names = Names([*weights, *(name for node in nodes for name in node.output)])
        copies: dict[tuple[str, str], str] = {}
        for node in nodes:
            for index, stored in enumerate(node.input):
                if stored not in weights or not (own := self._meant_by(node, index)):
                    continue
                if (stored, own) not in copies:
                    copy = copies[stored, own] = names.take(own)
                    weights[copy] = weights[stored]
                    self._sources[copy] = [own]
                node.input[index] = copies[stored, own]

    def _meant_by(self, node: Message, index: int) -> str | None:
        """The module's tensor that PyTorch passed here, if the node reads another."""
        function, arguments = call_of(node)
        passed = [self._placeholders.get(x.strip("[]"), "") for x in arguments if "%" in x]
        place = _argument_for(node.op_type, index, function)
        sources = self.sources(node.input[index])
        if not sources or place >= len(passed) or not passed[place] or passed[place] in sources:
            return None
        # A call that became several nodes may have its arguments in other places.
        is_elsewhere = len(passed) != len(node.input) and set(sources) & set(passed)
        return None if is_elsewhere else passed[place]

    def _transposes_of_tied_weights(self, weights: dict[str, Array]) -> list[Message]:
        matrices = [name for name, x in weights.items() if x.ndim == 2 and not is_uniform(x)]
        originals = [name for name in matrices if not self.is_folded(name)]
        nodes = []
        for name in filter(self.is_folded, matrices):
            for original in originals:
                may_be_tied = self.sources(name) in (None, [original])
                if may_be_tied and np.array_equal(weights[name].T, weights[original]):
                    nodes.append(helper.make_node("Transpose", [original], [name]))
                    del weights[name]
                    break
        return nodes
