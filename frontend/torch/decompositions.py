"""PyTorch's own decompositions, for every operator that has no converter here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import getitem
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import GraphModule, Node

from ...base.errors import FusileError
from . import operators as operators  # Importing them registers the converters.
from .call import converter_of
from .custom_ops import supplied_op
from .sources import describe
from .translation import is_arithmetic


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that lead to the core operators, and those of PyTorch's other compilers where there is none."""
    wider = {op: rule for op, rule in decomposition_table.items() if _is_worth_decomposing(op)}
    table = {**wider, **torch.export.default_decompositions().materialize()}
    return {op: rule for op, rule in table.items() if converter_of(op) is None}


def _is_worth_decomposing(op: Any) -> bool:
    """A random or primitive operator only turns into another, whose name would mean less in an error."""
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return False
    return torch.Tag.nondeterministic_seeded not in op.tags and not hasattr(torch.ops.prims, op._opname)


def calls_in(module: GraphModule) -> Iterator[Node]:
    """The nodes that call an operator, with those in branches and loops."""
    for inner in module.modules():
        for node in inner.graph.nodes if isinstance(inner, GraphModule) else ():
            if node.op == "call_function" and node.target is not getitem and not is_arithmetic(node):
                yield node


def needs_tracing(module: GraphModule) -> bool:
    """To decompose an operator, or to learn which memory `as_strided` reads, which a file does not record."""
    return any(converter_of(node.target) is None or "as_strided" in str(node.target) for node in calls_in(module))


def is_random(node: Node) -> bool:
    """Dropout and attention have PyTorch's tag too, but are refused in training mode."""
    return getattr(converter_of(node.target), "__module__", None) == operators.noise.__name__


def check_operators(module: GraphModule, *, takes_seed: bool = False) -> None:
    """Name every unsupported operator at once, so that the user learns the whole cost."""
    first: dict[str, Node] = {}
    for node in calls_in(module):
        is_missing = converter_of(node.target) is None and supplied_op(node.target) is None
        if is_missing or (is_random(node) and not takes_seed):
            first.setdefault(_title(node.target), node)
    if not first:
        return
    listed = "".join(f"\n    {title} (first at {describe(node)})" for title, node in first.items())
    targets = [node.target for node in first.values() if isinstance(node.target, torch._ops.OpOverload)]
    random = [each for each in targets if torch.Tag.nondeterministic_seeded in each.tags]
    advice = ["Call module.eval(), and pass noise as an input."] if random else []
    advice += ["Only an exported program may draw random numbers."] if random and not takes_seed else []
    advice += [_how_to_supply(each) for each in targets if each not in random][:1]
    raise FusileError("\n".join([f"unsupported PyTorch operator{'s' * (len(first) > 1)}:{listed}", *advice]))


def _title(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket)
    return getattr(target, "__name__", str(target))


def _how_to_supply(target: Any) -> str:
    tensors = [each.name for each in target._schema.arguments if "Tensor" in str(each.type)]
    names = ["x" if name == "self" else name for name in tensors]
    return (
        "Supply an operator as a custom op, defined before loading or in the file given as custom_ops_path or "
        "--custom-ops:\n"
        f'    @lang.op("{target._opname}", domain="{target.namespace}", shape=lambda {", ".join(names)}: ...)\n'
        f"    def {target._opname}({', '.join(['out: lang.Output', *(f'{name}: lang.Input' for name in names)])}): ..."
    )
