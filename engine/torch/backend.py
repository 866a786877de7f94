"""`torch.compile(module, backend="fusile")`.

Dynamo captures the graphs. AOTAutograd makes each one functional and decomposes it, and afterwards writes the results
of in-place operators back to their inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule

from ...base.errors import FusileError
from ...frontend.torch.decompositions import check_operators, decompositions
from ..session import InferenceSession
from .compiled_graph import CompiledGraph
from .devices import device_of

_OPTIONS = ("device", "num_threads")


def compile_graph(
    module: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """`mode` names settings of PyTorch's own compiler, and changes nothing here."""
    options = options or {}
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise FusileError(f"the fusile backend has no option {unknown[0]!r}; it has {' and '.join(_OPTIONS)}")

    def compile_functional(functional: GraphModule, fakes: Sequence[Any]) -> CompiledGraph:
        check_operators(functional)
        device = options.get("device") or device_of(node.meta.get("val") for node in functional.graph.nodes)
        session = InferenceSession([device], options.get("num_threads", torch.get_num_threads()))
        return CompiledGraph(functional, _weight_positions(fakes), session)

    gradients = _Gradients(module)
    with torch.no_grad():
        compiler = aot_autograd(fw_compiler=compile_functional, decompositions=decompositions())
        return gradients.refusing(compiler(module, example_inputs))


def _weight_positions(fakes: Sequence[Any]) -> list[int]:
    """The parameters and buffers of fixed shape that the graph does not update."""
    found: Any = TracingContext.get().fw_metadata
    return [
        position
        for position in found.static_input_indices
        if not found.input_info[position].mutates_data and all(type(size) is int for size in fakes[position].shape)
    ]


class _Gradients:
    """The graph runs without gradients. What would have had one gets a backward pass that raises an error."""

    def __init__(self, module: GraphModule) -> None:
        graph = module.graph
        self._last_mode = None
        for switch in graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
            self._last_mode = switch.args[0]
            graph.erase_node(switch)
        module.recompile()
        self._outputs = _with_gradients(graph.output_node().args[0])
        self._inputs = _with_gradients(graph.find_nodes(op="placeholder"))

    def refusing(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            versions = {n: arguments[n]._version for n in self._inputs}
            with torch.no_grad():
                results = list(run(*arguments))
            changed = [arguments[n] for n, version in versions.items() if arguments[n]._version != version]
            if self._outputs or changed:
                sources = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
                with torch.enable_grad():
                    for number in self._outputs:
                        results[number] = _NoBackward.apply(results[number].detach(), *sources)
                    for tensor in changed:
                        _NoBackward.apply(tensor, *(each for each in sources if each is not tensor))
            if self._last_mode is not None:
                torch.set_grad_enabled(bool(self._last_mode))
            return results

        return call


def _with_gradients(nodes: Any) -> list[int]:
    """The positions of those that autograd had a history for when tracing ended."""
    fakes = [node.meta.get("example_value") for node in nodes]
    return [n for n, fake in enumerate(fakes) if isinstance(fake, torch.Tensor) and not fake.is_leaf]


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(*_: Any) -> NoReturn:  # pyright: ignore[reportIncompatibleMethodOverride]
        raise FusileError('torch.compile(backend="fusile") is for inference, and cannot compute gradients')
