"""A functional graph of ATen operators, as a function of PyTorch tensors."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ...frontend.torch.importer import import_traced
from ...frontend.torch.tensors import storage_order, view_source
from ..model import Model
from ..session import InferenceSession
from .devices import to_pytorch
from .weights import contents_of

# Enough for each layer of a deep model that is compiled layer by layer. Past it, the weights are inputs.
_MOST_COMPILATIONS = 128


class CompiledGraph:
    """One graph serves every instance of a module's class, so there is a model for each set of weights.

    PyTorch relies on the outputs' strides, and on which of them share memory. So the views that end the graph are
    left to PyTorch, and the model writes each tensor beneath them in the order that PyTorch expects.
    """

    _boxed_call = True  # It takes one list.

    def __init__(self, module: GraphModule, weights: Sequence[int], session: InferenceSession) -> None:
        self._module, self._weights, self._session = module, weights, session
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._outputs = module.graph.output_node().args[0]
        self._computed = _beneath_views(module.graph.output_node())
        self._fakes = [node.meta["val"] for node in self._computed]
        self._orders = [storage_order(x) if isinstance(x, torch.Tensor) else [] for x in self._fakes]
        self._models: dict[tuple[Any, ...], tuple[Model, list[int]]] = {}
        self._compilations = 0

    def __call__(self, arguments: list[Any]) -> Any:
        model, positions = self._model_for(arguments)
        inputs = [x if isinstance(x := arguments[n], torch.Tensor) else np.asarray(x) for n in positions]
        known = dict(zip(self._placeholders, arguments, strict=True))
        results = model.execute(*inputs)
        for node, fake, order, result in zip(self._computed, self._fakes, self._orders, results, strict=True):
            if not isinstance(fake, torch.Tensor):
                known[node] = result.to_numpy().item()
            elif order == sorted(order):
                known[node] = to_pytorch(result, fake.device)
            else:
                known[node] = to_pytorch(result, fake.device).movedim(tuple(range(len(order))), order).detach()

        def replay(node: Node) -> Any:
            if node not in known:
                known[node] = node.target(*map_arg(node.args, replay), **map_arg(node.kwargs, replay))  # type: ignore
            return known[node]

        return list(map_arg(self._outputs, replay))  # type: ignore[arg-type]

    def _model_for(self, arguments: Sequence[Any]) -> tuple[Model, list[int]]:
        # Dynamo guards a weight's dtype, shape and strides, but not where in its storage it starts.
        key = tuple(
            (position, weakref.ref(contents), arguments[position].storage_offset())
            for position in self._weights
            if (contents := contents_of(arguments[position])) is not None
        )
        if key not in self._models and self._compilations >= _MOST_COMPILATIONS:
            key = ()
        if (found := self._models.get(key)) is None:
            self._models = {old: x for old, x in self._models.items() if all(entry[1]() for entry in old)}
            self._compilations += 1
            constants = {position: arguments[position] for position, *_ in key}
            graph, positions = import_traced(self._module, constants, self._computed, self._orders)
            found = self._models[key] = self._session.load(graph), positions
        return found


def _beneath_views(output: Node) -> list[Node]:
    """The nodes that the outputs are, or are views of, and the sizes that those views take."""
    found: dict[Node, None] = {}
    pending, seen = output.all_input_nodes, set[Node]()
    while pending:
        if (node := pending.pop(0)) not in seen:
            seen.add(node)
            if view_source(node) is not None:
                pending += node.all_input_nodes
            elif node.op != "placeholder":
                found[node] = None
    return list(found)
