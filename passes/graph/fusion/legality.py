"""What may fuse. Each check gives the reason against, or None."""

from __future__ import annotations

import itertools

from xdsl.ir import Operation, SSAValue

from ....ir import graph, kernel
from ....ir.attributes import type_of
from ....ir.expr import Dim, leaves, product, variables_of
from ....ir.index_map import Coordinates
from .dataflow import each_final_use, sources
from .group import Domain, Group
from .order import Order


def prologue_refusal(argument: SSAValue) -> str | None:
    """A kernel's input takes a prologue if the kernel only loads it by coordinate."""
    if type_of(argument).layout is not None:
        return "the kernel wants this input packed"
    return _pointer_refusal(argument, "input")


def epilogue_refusal(argument: SSAValue) -> str | None:
    """A kernel's output takes an epilogue if the kernel only stores it by coordinate."""
    users = graph.users(argument)
    if any(isinstance(user, kernel.AtomicAccessOp) for user in users):
        return "the kernel updates its output with atomics"
    if reason := _pointer_refusal(argument, "output"):
        return reason
    return None if all(isinstance(user, kernel.StoreOp) for user in users) else "the kernel reads its output back"


def _pointer_refusal(argument: SSAValue, role: str) -> str | None:
    if any(isinstance(user, kernel.TensorMapOp) for user in graph.users(argument)):
        return f"the kernel copies its {role} with TMA"
    by_coordinate = all(isinstance(user, kernel.AccessOp) and user.flat is None for user in graph.users(argument))
    return None if by_coordinate else f"the kernel reaches its {role} through a raw pointer"


def domain_with_row(group: Group, op: graph.GraphOp, length: Dim) -> Domain | None:
    """The group's domain with a row of this length, such that the group needs one element of `op` per row."""
    accesses = group.accesses_of(op)
    if group.anchor is not None or len(accesses) != 1 or (at := accesses[0].at) is None:
        return None
    (domain,) = group.domains
    options = [domain]
    if domain.row is None:
        options = [domain.with_row(axis) for axis in reversed(range(len(domain.shape))) if domain.shape[axis] != 1]
        options.append(domain.with_new_row(length))
    fitting = (each for each in options if each.row is not None and each.shape[each.row] == length)
    return next((each for each in fitting if each.is_per_row(at) and each.covers(at, op.type.shape)), None)


def axes_that_make_row(group: Group, op: graph.GraphOp, length: Dim) -> tuple[int, int] | None:
    """The first and last of several neighbouring axes that, taken as one, would be a row for `domain_with_row`."""
    accesses, domain = group.accesses_of(op), group.domains[0]
    if group.anchor is not None or domain.row is not None or len(accesses) != 1 or (at := accesses[0].at) is None:
        return None
    for first, last in itertools.combinations(range(len(domain.shape)), 2):
        rest = Domain(domain.at[:first] + domain.at[last + 1 :], domain.shape[:first] + domain.shape[last + 1 :])
        unmoved = leaves(*at).isdisjoint(variables_of(*domain.at[first : last + 1]))
        if unmoved and product(domain.shape[first : last + 1]) == length and rest.covers(at, op.type.shape):
            return first, last
    return None


def producer_refusal(order: Order, group: Group, op: Operation, domain: Domain | None) -> str | None:
    """Why an op cannot be computed inside the group that uses it. `domain` is the one that the group would have."""
    if not isinstance(op, graph.MapOp | graph.GatherOp | graph.ConcatOp | graph.ReduceOp):
        return "each has a loop of its own"
    if isinstance(op, graph.ReduceOp) and domain is None:
        return "the reduction does not run along the kernel's rows"
    if is_needed_outside(order, group, op) and group.placement_for(op, domain) is None:
        return "other kernels need all of it, and this one does not compute each element exactly once"
    if reason := order.refusal(group, op):
        return reason
    row = (domain or group.domains[0]).row_position
    if any(_races_with_write(order, group, op, access.at, row) for access in group.accesses_of(op)):
        return "it reads elements of the buffer that the kernel may already have written"
    return None


def is_needed_outside(order: Order, group: Group, op: Operation) -> bool:
    users = (user for result in op.results for user in each_final_use(result, order.is_free))
    return any(order.group_of.get(user) is not group for user in users)


def _races_with_write(order: Order, group: Group, op: Operation, at: Coordinates | None, row: Dim) -> bool:
    """An update in place may read a buffer only at the element that it is about to write, if that is known."""
    write = group.write
    if (writer := write or group.anchor) is None or not (buffers := order.changed[writer]):
        return False
    written = write and write.map.data(group.accesses[write.value][0].at or ())
    for operand, needed in sources(op, at, row):
        source = operand.owner
        if isinstance(source, graph.ReadOp) and source.buffer in buffers and (write is None or needed != written):
            return True
        if order.is_free(graph.producer(operand)) and _races_with_write(order, group, source, needed, row):  # type: ignore
            return True
    return False
