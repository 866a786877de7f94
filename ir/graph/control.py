"""Control flow, and sizes that come from data.

The code of a branch, a loop or a call is a `graph.body` beside the model, so a pass treats it as one more function.
Conditions are sizes, and hold when they are positive. One that comes from data is bound first, like any other size.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def, var_result_def

from ...base.dtypes import DType
from ..attributes import BufferAttr, LiteralAttr, ShapeAttr, SizeAttr, TensorAttr, type_of
from ..expr import Dim, Expr, Symbol, maximum
from ..index_map import Shape
from .base import GraphOp
from .function import BodyOp, FuncOp, Function, functions_of


class BindingOp(GraphOp):
    """An op that may give symbols their values in mid-program. Only later ops can use those."""

    binds = opt_prop_def(ShapeAttr)

    @property
    def bound(self) -> list[Symbol]:
        return [size.atom for size in self.get("binds") or ()]

    def require_symbols(self, sizes: Sequence[Dim]) -> None:
        are_symbols = all(isinstance(size, Expr) and isinstance(size.atom, Symbol) for size in sizes)
        self.require(are_symbols and len(set(sizes)) == len(sizes), "can only bind symbols, and each only once")


@irdl_op_definition
class SizesOp(BindingOp):
    """Give each symbol one element of a tensor. It is an error if one is negative, or more than its `at_most`."""

    name = "graph.sizes"
    SYNTAX: ClassVar = "% binds?$binds at_most?$at_most"
    source = operand_def(TensorAttr)
    at_most = opt_prop_def(ShapeAttr)

    @property
    def limits(self) -> list[Dim | None]:
        if type_of(self.source).dtype is DType.bool:
            return [1 for _ in self.bound]
        return list(self.get("at_most") or [None for _ in self.bound])

    def verify_(self) -> None:
        source = type_of(self.source)
        self.require_symbols(self.get("binds") or ())
        self.require(source.dtype in (DType.bool, DType.int64) and source.layout is None, "takes plain i1 or i64")
        self.require(source.size == len(self.bound) == len(self.limits) > 0, "needs a symbol and limit per element")


class ControlOp(BindingOp):
    """Runs bodies on its operands. Where a result's size is one of `binds`, it takes the size that the body gave."""

    inputs = var_operand_def(TensorAttr | BufferAttr)
    outputs = var_result_def(TensorAttr)
    BODIES: ClassVar[tuple[str, ...]]  # The properties that name them.

    @property
    def bodies(self) -> list[BodyOp]:
        found = [self._body_named(self.get(name)) for name in self.BODIES]
        return [body for body in found if body is not None]

    def _body_named(self, title: str) -> BodyOp | None:
        module = self.get_toplevel_object()
        if not isinstance(module, ModuleOp):
            return None
        # The module remembers the last search, since one for each op would take quadratic time.
        body = vars(module).get("_bodies", {}).get(title)
        if body is None or body.parent_op() is not module or body.title.data != title:
            named = vars(module)["_bodies"] = bodies_of(module)
            body = named.get(title)
        return body

    @property
    def updated(self) -> list[SSAValue]:
        return [operand for operand in self.operands if isinstance(operand.type, BufferAttr)]

    def sizes_given(self, declared: Sequence[Shape], actual: Sequence[Shape]) -> dict[Symbol, Dim]:
        """What the symbols in `binds` stand for, when tensors of the actual shapes take the declared ones."""
        binds = self.get("binds") or ()
        pairs = [pair for shapes in zip(declared, actual, strict=True) for pair in zip(*shapes, strict=True)]
        return {size.atom: given for size, given in pairs if isinstance(size, Expr) and size in binds}  # type: ignore

    def require_fit(self, declared: Sequence[SSAValue], actual: Sequence[SSAValue], first_axis: int = 0) -> set[Symbol]:
        """Gives the symbols that this binds."""
        self.require(len(declared) == len(actual), f"has {len(actual)} values where its types call for {len(declared)}")
        shapes = [type_of(value).shape[first_axis:] for value in declared]
        for value, given in zip(declared, map(type_of, actual), strict=True):
            fits = type_of(value).dtype is given.dtype and type_of(value).rank == given.rank + first_axis
            self.require(fits and type_of(value).layout is given.layout is None, f"{given} cannot be {type_of(value)}")
        sizes = self.sizes_given(shapes, [type_of(value).shape for value in actual])
        for value, shape, given in zip(declared, shapes, map(type_of, actual), strict=True):
            meant = tuple(sizes.get(size.atom, size) if isinstance(size, Expr) else size for size in shape)  # type: ignore
            self.require(meant == given.shape, f"{given} cannot be {type_of(value)}")
        return set(sizes)

    def require_bodies(self) -> None:
        self.require_symbols(self.get("binds") or ())
        self.require(len(set(self.updated)) == len(self.updated), "takes each buffer only once")
        for title in map(self.get, self.BODIES):
            body, place = self._body_named(title), self.parent_op()
            while isinstance(place, Function) and not isinstance(place, FuncOp) and place.prev_op is not body:
                place = place.prev_op
            self.require(body is not None and isinstance(place, Function), f"no earlier graph.body is named {title!r}")

    def verify_(self) -> None:
        self.require_bodies()
        for body in self.bodies:
            self.require(body.block.arg_types == self.operand_types, f"{body.title.data!r} takes other types")
            self.require(self.require_fit(self.results, body.returned) == set(self.bound), "binds a size of no result")


