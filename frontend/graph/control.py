"""Branches and loops that are decided when the model runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.errors import FusileError, LocatedError, error_in_traceback
from ...ir import graph
from ...ir.expr import Dim, Expr
from ...ir.index_map import Shape
from .bodies import Body, add_bodies
from .creation import zeros
from .elementwise import astype
from .graph import current_graph
from .nests import flatten
from .operation import operation
from .primitives import add_op, as_tensor, check_bound, make_constant, require_sizes, tensor_attr
from .sizes import size_from
from .value import TensorValue

# From the iteration's number and the carried values: whether to go on, the next carried values, and those to stack.
Step = Callable[..., tuple[Any, Sequence[Any], Sequence[Any]]]


@operation
def cond(predicate: Any, then_fn: Callable[..., Any], else_fn: Callable[..., Any], *operands: Any) -> Any:
    """`then_fn(*operands) if predicate else else_fn(*operands)`, for a predicate of one bool. Only one branch runs.

    Both give the same dtypes and ranks, alone or in tuples, lists and dicts. Where their sizes differ, the result has
    a new symbolic size.
    """
    return branch(predicate, lambda: call_users(then_fn, *operands), lambda: call_users(else_fn, *operands))


@operation
def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], init: Any) -> Any:
    """Start with `state = init`, and repeat `state = body_fn(state)` while `cond_fn(state)` holds. Gives the state.

    The state is a tensor, or tuples, lists and dicts of them. Its dtypes and ranks stay the same, but its sizes may
    change. The functions are traced a few times, and not once for each iteration.
    """
    values, nest = flatten(init)
    first = [as_tensor(value) for value in values]

    def step(_: Dim, *carried: TensorValue) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        values, given = flatten(call_users(body_fn, nest.filled(carried)))
        if not nest.fits(given):
            raise FusileError(f"the state is {nest}, but body_fn gives {given}")
        following = _next_values(values, carried)
        return call_users(cond_fn, nest.filled(following)), following, ()

    return nest.filled(loop(step, first, condition=call_users(cond_fn, nest.filled(first)))[0])


def call_users(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """The ops and the mistakes of a user's function belong to its own lines."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        name = getattr(function, "__name__", repr(function))
        raise FusileError(f"cannot call {name} with {len(arguments)} argument(s): {error}") from None
    except ValueError:
        pass  # A built-in without a signature.
    owner = current_graph()
    location, owner._location = owner._location, None
    try:
        return function(*arguments, **keywords)
    except LocatedError:
        raise
    except (FusileError, TypeError, ValueError, OverflowError) as error:
        raise error_in_traceback(str(error), error.__traceback__) from error
    finally:
        owner._location = location


def condition_of(predicate: Any) -> Dim:
    """1 where it holds and otherwise 0."""
    if isinstance(predicate, bool | np.bool_):
        return int(predicate)
    tensor = as_tensor(predicate)
    if tensor.dtype is not DType.bool or tensor.size != 1:
        raise FusileError(
            f"a condition must be one bool, but this is {tensor.type}; compare, or use ops.any or ops.all"
        )
    return size_from(tensor)


def branch(predicate: Any, then_fn: Callable[[], Any], else_fn: Callable[[], Any]) -> Any:
    """`cond`, as part of a larger op."""
    if isinstance(condition := condition_of(predicate), int):
        values, nest = flatten((then_fn if condition else else_fn)())
        return nest.filled([as_tensor(value) for value in values])
    with Body() as first, Body() as second:
        with first.open():
            ours, nest = flatten(then_fn())
        with second.open():
            theirs, other = flatten(else_fn())
        if not nest.fits(other):
            raise FusileError(f"one branch gives {nest}, but the other gives {other}")
        with first.open():
            results = [_like(value, beside) for value, beside in zip(ours, theirs, strict=True)]
        with second.open():
            others = [_like(value, beside) for value, beside in zip(theirs, results, strict=True)]
        sizes, types = NewSizes(), []
        for a, b in zip(results, others, strict=True):
            if (a.dtype, a.ndim) != (b.dtype, b.ndim):
                raise FusileError(f"the branches must give the same dtype and rank, but give {a.type} and {b.type}")
            pairs = zip(a.shape, b.shape, strict=True)
            types.append(
                tensor_attr(a.dtype, [x if x == y and not first.is_private(x) else sizes[x, y] for x, y in pairs])
            )
        first.give(results)
        second.give(others)
        (then, otherwise), captured = add_bodies([first, second], ["then", "else"])
    details = {"condition": condition, "then": then, "otherwise": otherwise, "binds": sizes.all}
    require_valid(types)
    return nest.filled(add_op(graph.IfOp.make(captured, types, **details)))


