"""A GPU thread's loads and stores. A vector moves as one only at an address that is a multiple of its size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...base.limits import GPU_ALIGNMENT
from ...ir import kernel
from ...ir.expr import linear_in, mod
from ...ir.text import LANE
from ..accesses import Access
from ..llvm import I32, I64, VOID, Value, ir


class GpuAccess(Access):
    @property
    def width(self) -> int:
        """The bytes of the widest instruction that can move the vector."""
        return min(self.lanes * self.align, GPU_ALIGNMENT)

    @property
    def is_aligned(self) -> bool:
        """Whether it is proved that the first lane's address is a multiple of `width`."""
        line = linear_in(self.offset, LANE)
        from_anywhere = isinstance(self.op.ref.owner, kernel.PointeeOp) and self.lanes > 1
        return not from_anywhere and line is not None and mod(line[1], self.width // self.align) == 0

    def prefetch(self) -> None:
        self.emit.call_spelled('asm sideeffect "prefetch.L2 [$0];", "l"', VOID, [self.address(self.offset)])

    def atomic(self, kind: str | None, values: Sequence[Value]) -> Value:
        if kind is not None or self.align != 2:
            return super().atomic(kind, values)
        if isinstance(self.op.ref.owner, kernel.LocalOp):  # No other thread can reach it, and `atom` cannot either.
            old = self.load()
            self.store(self.emit.select(self.emit.icmp_signed("==", old, values[0]), values[1], old))
            return old
        # LLVM would exchange the whole word, which may reach past the tensor.
        code = 'asm sideeffect "atom.cas.b16 $0, [$1], $2, $3;", "=h,l,h,h,~{memory}"'
        return self.emit.call_spelled(code, self.type, [self.address(self.offset), *values])

    def load_aligned(self, first: Value) -> Value:
        loaded = self.emit.load(first, typ=self.type, align=self.width)
        return self._marked(loaded)

    def _marked(self, load: Value) -> Value:
        """A tensor that nothing writes goes through the read-only cache, and equal loads of it are merged."""
        if "noalias" in getattr(self.base, "attributes", ()):
            load.set_metadata("invariant.load", self.emit.module.add_metadata([]))
        return load

    def start_of_whole_vector(self) -> Value | None:
        """The first lane's address, if all lanes take part and are known to be neighbours."""
        line = self.line
        if self.mask is not None or line is None or (self.lanes > 1 and line[0] != 1):
            return None
        return self.address(line[1])

    def alignment_tests(self, first: Value) -> list[Value]:
        """What remains to be tested at run time, before the vector can move as one."""
        if self.is_aligned:
            return []
        emit = self.emit
        return [emit.icmp_unsigned("==", emit.and_(emit.ptrtoint(first, I64), I64(self.width - 1)), I64(0))]

    def if_all(self, tests: list[Value], then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        return self._either(functools.reduce(self.emit.and_, tests), then, otherwise) if tests else then()

    def load_by_lane(self, first: Value) -> Value:
        return self._load_apart(first, I64(1))

    def _whole_or_by_lane(self, first: Value, whole: Callable[[], Value], by_lane: Callable[[], Value]) -> Value:
        tests = self.alignment_tests(first)
        if self.mask is not None:
            tests += [self.emit.extract_element(self.mask, I32(lane)) for lane in range(self.lanes)]
        return self.if_all(tests, whole, by_lane)

    def _load_neighbours(self, first: Value) -> Value:
        if self.lanes == 1 and self.mask is None:
            return self.load_aligned(first)
        return self._whole_or_by_lane(first, lambda: self.load_aligned(first), lambda: self.load_by_lane(first))

    def _store_neighbours(self, value: Value, first: Value) -> None:
        def whole() -> None:
            self.emit.store(value, first, align=self.width)

        if self.lanes == 1 and self.mask is None:
            return whole()
        self._whole_or_by_lane(first, whole, lambda: self._store_apart(value, first, I64(1)))

    def _lane_addresses(self, first: Value | None, stride: Value | None) -> list[Value]:
        if first is not None:
            return [self._lane_address(first, stride, lane) for lane in range(self.lanes)]
        offsets = self.emit.splat(self.expressions(self.offset), self.lanes)
        return [
            self.emit.at(self.base, self.emit.extract_element(offsets, I32(n)), self.element) for n in range(self.lanes)
        ]

    def _if_running(self, lane: int, action: Callable[[], Value]) -> Value:
        """What the action gives, or else zero."""
        emit = self.emit
        if self.mask is None:
            return action()
        before = emit.block
        with emit.if_then(emit.extract_element(self.mask, I32(lane))):
            result, inside = action(), emit.block
        if result.type == VOID:
            return None
        merged = emit.phi(result.type)
        merged.add_incoming(result.type(None), before)
        merged.add_incoming(result, inside)
        return merged

    def _load_apart(self, first: Value | None = None, stride: Value | None = None) -> Value:
        emit, vector = self.emit, self.type(ir.Undefined)
        for lane, at in enumerate(self._lane_addresses(first, stride)):
            element = self._if_running(
                lane, lambda at=at: self._marked(emit.load(at, typ=self.element, align=self.align))
            )
            vector = emit.insert_element(vector, element, I32(lane))
        return vector

    def _store_apart(self, value: Value, first: Value | None = None, stride: Value | None = None) -> None:
        for lane, at in enumerate(self._lane_addresses(first, stride)):
            element = self.emit.extract_element(value, I32(lane))
            self._if_running(lane, functools.partial(self.emit.store, element, at, self.align))
