"""Putting nodes in an order in which each comes after those that it uses. Graph editors often leave them out of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx

from ...base.errors import LocatedError
from .blame import title_of
from .tensors import tensor_name

_MOST_NAMED = 6


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def initializers_of(graph: onnx.GraphProto) -> list[onnx.TensorProto | onnx.SparseTensorProto]:
    return [*graph.initializer, *graph.sparse_initializer]


def names_used_by(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    names = list(node.input)
    for body in subgraphs_of(node):
        own = {x.name for x in body.input}.union(map(tensor_name, initializers_of(body)))
        own.update(name for inner in body.node for name in inner.output)
        used = [*(name for inner in body.node for name in names_used_by(inner)), *(x.name for x in body.output)]
        names += [name for name in used if name not in own]
    return names


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Nodes that are in order already stay as they are."""
    nodes = list(nodes)
    makers = {name: number for number in reversed(range(len(nodes))) for name in nodes[number].output if name}
    done: dict[int, None] = {}
    waiting: dict[int, Iterator[str]] = {}  # A stack: each node uses the next.
    for start in range(len(nodes)):
        if start not in done:
            waiting[start] = iter(names_used_by(nodes[start]))
        while waiting:
            top, names = waiting.popitem()
            needed = next((makers[name] for name in names if name in makers and makers[name] not in done), None)
            if needed is None:
                done[top] = None
                continue
            waiting[top] = names
            if needed in waiting:
                path = list(waiting)
                raise _cycle([nodes[number] for number in path[path.index(needed) :]])
            waiting[needed] = iter(names_used_by(nodes[needed]))
    return [nodes[number] for number in done]


def _cycle(nodes: list[onnx.NodeProto]) -> LocatedError:
    first, *others = map(title_of, nodes)
    if len(others) > _MOST_NAMED:
        others[_MOST_NAMED:] = [f"{len(others) - _MOST_NAMED} more"]
    way = f", by way of {', '.join(others)}" if others else ""
    return LocatedError(f"{first}: the graph has a cycle: this node uses its own output{way}")
