"""Where a symbol has a value: after the op that binds it, in that op's function and the bodies that it runs."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..base.errors import FusileError
from ..base.limits import MAX_NESTED_BODIES, MAX_UNFOLDED_OPS
from . import graph
from .attributes import type_of
from .expr import Symbol, symbols_of
from .locations import describe
from .symbols import solve_symbols

Uses = dict[Symbol, Operation]  # Each with the first op that uses it.


class FreeSymbols:
    """The symbols that a function uses without having bound them."""

    def __init__(self) -> None:
        self._found: dict[graph.Function, Uses] = {}

    def __call__(self, function: graph.Function) -> Uses:
        if function not in self._found:
            free, bound = Uses(), set[Symbol]()
            for op in function.block.ops:
                free |= {x: user for x, user in self._used_by(op).items() if x not in bound and x not in free}
                bound.update(op.bound if isinstance(op, graph.BindingOp) else ())
            self._found[function] = free
        return self._found[function]

    def _used_by(self, op: Operation) -> Uses:
        if isinstance(op, graph.AssertOp):
            return dict.fromkeys(symbols_of(op.lhs.data, op.rhs.data, *op.values.data), op)
        if not isinstance(op, graph.BindingOp):
            return dict.fromkeys(graph.symbols_in(op), op)
        inside = dict.fromkeys(graph.symbols_in(op), op)
        for body in op.bodies if isinstance(op, graph.ControlOp) else ():
            inside |= self(body)
        if isinstance(op, graph.WhileOp):
            own = {x for inner in op.bodies[0].block.ops if isinstance(inner, graph.BindingOp) for x in inner.bound}
            inside |= {symbol: op for symbol in symbols_of(op.again.data) if symbol not in own}
        # Only a loop gives its symbols values before its body runs.
        early = {x for body in op.bodies for x in self(body)} if isinstance(op, graph.IfOp | graph.CallBodyOp) else ()
        limits = op.get("at_most") if isinstance(op.get("at_most"), tuple) else [op.get("at_most")]
        before = symbols_of(op.get("condition"), *limits, *(size for x in op.operands for size in type_of(x).shape))
        return {x: user for x, user in inside.items() if x in early or x not in op.bound} | dict.fromkeys(before, op)


def check_bodies(module: ModuleOp) -> None:
    """Refuse nesting that is too deep, and calls that would make the host program too long."""
    bodies = graph.bodies_of(module)
    depth: dict[str, int] = {}
    length: dict[str, int] = {}
    for function in graph.functions_of(module) if bodies else ():
        run = [op.get(name) for op in function.block.ops if isinstance(op, graph.ControlOp) for name in op.BODIES]
        levels, count = (
            max((depth[x] + 1 for x in run), default=0),
            len(function.block.ops) + sum(map(length.__getitem__, run)),
        )
        if levels > MAX_NESTED_BODIES:
            raise FusileError(f"branches, loops and subgraphs can be nested {MAX_NESTED_BODIES} deep, but no deeper")
        if run and count > MAX_UNFOLDED_OPS:
            raise FusileError(
                f"with every call spelled out, the model has more than {MAX_UNFOLDED_OPS} ops; use a loop"
            )
        if isinstance(function, graph.BodyOp):
            if bodies[function.title.data] is not function:
                raise FusileError(f"two bodies are named {function.title.data!r}")
            depth[function.title.data], length[function.title.data] = levels, count


def check_symbols(module: ModuleOp) -> None:
    """Each symbol must be given by the inputs or bound by one op, and used only where it has its value."""
    check_bodies(module)
    given = {step.symbol for step in solve_symbols([type_of(x).shape for x in graph.function_of(module).block.args])}
    taken = set(given)
    for op in (op for function in graph.functions_of(module) for op in function.block.ops):
        for symbol in op.bound if isinstance(op, graph.BindingOp) else ():
            if symbol in taken or symbol.name.startswith("#"):
                raise FusileError(f"{describe(op)}: the size {symbol.name!r} is already bound")
            taken.add(symbol)
    for symbol, user in FreeSymbols()(graph.function_of(module)).items():
        if symbol not in given:
            problem = "is used where it has no value" if symbol in taken else "is not in the shape of any input"
            raise FusileError(f"{describe(user)}: the size {symbol.name!r} {problem}")
