"""A `torch.export` program as a `Graph`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule, Node

from ...base.errors import FusileError
from ...ir.structure import remove_unused
from ..graph.graph import Graph
from ..graph.indexing import buffer_store
from ..graph.primitives import as_tensor
from ..graph.seeds import Seeds, seed_type
from ..graph.views import permute_dims
from .decompositions import calls_in, check_operators, decompositions, is_random, needs_tracing
from .guards import require_guards, require_ranges
from .inputs import declare_inputs
from .sources import blaming
from .symbols import expression_of
from .translation import NUMBERS, Translation, Weight
from .trees import leaf_paths

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def import_program(original: ExportedProgram, input_shapes: Mapping[str, Sequence[int]]) -> Graph:
    """The inputs are the tensors that `forward` takes, the module's own that it updates, and a seed if it draws."""
    if original.graph_signature.backward_signature is not None:
        raise FusileError("the program has a backward pass, but Fusile is for inference")
    program = _decomposed(original)
    check_operators(program.graph_module, takes_seed=True)
    signature, weights = program.graph_signature, {**program.constants, **program.state_dict}
    placeholders = list(zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True))
    returned: Any = program.graph.output_node().args[0]
    results = list(zip(signature.output_specs, returned, strict=True))
    updates = {str(spec.target): node for spec, node in results if spec.kind in _MUTATIONS}
    given, state = {}, {}
    for spec, node in placeholders:
        if spec.kind is InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument):
            given[node.name] = node.meta["val"]
        elif spec.target in updates:
            state[spec.target] = node.meta["val"]
        elif spec.kind not in (InputKind.USER_INPUT, *_WEIGHTS):
            raise FusileError(f"the program's input {node.name!r} is a {spec.kind.name.lower()}, not a tensor")
    if shared := given.keys() & state.keys():
        raise FusileError(f"an input and a buffer that is updated are both called {min(shared)!r}; rename one")
    types, symbols = declare_inputs(given | state, input_shapes, updates)
    seeds, draws = Seeds(), any(map(is_random, calls_in(program.graph_module)))

    with Graph._for_import("model", [*types, seed_type(given | state)] if draws else types) as graph:
        inputs = dict(zip(given | state, graph.inputs[: len(types)], strict=True))

        def argument(spec: Any, node: Node) -> Any:
            name = spec.target if spec.kind in _WEIGHTS else node.name
            if name in (state if spec.kind in _WEIGHTS else given):
                return as_tensor(inputs[name])
            return Weight(name, weights[name]) if spec.kind in _WEIGHTS else None  # type: ignore

        translation = Translation(program.graph_module, symbols, seeds)
        with blaming("the model's inputs"):
            if draws:
                seeds.come_from(graph.inputs[-1])
            translation.take([argument(spec, node) for spec, node in placeholders])
            require_ranges(program, symbols)
            require_guards(original, program, symbols)
        translation.run()
        with blaming("output"):
            leaves = [node for spec, node in results if spec.kind is OutputKind.USER_OUTPUT]
            kept = [number for number, leaf in enumerate(leaves) if not isinstance(leaf, str | None)]
            outputs = [translation.tensor(leaves[number]) for number in kept]
            for name, node in updates.items():
                buffer_store(inputs[name], translation.tensor(node))
            graph.output(*outputs, names=_output_names(program, kept))
    remove_unused(graph._module)
    return graph


def import_traced(
    module: GraphModule, weights: Mapping[int, torch.Tensor], results: Sequence[Node], orders: Sequence[Sequence[int]]
) -> tuple[Graph, list[int]]:
    """A graph that `torch.compile` traced, and the positions of the arguments that it takes as inputs.

    The arguments in `weights` become constants. The outputs are `results`, each with its axes in one of `orders`.
    """
    placeholders = module.graph.find_nodes(op="placeholder")
    fakes = {n: node.meta.get("val") for n, node in enumerate(placeholders) if n not in weights}
    tensors = {n: fake for n, fake in fakes.items() if isinstance(fake, torch.Tensor)}
    _, from_shapes = declare_inputs({placeholders[n].name: fake for n, fake in tensors.items()}, {})
    numbers = [n for n, fake in fakes.items() if isinstance(fake, NUMBERS)]
    positions = sorted([*tensors, *(n for n in numbers if not from_shapes.knows(expression_of(fakes[n])))])
    types, symbols = declare_inputs({placeholders[n].name: fakes[n] for n in positions}, {})
    with Graph._for_import("model", types) as graph:
        constants = {n: Weight(placeholders[n].name, tensor) for n, tensor in weights.items()}
        inputs = constants | dict(zip(positions, graph.inputs, strict=True))
        translation = Translation(module, symbols, Seeds())
        translation.take([*map(inputs.get, range(len(placeholders)))])
        translation.run()
        with blaming("output"):
            graph.output(*map(permute_dims, map(translation.tensor, results), orders))
    remove_unused(graph._module)
    return graph, positions


def uses_only_pytorch(program: ExportedProgram) -> bool:
    """Whether no operator's meaning comes from other code in this process."""
    namespaces = {getattr(node.target, "namespace", None) for node in calls_in(program.graph_module)}
    return namespaces <= {"aten", "prims", "higher_order"}


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """Without in-place operators, and without those that PyTorch can put in terms of ours."""
    if not needs_tracing(program.graph_module):
        return program
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # About PyTorch's own code.
            return program.run_decompositions(decompositions())
    except Exception as error:
        raise FusileError(f"PyTorch cannot decompose the program: {type(error).__name__}: {error}") from error


def _output_names(program: ExportedProgram, kept: Sequence[int]) -> list[str]:
    """A result in a dict or a class is called by its path, and the others by their position."""
    paths = leaf_paths(program.call_spec.out_spec)
    return [
        ".".join(map(str, paths[leaf])) if any(isinstance(key, str) for key in paths[leaf]) else f"output{position}"
        for position, leaf in enumerate(kept)
    ]
