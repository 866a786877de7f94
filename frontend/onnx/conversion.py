"""Adding nodes to the graph that is being built: those of the model, of its subgraphs and of functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from ...base.arrays import Array
from ...base.errors import FusileError
from ..graph.custom import call_op
from ..graph.seeds import Seeds
from .blame import blaming, located_at, name_of, title_of
from .checks import check_node, plain_proto
from .deciding import KnownElements
from .declared import DeclaredShapes
from .definitions import definition_of, has_definition
from .external_data import ExternalData
from .meanings import Meanings, opset_in
from .node import OPERATORS, Node
from .ordering import in_order, initializers_of, names_used_by
from .scope import Attribute, Scope
from .tensors import array_of, tensor_name
from .values import Value


def read_initializers(graph: onnx.GraphProto, external: ExternalData | None) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for tensor in initializers_of(graph):
        name = tensor_name(tensor)
        try:
            arrays[name] = array_of(tensor, external)
        except Exception:
            user = next((node for node in graph.node if name in names_used_by(node)), None)
            with blaming("the model's initializers" if user is None else title_of(user)):
                raise
    return arrays


@dataclass(frozen=True)
class Conversion:
    """What all the scopes of one model share."""

    meanings: Meanings
    known: KnownElements
    external: ExternalData | None
    seeds: Seeds = field(default_factory=Seeds)

    def add_nodes(self, nodes: Iterable[onnx.NodeProto], scope: Scope, declared: DeclaredShapes | None = None) -> None:
        for proto in in_order(list(nodes)):
            title = title_of(proto, scope.prefix)
            # The ops of an operator's definition are located at the user's node.
            with blaming(f"in its definition, {title}") if scope.is_definition else located_at(title):
                converted = self._convert(Node(proto, scope))
                results = converted if isinstance(converted, list) else [converted]
                for position, name in enumerate(proto.output):
                    if name and (position >= len(results) or results[position] is None):
                        raise FusileError(
                            f"it has {len(proto.output)} outputs, but gives {min(position, len(results))}"
                        )
                    if name:
                        scope.define(name, results[position])
                    if name and declared is not None:
                        declared.compare(title, name, scope.value(name))

    def add_subgraph(self, body: onnx.GraphProto, scope: Scope, inputs: Sequence[Value | Array]) -> list[Any]:
        arrays = read_initializers(body, self.external)
        formals = [each.name for each in body.input]
        if len(inputs) > len(formals) or not all(name in arrays for name in formals[len(inputs) :]):
            raise FusileError(f"its subgraph {body.name!r} has {len(formals)} inputs, but is given {len(inputs)}")
        for name, value in {**arrays, **dict(zip(formals, inputs, strict=False))}.items():
            scope.define(name, value)
        self.add_nodes(body.node, scope)
        return [scope.in_graph(scope.value(each.name)) for each in body.output]

    def expand(self, node: Node) -> list[Value | None]:
        """The outputs of a standard node, by ONNX's definition of its operator."""
        function = definition_of(node, plain_proto(node))
        return self._call(node, function, opset_in(function, node.opset), "", is_definition=True)

    def _convert(self, node: Node) -> Any:
        if not node.scope.is_definition:
            if (function := self.meanings.function_for(node.proto)) is not None:
                prefix = f"{node.scope.prefix}{name_of(node.proto)}/"
                return self._call(node, function, opset_in(function, self.meanings.opset), prefix, is_definition=False)
            if (op := self.meanings.custom_op_for(node.proto, node.opset)) is not None:
                return call_op(op, node.inputs, {name: node.get(name) for name in node.attributes})
        if node.type not in OPERATORS and not has_definition(node.type, node.opset):
            raise FusileError(f"unsupported ONNX operator: {node.type}")
        check_node(node, plain_proto(node))
        return OPERATORS.get(node.type, self.expand)(node)

    def _call(
        self, node: Node, function: onnx.FunctionProto, opset: int, prefix: str, *, is_definition: bool
    ) -> list[Value | None]:
        if any(node.input_names[len(function.input) :]):
            raise FusileError(f"it has {node.input_count} inputs, but the function takes {len(function.input)}")
        scope = Scope(self, opset, node.scope.depth + 1, None, prefix, is_definition, constants=node.scope.constants)
        scope.arguments = {each.name: Attribute(each, scope) for each in function.attribute_proto} | node.attributes
        for position, name in enumerate(function.input):
            if name:
                scope.define(name, node.scope.find(node.input_names[position]) if node.has(position) else None)
        self.add_nodes(function.node, scope)
        return [scope.value(name) if node.wants(position) else None for position, name in enumerate(function.output)]
