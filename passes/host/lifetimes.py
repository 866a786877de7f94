"""From which step of a host program to which its memory is in use."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from ...ir import graph, host


def tensors_in(allocation: Operation) -> list[SSAValue]:
    """The references to the memory of a `host.alloc` or a `host.cell`."""
    own = allocation.results[0]
    return [own, *(user.result for user in graph.users(own) if isinstance(user, host.ResizeOp))]


class Lifetimes:
    def __init__(self, program: host.ProgramOp) -> None:
        self.position = {op: number for number, op in enumerate(program.block.walk())}

    def of(self, allocation: Operation) -> tuple[int, int]:
        """The positions of the first use and the last."""
        swaps = [user for user in graph.users(allocation.results[0]) if isinstance(user, host.SwapOp)]
        sharing = {allocation, *(graph.producer(cell) or allocation for swap in swaps for cell in swap.operands)}
        users = [user for each in sharing for tensor in tensors_in(each) for user in graph.users(tensor)]
        positions = [position for user in users or [allocation] for position in self._span(user, allocation)]
        return min(positions), max(positions)

    def _span(self, user: Operation, allocation: Operation) -> tuple[int, int]:
        """Memory from outside a loop is in use all through it, since the next iteration needs it again."""
        widest, parent = user, user.parent_op()
        while parent is not None and parent is not allocation.parent_op():
            widest = parent if isinstance(parent, host.WhileOp) else widest
            parent = parent.parent_op()
        last = widest
        while last.regions and last.regions[0].block.last_op is not None:
            last = last.regions[0].block.last_op
        return self.position[widest], self.position[last]