@irdl_op_definition
class CallBodyOp(ControlOp):
    """Run a body once."""

    name = "graph.call"
    SYNTAX: ClassVar = "%... to $callee binds?$binds :"
    BODIES: ClassVar = ("callee",)
    callee = prop_def(LiteralAttr)


@irdl_op_definition
class IfOp(ControlOp):
    """Run one of two bodies."""

    name = "graph.if"
    SYNTAX: ClassVar = "$condition with %... then $then else $otherwise binds?$binds :"
    BODIES: ClassVar = ("then", "otherwise")
    condition = prop_def(SizeAttr)
    then = prop_def(LiteralAttr)
    otherwise = prop_def(LiteralAttr)


@irdl_op_definition
class WhileOp(ControlOp):
    """Run a body if `condition` holds, and then for as long as `again` holds at its end, but `at_most` so many times.

    The body's first outputs are its first operands in the next iteration, and the op's first results at the end. Its
    other outputs are stacked along a new first axis. `counter` is the number of iterations that have ended.
    """

    name = "graph.while"
    SYNTAX: ClassVar = (
        "$condition with %... carrying $carried counter $counter at_most?$at_most do $step again $again binds?$binds :"
    )
    BODIES: ClassVar = ("step",)
    condition = prop_def(SizeAttr)
    carried = prop_def(LiteralAttr)
    counter = prop_def(SizeAttr)
    at_most = opt_prop_def(SizeAttr)
    step = prop_def(LiteralAttr)
    again = prop_def(SizeAttr)

    @property
    def bound(self) -> list[Symbol]:
        return [self.counter.data.atom, *super().bound]

    @property
    def trip_count(self) -> Dim:
        return trip_count(self.condition.data, self.again.data, self.get("at_most"), self.counter.data)

    def verify_(self) -> None:
        self.require_bodies()
        self.require_symbols([self.counter.data, *(self.get("binds") or ())])
        (body,), count = self.bodies, self.carried.data
        self.require(type(count) is int and 0 <= count <= len(self.results), "carries more values than it gives")
        carried, stacked = self.results[:count], self.results[count:]
        takes = (*self.result_types[:count], *self.operand_types[count:])
        self.require(body.block.arg_types == takes, f"{body.title.data!r} takes other types")
        self.require(not set(self.updated) & set(self.operands[:count]), "cannot carry a buffer")
        self.require_fit(carried, self.operands[:count])
        changing = self.require_fit(carried, body.returned[:count])
        rows = self.require_fit(stacked, body.returned[count:], first_axis=1)
        self.require(not changing & rows and changing | rows == set(self.bound[1:]), "binds each size in one way")
        lengths = {type_of(stack).shape[0] for stack in stacked}
        self.require(lengths <= {self.counter.data, self.trip_count}, "stacks one row for each iteration")


def trip_count(condition: Dim, again: Dim, at_most: Dim | None, counter: Dim) -> Dim:
    """How often a loop runs. Without conditions, that is known before it starts."""
    return maximum(at_most, 0) if condition == again == 1 and at_most is not None else counter


def bodies_of(module: ModuleOp) -> dict[str, BodyOp]:
    return {op.title.data: op for op in module.ops if isinstance(op, BodyOp)}


def remove_unused_bodies(module: ModuleOp) -> None:
    used: set[str] = set()
    for function in reversed(functions_of(module)) if bodies_of(module) else ():
        if isinstance(function, BodyOp) and function.title.data not in used:
            module.body.block.erase_op(function)
        else:
            used.update(op.get(name) for op in function.block.ops if isinstance(op, ControlOp) for name in op.BODIES)
