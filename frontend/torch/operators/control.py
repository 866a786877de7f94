"""PyTorch's higher-order operators. Their functions are FX graphs, which take all that they use as arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule, Node

from ....base.dtypes import DType
from ....ir.expr import Dim
from ...graph.control import branch, loop
from ...graph.elementwise import astype
from ...graph.value import TensorValue
from ..call import Call, operator
from ..translation import NUMBERS, Translation


def _captured(outer: Translation, arguments: Sequence[Any]) -> list[Any]:
    """A number is left out, since a function has the same expression for it."""
    fakes = [each.meta["val"] if isinstance(each, Node) else each for each in arguments]
    return [None if isinstance(fake, NUMBERS) else outer.value(x) for x, fake in zip(arguments, fakes, strict=True)]


def _call(call: Call, function: GraphModule, inputs: Sequence[Any]) -> list[TensorValue]:
    inner = Translation(function, call.symbols.copy(), call.seeds)
    inner.take(inputs)
    inner.run()
    results: Any = function.graph.output_node().args[0]
    return [inner.tensor(each) for each in (results if isinstance(results, list | tuple) else [results])]


@operator("higher_order::cond")
def cond(call: Call, outer: Translation, predicate: Any, then: Node, otherwise: Node, operands: Any) -> Any:
    inputs, first, second = _captured(outer, operands), outer.value(then), outer.value(otherwise)
    holds = astype(outer.tensor(predicate), DType.bool)
    return branch(holds, lambda: _call(call, first, inputs), lambda: _call(call, second, inputs))


@operator("higher_order::while_loop")
def while_loop(call: Call, outer: Translation, test: Node, body: Node, initial: Any, others: Any) -> list[TensorValue]:
    first, captured = [*map(outer.tensor, initial)], _captured(outer, others)

    def holds(state: Sequence[TensorValue]) -> TensorValue:
        return astype(_call(call, outer.value(test), [*state, *captured])[0], DType.bool)

    def step(number: Dim, *state: TensorValue) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        with call.seeds.in_iteration(number):
            following = _call(call, outer.value(body), [*state, *captured])
            return holds(following), following, ()

    return loop(step, first, condition=holds(first))[0]


@operator("higher_order::scan")
def scan(call: Call, outer: Translation, body: Node, initial: Any, sequences: Any, others: Any) -> list[TensorValue]:
    rows, captured = [*map(outer.tensor, sequences)], _captured(outer, others)

    def step(number: Dim, *state: TensorValue) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        with call.seeds.in_iteration(number):
            results = _call(call, outer.value(body), [*state, *(each[number] for each in rows), *captured])
        return True, results[: len(state)], results[len(state) :]

    last, stacks = loop(step, [*map(outer.tensor, initial)], at_most=rows[0].shape[0])
    return [*last, *stacks]


@operator("higher_order::map_impl")
def map_(call: Call, outer: Translation, body: Node, sequences: Any, others: Any) -> list[TensorValue]:
    return scan(call, outer, body, [], sequences, others)


@operator("higher_order::invoke_subgraph")
def invoke_subgraph(call: Call, outer: Translation, body: Node, _: Any, *operands: Any) -> list[TensorValue]:
    return _call(call, outer.value(body), _captured(outer, operands))
