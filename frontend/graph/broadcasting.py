"""When two sizes count as the same, and how one stretches to another."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.errors import FusileError
from ...ir.expr import Call, Dim, Expr, broadcast, format_shape, maximum, minimum, proves_le
from ...ir.index_map import Shape
from .graph import current_graph
from .primitives import make_view, require
from .value import TensorValue


def _is_capped(dim: Dim, whole: Dim) -> bool:
    """Whether `dim` is `min(whole, limit)`, as `table[:whole]` has. Such a pair must be equal to broadcast."""
    call = dim.atom if isinstance(dim, Expr) else None
    if not isinstance(call, Call) or call.function != "min" or whole not in call.arguments:
        return False
    if not current_graph()._imported:
        return not _is_one_or_empty(dim)
    return all(limit == whole or proves_le(2, limit) for limit in call.arguments)


def _is_one_or_empty(dim: Dim) -> bool:
    """Whether `dim` is a size such as that of `x[:1]`. It stretches, unless there is no element to repeat."""
    return isinstance(dim, Expr) and not current_graph()._imported and proves_le(dim, 1)


def _stretched(short: Dim, full: Dim) -> Dim:
    require(minimum(full, 1), "<=", short, "the size {} does not broadcast to {}", short, full)
    return full


def _mismatch(problem: str, first: Dim, second: Dim) -> FusileError:
    symbolic = isinstance(first, Expr) or isinstance(second, Expr)
    return FusileError(problem + (f"; if {first} and {second} are equal, say so with ops.rebind" if symbolic else ""))


def agree(first: Dim, second: Dim, problem: str) -> Dim:
    """The one size that two must be. `problem` is the message if they are not."""
    if first == second:
        return first
    if _is_capped(first, second):
        first, second = second, first
    if _is_capped(second, first):
        require(first, "==", second, "the size {} is more than the {} that the other operand has", first, second)
        return first
    if not current_graph()._imported or not (isinstance(first, Expr) or isinstance(second, Expr)):
        raise _mismatch(problem, first, second)
    require(first, "==", second, problem.replace("{", "{{").replace("}", "}}") + ": {} is not {}", first, second)
    return min(first, second, key=lambda dim: (isinstance(dim, Expr), len(str(dim))))


def _require_a_zero(differences: Sequence[Dim], message: str, *shown: Dim) -> None:
    """Their product would say the same, but it overflows for sizes of a few million."""
    require(minimum(*(maximum(each, -each) for each in differences)), "==", 0, message, *shown)


def _broadcast_sizes(first: Dim, second: Dim, problem: str) -> Dim:
    if first == 1 or second == 1:
        return second if first == 1 else first
    if _is_one_or_empty(first):
        return minimum(first, second) if _is_one_or_empty(second) else _stretched(first, second)
    if _is_one_or_empty(second):
        return _stretched(second, first)
    fixed = isinstance(first, int) and isinstance(second, int)
    if (
        first == second
        or fixed
        or not current_graph()._imported
        or _is_capped(first, second)
        or _is_capped(second, first)
    ):
        return agree(first, second, problem)
    _require_a_zero([first - 1, second - 1, first - second], "the sizes {} and {} do not broadcast", first, second)
    return broadcast(first, second)


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    problem = f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast"
    rank = max(map(len, shapes), default=0)
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast_sizes(result[axis], size, problem)
    return tuple(result)


def stretch(x: TensorValue, shape: Shape) -> TensorValue:
    """`x` at a shape that `broadcast_shapes` gave for it."""
    if x.shape == shape:
        return x

    def source(coordinate: Dim, size: Dim, full: Dim) -> Dim:
        if size == full or _is_capped(size, full) or (isinstance(size, int) and size != 1):
            return coordinate
        return coordinate * minimum(maximum(size - 1, 0), 1)  # A size of 1 has a stride of 0.

    skipped = len(shape) - x.ndim
    return make_view(x, shape, lambda at: list(map(source, at[skipped:], x.shape, shape[skipped:])))


def stretch_to(x: TensorValue, shape: Shape) -> TensorValue:
    """`x` at `shape`, where only `x` may stretch."""
    problem = f"{format_shape(x.shape)} does not broadcast to {format_shape(shape)}"
    if x.ndim > len(shape):
        raise FusileError(problem)
    for size, full in zip(x.shape, shape[len(shape) - x.ndim :], strict=True):
        if size == full:
            continue
        if current_graph()._imported and isinstance(size, Expr):
            _require_a_zero([size - 1, size - full], "the size {} does not broadcast to {}", size, full)
        elif _is_one_or_empty(size):
            _stretched(size, full)
        elif size != 1:
            agree(size, full, problem)
    return stretch(x, shape)