def loop(
    step: Step, initial: Sequence[Any], *, condition: Any = True, at_most: Dim | None = None
) -> tuple[list[TensorValue], list[TensorValue]]:
    """The last carried values, and the stacks. It runs while the conditions hold, and `at_most` so many times.

    The iteration's number is a size, so `x[number]` is a view. With conditions that are all `True`, the host never has
    to wait for a GPU.
    """
    first, starts = [as_tensor(value) for value in initial], condition_of(condition)
    check_bound(0 if at_most is None else at_most)
    owner, shapes, changing = current_graph(), [value.shape for value in first], NewSizes()
    counter = owner._new_symbol("iteration")
    while True:
        with Body([tensor_attr(x.dtype, shape) for x, shape in zip(first, shapes, strict=True)]) as body:
            with body.open():
                going_on, values, rows = step(counter, *body.arguments)
                following = _next_values(values, body.arguments)
                rows, again = [as_tensor(row) for row in rows], condition_of(going_on)
            if wider := _widened(shapes, [value.shape for value in following], changing):
                shapes, changing = wider
                continue
            if at_most is None and starts == again == 1:
                raise FusileError("the loop never ends: its condition always holds")
            moving = [n for n, (x, y) in enumerate(zip(body.arguments, following, strict=True)) if x._ssa is not y._ssa]
            types: list[Any] = [body.block.args[number].type for number in moving]
            varying, length = {counter, *(changing.all or ())}, graph.trip_count(starts, again, at_most, counter)
            row_sizes = NewSizes()
            for row in rows:
                shape = [row_sizes[x] if body.is_private(x) or _mentions(x, varying) else x for x in row.shape]
                types.append(tensor_attr(row.dtype, (length, *shape)))
            if length == 0 and not row_sizes and not changing:  # The body may index an axis that has no elements.
                return first, [zeros(stack.data.shape, dtype=stack.data.dtype) for stack in types[len(moving) :]]
            body.give([*(following[number] for number in moving), *rows])
            for number, argument in enumerate(body.arguments):
                if number not in moving:  # It is the same in every iteration, like any outer value.
                    argument._ssa.replace_all_uses_with(first[number]._ssa)
                    body.block.erase_arg(argument._ssa)  # type: ignore[arg-type]
            (title,), captured = add_bodies([body], ["step"])
            break
    binds = (*(changing.all or ()), *(row_sizes.all or ())) or None
    details = {"condition": starts, "again": again, "counter": counter, "at_most": at_most, "binds": binds}
    operands = [*(first[number]._ssa for number in moving), *captured]
    require_valid(types)
    results = add_op(graph.WhileOp.make(operands, types, step=title, carried=len(moving), **details))
    last = dict(zip(moving, results, strict=False))
    return [last.get(number, value) for number, value in enumerate(first)], results[len(moving) :]


def require_valid(types: Sequence[Any]) -> None:
    """A result's sizes are used before its body checks them, and even if that never runs."""
    require_sizes([size for each in types for size in each.data.shape])


class NewSizes(dict[Hashable, Expr]):
    """A symbol for each distinct key, for one op to bind."""

    def __missing__(self, key: Hashable) -> Expr:
        return self.setdefault(key, current_graph()._new_symbol("size"))

    @property
    def all(self) -> tuple[Expr, ...] | None:
        return tuple(self.values()) or None


def _mentions(size: Dim, symbols: set[Expr]) -> bool:
    return isinstance(size, Expr) and any(leaf.expr in symbols for leaf in size.leaves)


def _widened(
    shapes: Sequence[Shape], following: Sequence[Shape], changing: NewSizes
) -> tuple[list[Shape], NewSizes] | None:
    """The shapes to trace a loop with next, unless these hold for every iteration.

    Sizes that start alike and change alike share a symbol, so that their tensors can still meet.
    """
    symbols, places = (
        set(changing.values()),
        [list(zip(*pair, strict=True)) for pair in zip(shapes, following, strict=True)],
    )
    moves = {(size, then) for shape in places for size, then in shape if size != then or size in symbols}
    if len(moves) == len(symbols):
        return None
    for symbol in symbols:
        del current_graph()._symbols[symbol.atom]  # type: ignore[arg-type]
    sizes = NewSizes()
    return [tuple(sizes[move] if move in moves else move[0] for move in shape) for shape in places], sizes


def _like(value: Any, other: Any) -> TensorValue:
    """A number or a size takes the type of the tensor that it stands in for."""
    dtype = other.dtype if isinstance(other, TensorValue) else DType.bool
    if isinstance(value, Expr) and dtype.is_integer:
        return astype(value, dtype)
    if (type(value) is int and dtype is not DType.bool) or (type(value) is float and dtype.is_float):
        return make_constant(np.array(dtype.coerce(value), dtype.numpy))
    return as_tensor(value)


def _next_values(values: Sequence[Any], carried: Sequence[TensorValue]) -> list[TensorValue]:
    if len(values) != len(carried):
        raise FusileError(f"the loop carries {len(carried)} values, but its body gives {len(values)}")
    following = [_like(value, old) for value, old in zip(values, carried, strict=True)]
    for old, new in zip(carried, following, strict=True):
        if (old.dtype, old.ndim) != (new.dtype, new.ndim):
            raise FusileError(f"a loop's value must keep its dtype and rank, but {old.type} becomes {new.type}")
    return following
