"""Branches and loops. Where lanes disagree about the way to go, each way runs under a mask."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import Pure

from ...base.dtypes import DType
from ...base.errors import FusileError
from .. import kernel
from ..attributes import LiteralAttr, scalar_type
from ..expr import Dim, proves_le
from ..structure import comes_from_data
from .core import Scope, common_lanes
from .memory import MemoryBuilder
from .scalar import Index, Operand, Scalar

Values = Sequence[Any]
_INDEX = scalar_type(DType.int64)


class Kind(NamedTuple):
    """The type of a value that leaves a branch or goes round a loop."""

    dtype: DType
    lanes: int
    weak: bool


class CarriedTypeError(FusileError):
    """A loop's body gave a carried value another dtype."""

    def __init__(self, position: int, before: DType, after: DType) -> None:
        super().__init__(f"a value is {before} before the loop, but {after} after an iteration")
        self.position, self.before, self.after = position, before, after


class Builder(MemoryBuilder):
    def __init__(self, place: Block | Operation) -> None:
        super().__init__(place)
        self._open_loops = 0
        self._steering: list[Operand | None] = []  # What decides each open branch and loop. None is a `while`.

    @property
    def in_task(self) -> bool:
        """Whether the code being built is already one of many independent iterations."""
        return self._open_loops > 0 or kernel.runs_in_task(self._scopes[0].block.parent_op())

    def depends_on_data(self, *values: Operand) -> bool:
        """Whether tensors' elements may decide one of these values, or whether the code being built runs at all."""
        deciding = [*values, *self._steering]
        scalars = [each for each in deciding if isinstance(each, Scalar)]
        roots = [ssa for x in scalars for ssa in ([x.ssa] if x.expr is None else self.pack([x.expr])[1])]
        return any(each is None for each in deciding) or comes_from_data(roots)

    @contextmanager
    def _steered_by(self, value: Operand | None) -> Iterator[None]:
        self._steering.append(value)
        try:
            yield
        finally:
            self._steering.pop()

    @contextmanager
    def masked(self, mask: Scalar | None) -> Iterator[None]:
        """Run only the lanes in `mask`, of which there must be at least one."""
        outer, self.mask = self.mask, mask
        try:
            yield
        finally:
            self.mask = outer

    def _running(self, lanes: Scalar) -> Scalar:
        return lanes if self.mask is None else lanes & self.mask

    def _kind(self, *values: Any) -> Kind:
        operands = [self.operand(value) for value in values]
        dtype, weak = self.common_type(operands)
        return Kind(dtype, common_lanes({value.lanes for value in operands if isinstance(value, Scalar)}), weak)

    def _as_kinds(self, values: Values, kinds: Sequence[Kind]) -> list[SSAValue]:
        return [self.convert(value, kind.dtype, kind.lanes).ssa for value, kind in zip(values, kinds, strict=True)]

    def _of_kinds(self, ssas: Sequence[SSAValue], kinds: Sequence[Kind]) -> list[Scalar]:
        return [self.scalar(ssa, *kind[:2], weak=kind.weak) for ssa, kind in zip(ssas, kinds, strict=True)]

    def branch(
        self,
        condition: Operand,
        then: Callable[[], Any],
        otherwise: Callable[[], Any] = lambda: (),
        pair: Callable[[Any, Any], Sequence[tuple[Any, Any]]] = lambda a, b: list(zip(a or (), b or (), strict=True)),
    ) -> list[Any]:
        """The values of whichever arm runs. `pair` matches up what the two arms return."""
        test = self.truth(condition)
        if not isinstance(test, Scalar):
            return list((then() if test else otherwise()) or ())
        masks = [self.mask] * 2 if test.lanes == 1 else [self._running(test), self._running(~test)]
        scopes = [Scope(Block()), Scope(Block())]
        returned = []
        for arm, scope, mask in zip((then, otherwise), scopes, masks, strict=True):
            with self.inside(scope), self.masked(mask), self._steered_by(test):
                returned.append(arm())
        pairs = pair(*returned)
        kinds = [self._kind(*both) for both in pairs]
        yields = []
        for number, scope in enumerate(scopes):
            with self.inside(scope):
                yields.append(self._as_kinds([both[number] for both in pairs], kinds))
        if test.lanes == 1:
            return self._of_kinds(self._if(test, [scope.block for scope in scopes], yields), kinds)
        arms = [self._masked_arm(*arm, kinds) for arm in zip(masks, scopes, yields, strict=True)]
        return [self.select(test, first, second) for first, second in zip(*arms, strict=True)]

    def _if(self, test: Scalar, blocks: Sequence[Block], yields: Sequence[Sequence[SSAValue]]) -> Sequence[SSAValue]:
        for block, values in zip(blocks, yields, strict=True):
            with self.inside(Scope(block)):
                self.insert(scf.YieldOp.create(operands=values))
        types = [value.type for value in yields[0]]
        return self.insert(
            scf.IfOp.create(operands=[test.ssa], result_types=types, regions=[*map(Region, blocks)])
        ).results

    def _masked_arm(self, mask: Any, scope: Scope, values: list[SSAValue], kinds: list[Kind]) -> list[Scalar]:
        """Run an arm if any lane takes it. An arm that only computes runs anyway, which is cheaper than asking."""
        ops = list(scope.block.ops)
        if len(ops) <= 16 and all(op.has_trait(Pure) for op in ops):
            for op in ops:
                self.insert(scope.block.detach_op(op))
            return self._of_kinds(values, kinds)
        with self.inside(skipped := Scope(Block())):
            zeros = self._as_kinds([0] * len(kinds), kinds)
        return self._of_kinds(self._if(self.any_lane(mask), [scope.block, skipped.block], [values, zeros]), kinds)

    def _widened(self, kinds: Sequence[Kind], values: Values) -> list[Kind]:
        """The kinds that can hold both what entered an iteration and what left it."""
        widened = []
        for position, (kind, value) in enumerate(zip(kinds, values, strict=True)):
            left = self._kind(value)
            joint = self._kind(self.scalar(None, kind.dtype, kind.lanes, weak=kind.weak), value)
            changes = not kind.weak and (joint.dtype if left.weak else left.dtype) is not kind.dtype
            if changes and (kind.dtype is not DType.bool or isinstance(value, Scalar)):
                raise CarriedTypeError(position, kind.dtype, left.dtype)
            widened.append(joint)
        return widened

    def loop(
        self, count: Operand, initial: Values, body: Callable[[Index, list[Scalar]], Any], unroll: int = 1
    ) -> list[Any]:
        """Run `body(counter, carried)` for each counter in `range(count)`, and give what is carried at the end.

        A carried value's type is settled by building the body again until it stops widening.
        """
        extent = self.expression(count)
        if proves_le(extent, 0):
            return list(initial)
        if isinstance(limit := self.index(extent), Scalar) and limit.lanes > 1:
            return self._ragged_loop(limit, initial, body)
        bounds = [self.materialize(dim) for dim in (0, extent, 1)]
        kinds = [self._kind(value) for value in initial]
        while True:
            block = Block(arg_types=[_INDEX, *(scalar_type(*kind[:2]) for kind in kinds)])
            with self.inside(Scope(block)), self._steered_by(limit):
                counter = 0 if extent == 1 else self.index(self.counter(block.args[0], extent))
                carried = body(counter, self._of_kinds(block.args[1:], kinds)) or ()
                widened = self._widened(kinds, carried)
                if widened == kinds:
                    self.insert(scf.YieldOp.create(operands=self._as_kinds(carried, kinds)))
                    break
            block.drop_all_references()
            kinds = widened
        operands = [*bounds, *self._as_kinds(initial, kinds)]
        op = scf.ForOp.create(operands=operands, result_types=block.arg_types[1:], regions=[Region(block)])
        if unroll > 1:
            op.attributes[kernel.UNROLL] = LiteralAttr.new(unroll)
        return self._of_kinds(self.insert(op).results, kinds)

    def _ragged_loop(self, limit: Scalar, initial: Values, body: Callable[[Index, list[Scalar]], Any]) -> list[Any]:
        """Each lane has its own count, so run the longest, and mask the lanes that are done."""
        counts = limit if self.mask is None else self.select(self.mask, limit, 0)
        (longest,) = self.across_lanes([counts], lambda a, b: [self.apply("maximum", a[0], b[0])])
        return self.loop(
            longest, initial, lambda i, carried: self.branch(limit > i, lambda: body(i, carried), lambda: carried)
        )

    def loop_while(
        self, initial: Values, condition: Callable[[list[Scalar]], Any], body: Callable[[list[Scalar]], Values]
    ) -> list[Scalar]:
        """Run `body(carried)` while `condition(carried)` holds."""
        kinds = [self._kind(value) for value in initial]
        lanes = 1  # Above 1 once lanes are seen to leave at different times. A mask is then carried too.
        while True:
            all_kinds = kinds + [Kind(DType.bool, lanes, False)] * (lanes > 1)
            before, after = (Block(arg_types=[scalar_type(*kind[:2]) for kind in all_kinds]) for _ in range(2))
            test_lanes = self._while_condition(before, all_kinds, len(kinds), condition)
            widened = self._while_body(after, all_kinds, len(kinds), body) if test_lanes <= lanes else kinds
            if test_lanes <= lanes and widened == kinds:
                break
            before.drop_all_references()
            after.drop_all_references()
            kinds, lanes = widened, max(lanes, test_lanes)
        start = [*initial, True if self.mask is None else self.mask][: len(all_kinds)]
        operands = self._as_kinds(start, all_kinds)
        op = scf.WhileOp.create(
            operands=operands, result_types=before.arg_types, regions=[Region(before), Region(after)]
        )
        return self._of_kinds(self.insert(op).results, all_kinds)[: len(kinds)]

    def _while_condition(self, block: Block, kinds: list[Kind], count: int, condition: Callable[..., Any]) -> int:
        with self.inside(Scope(block)):
            values = self._of_kinds(block.args, kinds)
            with self.masked(values[count] if len(values) > count else self.mask):
                test = self.cast(self.truth(condition(values[:count])), DType.bool)
            if len(values) > count:
                test = values[count] = test & values[count]
            self.insert(scf.ConditionOp.create(operands=[self.any_lane(test).ssa, *(value.ssa for value in values)]))
            return test.lanes

    def _while_body(self, block: Block, kinds: list[Kind], count: int, body: Callable[..., Values]) -> list[Kind]:
        with self.inside(Scope(block)):
            values = self._of_kinds(block.args, kinds)
            with self.masked(values[count] if len(values) > count else self.mask), self._steered_by(None):
                carried = body(values[:count])
            self._widened(kinds[:count], carried)
            if len(values) > count:
                carried = [self.select(values[count], new, old) for new, old in zip(carried, values, strict=False)]
            widened = self._widened(kinds[:count], carried)
            if widened == kinds[:count]:
                self.insert(scf.YieldOp.create(operands=self._as_kinds([*carried, *values[count:]], kinds)))
            return widened

    def independent_loop(
        self, loop_class: type[kernel.LoopOp], extents: Sequence[Operand], body: Callable[..., Any]
    ) -> None:
        """A parallel, SIMD or foreach loop, or a grid, whose `body` takes one counter for each extent."""
        dims: list[Dim] = [self.expression(extent) for extent in extents]
        if any(proves_le(dim, 0) for dim in dims):
            return
        if self.mask is not None or self._lanes_of(dims) > 1:
            raise FusileError("a parallel or vector loop cannot start where the lanes of a vector disagree")
        if loop_class is kernel.ParallelOp and self.in_task:
            self.loop(dims[0], [], lambda counter, _: (body(counter), ())[1])
            return
        operands = [self.materialize(dim) for dim in dims]
        block = Block(arg_types=[_INDEX] * len(dims))
        self._open_loops += 1
        try:
            with self.inside(Scope(block)):
                pairs = zip(block.args, dims, strict=True)
                body(*(0 if dim == 1 else self.index(self.counter(argument, dim)) for argument, dim in pairs))
        finally:
            self._open_loops -= 1
        self.insert(loop_class.make(operands, body=block))
