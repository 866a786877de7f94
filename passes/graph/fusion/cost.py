"""What is worth fusing. Each check gives the reason against, or None. Sizes here are estimates."""

from __future__ import annotations

from xdsl.dialects import scf, vector
from xdsl.ir import Operation, SSAValue

from ....ir import graph, kernel
from ....ir.attributes import scalar_of, type_of
from ....ir.expr import Expr, Var, division_count, estimate, linear_in, substitute
from ....ir.index_map import Coordinates
from ....ir.layout import Layout
from ....ir.scalar_ops import CastOp
from ....ir.types import TensorType
from ...kernel.trip_counts import TripCounts
from .dataflow import price
from .group import Domain, Group

# In the units of `price`: storing an element and loading it again, and starting a kernel.
_ROUND_TRIP = 4
_LAUNCH = 4096
_LANES = 8
# How often a load under a condition runs. Often the condition is that a tile is still inside the tensor.
_GUARDED = 0.5
# This much repeated work per element hides behind a kernel's loads and stores, as when a mask is made from a row.
_NEGLIGIBLE = 4

# These bound the size of a kernel's code, and so the time that it takes to compile.
_MOST_MEMBERS = 100
_MOST_TENSORS = 200
_MOST_COPIES = 4
_MOST_BRANCH_LEVELS = 32
# Where a reshape's divisions do not cancel, each further view doubles the size of a coordinate's expression.
MOST_DIVISIONS = 12
TANGLED = "its coordinates would take too many divisions"


def size_refusal(group: Group) -> str | None:
    if len(group.accesses) >= _MOST_TENSORS:
        return f"the kernel already reads {_MOST_TENSORS} tensors"
    return f"the kernel already has {_MOST_MEMBERS} ops" if len(group.members) >= _MOST_MEMBERS else None


def branching_refusal(group: Group, op: Operation) -> str | None:
    """A concat chooses its part by halving, and what computes that part goes inside the branches."""
    if not isinstance(op, graph.ConcatOp):
        return None
    concats = [each for each in (*group.members, op) if isinstance(each, graph.ConcatOp)]
    levels = sum((len(concat.inputs) - 1).bit_length() for concat in concats)
    return "the kernel already chooses among too many parts" if levels > _MOST_BRANCH_LEVELS else None


def elements_in(domain: Domain, at: Coordinates | None = None) -> float:
    """How often a kernel comes to a coordinate."""
    per_row = domain.row is not None and domain.is_per_row(at)
    count = 1.0
    for axis, size in enumerate(domain.shape):
        count *= 1 if per_row and axis == domain.row else estimate(size)
    return count


def recomputation_refusal(group: Group, op: graph.GraphOp) -> str | None:
    accesses = group.accesses_of(op)
    size = max(estimate(op.type.size), 1)
    reads = sum(access.count for access in accesses)
    if len(accesses) > _MOST_COPIES:
        return f"the kernel would need {len(accesses)} copies of its code"
    if any(access.divisions > MOST_DIVISIONS for access in accesses):
        return TANGLED
    if price(op) * (reads - size) <= _ROUND_TRIP * size + _LAUNCH:
        return None
    in_vectors = all(access.at is not None for access in accesses)
    if in_vectors and sum(price(each) for each in (*group.members, op) if _is_repeated(group, each)) <= _NEGLIGIBLE:
        return None
    return "the kernel would compute each element several times, which costs more than storing it"


def _is_repeated(group: Group, op: Operation) -> bool:
    reads = sum(access.count for access in group.accesses_of(op))
    return any(x not in group.placements and reads > estimate(type_of(x).size) for x in op.results)


def extra_store_refusal(op: Operation, users: list[Operation], users_of_operand: list[Operation]) -> str | None:
    """An epilogue that took the squares in a norm would store them beside the tensor, which the norm needs too."""
    is_reduced = bool(users) and all(isinstance(user, graph.ReduceOp) for user in users)
    if is_reduced and len(set(op.operands)) == 1 and len(users_of_operand) > 1 and price(op) <= _ROUND_TRIP:
        return "the reduction that follows computes it for less than storing it costs"
    return None


def loads_of(argument: SSAValue, code: kernel.FuncOp) -> float:
    """How many elements a kernel loads from an input. One that feeds vectors counts as a whole vector."""
    counts = TripCounts(code)
    total = 0.0
    for load in graph.users(argument):
        if isinstance(load, kernel.LoadOp):
            lanes = scalar_of(load.result)[1]
            share = _share_on_gpu(load) if kernel.grid_around(load) else _share(load)
            total += share * counts.executions(load) * (_LANES if lanes == 1 and _feeds_vectors(load) else lanes)
    return total


def _share(load: Operation) -> float:
    return _GUARDED if isinstance(load.parent_op(), scf.IfOp) else 1


def _share_on_gpu(op: Operation) -> float:
    """A GPU's kernel has the same load in alternatives, for tiles of several sizes and for their edges."""
    if (parent := op.parent_op()) is None:
        return 1
    is_alternative = isinstance(parent, scf.IfOp) and all(len(arm.ops) > 1 for arm in parent.regions if arm.blocks)
    return _share_on_gpu(parent) * (_GUARDED if is_alternative else 1)


def _feeds_vectors(op: Operation) -> bool:
    """Whether a scalar is spread over lanes, so that work on it takes the place of a whole vector's."""
    return any(
        isinstance(user, vector.BroadcastOp)
        or (user.parent is not op.parent and isinstance(user.parent_op(), kernel.SimdOp))
        or (isinstance(user, CastOp) and _feeds_vectors(user))
        for user in graph.users(op.results[0])
    )


def placement_refusal(at: Coordinates) -> str | None:
    return TANGLED if sum(map(division_count, at)) > MOST_DIVISIONS else None


def scatter_refusal(group: Group, placement: tuple[int, Coordinates], tensor: SSAValue) -> str | None:
    """An anchor's vectors lie along its output's fastest axis, and should stay whole when they are stored."""
    assert group.anchor is not None
    number, at = placement
    output = type_of(group.anchor.results[number])
    if not (digits := (output.layout or Layout.row_major(output.shape)).digits):
        return None
    last = group.domains[number].at[digits[-1][0]]
    assert isinstance(last, Expr)
    lane = Var("lane", 0, _LANES - 1)
    result: TensorType = type_of(tensor)
    line = linear_in(substitute(result.offset(at), {last.atom: Var("vector", 0).expr * _LANES + lane.expr}), lane)
    return None if line and line[0] == 1 else "its elements would be stored scattered"


def layout_refusal(operand: SSAValue) -> str | None:
    """A copy into the layout that a kernel prefers would come to nothing as its prologue."""
    is_copy = isinstance(operand.owner, graph.RelayoutOp) and type_of(operand).layout is not None
    return "the kernel wants this input in blocks" if is_copy else None
