"""Loads and stores. How the offset moves from lane to lane decides the instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..base.dtypes import DType
from ..ir import kernel
from ..ir.attributes import type_of
from ..ir.expr import Dim, Expr, constant_term, leaves, linear_in
from ..ir.text import LANE
from .expressions import Expressions
from .llvm import I8, I32, I64, POINTER, VOID, Emitter, Value, filled, ir, lanes_of, value_type, vector_of


@dataclass
class Access:
    expressions: Expressions
    base: Value
    op: kernel.AccessOp
    lanes: int
    mask: Value | None

    def __post_init__(self) -> None:
        self.emit: Emitter = self.expressions.emitter
        self.offset, self.dtype = self.op.index.results[0], type_of(self.op.ref).dtype
        self.element = I8 if self.dtype is DType.bool else value_type(self.dtype)
        self.type = vector_of(self.element, self.lanes)
        self.align = self.dtype.itemsize

    def address(self, offset: Dim) -> Value:
        """A tile's accesses differ by constants, so they share the rest of their work."""
        emit, expressions, shift = self.emit, self.expressions, constant_term(offset)
        rest = offset - shift
        key = self.base, self.dtype, rest, *(expressions.values[leaf] for leaf in sorted(leaves(rest)))
        start = emit.once(key, lambda: emit.at(self.base, expressions(rest), self.element)) if rest != 0 else self.base
        return emit.at(start, shift * self.align) if shift else start

    @property
    def line(self) -> tuple[Dim, Dim] | None:
        """The stride from lane to lane and the first lane's offset, if the lanes follow a line."""
        varying = any(leaf != LANE and lanes_of(self.expressions.values[leaf]) > 1 for leaf in leaves(self.offset))
        return None if varying else linear_in(self.offset, LANE)

    def load(self) -> Value:
        value = self._by_stride(self._load_neighbours, self._load_apart)
        return self.emit.icmp_signed("!=", value, filled(value.type, 0)) if self.dtype is DType.bool else value

    def store(self, value: Value) -> None:
        stored = self.emit.zext(value, self.type) if self.dtype is DType.bool else value
        self._by_stride(
            lambda first: self._store_neighbours(stored, first), lambda *line: self._store_apart(stored, *line)
        )

    def prefetch(self) -> None:
        """For reading, into the second-level cache, of data."""
        self.emit.intrinsic("prefetch", [self.address(self.offset), I32(0), I32(2), I32(1)], VOID)

    def atomic(self, kind: str | None, values: Sequence[Value]) -> Value:
        """A `kernel.atomic` of a kind, or else a compare-and-exchange, which LLVM has for integers only."""
        emit, address = self.emit, self.address(self.offset)
        if kind is None:
            bits = [emit.bitcast(value, ir.IntType(self.dtype.bits)) for value in values]
            return emit.bitcast(emit.extract_value(emit.cmpxchg(address, *bits, "monotonic"), 0), self.type)
        prefix = "f" if self.dtype.is_float else ""
        sign = "u" if self.dtype.is_unsigned else ""
        names = {"add": f"{prefix}add", "minimum": f"{sign}min", "maximum": f"{sign}max", "exchange": "xchg"}
        return emit.atomic_rmw(names.get(kind, kind), address, values[0], "monotonic")

    def _by_stride(self, neighbours: Callable[[Value], Value], apart: Callable[..., Value]) -> Value:
        """`neighbours(first address)`, or `apart(first address, stride)`, or `apart()` if the lanes follow no line."""
        if (line := self.line) is None:
            return apart()
        stride, first = line[0], self.address(line[1])
        if stride == 1 or self.lanes == 1:
            return neighbours(first)
        if not isinstance(stride, Expr):
            return apart(first, I64(stride))
        # A stride from a size that broadcasts at run time is nearly always 1.
        step = self.expressions(stride)
        return self._either(
            self.emit.icmp_signed("==", step, I64(1)), lambda: neighbours(first), lambda: apart(first, step)
        )

    def _either(self, condition: Value, *builds: Callable[[], Value]) -> Value:
        emit, results = self.emit, []
        with emit.if_else(condition, likely=True) as arms:
            for arm, build in zip(arms, builds, strict=True):
                with arm:
                    results.append((build(), emit.block))
        if results[0][0] is None:
            return None
        merged = emit.phi(self.type)
        for result in results:
            merged.add_incoming(*result)
        return merged

    def _addresses(self, first: Value | None, stride: Value | None) -> Value:
        emit, wide = self.emit, vector_of(I64, self.lanes)
        if first is None:
            first, offsets = self.base, self.expressions(self.offset)
        else:
            offsets = emit.mul(emit.splat(stride, self.lanes), wide(list(range(self.lanes))))
        start = emit.splat(emit.ptrtoint(first, I64), self.lanes)
        return emit.inttoptr(
            emit.add(start, emit.mul(offsets, filled(wide, self.align))), vector_of(POINTER, self.lanes)
        )

    def _lane_address(self, first: Value, stride: Value, lane: int) -> Value:
        return self.emit.at(first, self.emit.mul(stride, I64(lane)), self.element)

    @property
    def _running(self) -> Value:
        return filled(value_type(DType.bool, self.lanes), 1) if self.mask is None else self.mask

    def _load_neighbours(self, first: Value) -> Value:
        if self.mask is None:
            return self.emit.load(first, typ=self.type, align=self.align)
        arguments = [first, I32(self.align), self.mask, self.type(None)]
        return self.emit.intrinsic("masked.load", arguments, self.type, [self.type, POINTER])

    def _load_apart(self, first: Value | None = None, stride: Value | None = None) -> Value:
        emit = self.emit
        if first is not None and self.mask is None:
            value = self.type(ir.Undefined)
            for lane in range(self.lanes):
                element = emit.load(self._lane_address(first, stride, lane), typ=self.element, align=self.align)
                value = emit.insert_element(value, element, I32(lane))
            return value
        addresses = self._addresses(first, stride)
        arguments = [addresses, I32(self.align), self._running, self.type(None)]
        return emit.intrinsic("masked.gather", arguments, self.type, [self.type, addresses.type])

    def _store_neighbours(self, value: Value, first: Value) -> None:
        if self.mask is None:
            self.emit.store(value, first, align=self.align)
        else:
            self.emit.intrinsic("masked.store", [value, first, I32(self.align), self.mask], VOID, [self.type, POINTER])

    def _store_apart(self, value: Value, first: Value | None = None, stride: Value | None = None) -> None:
        emit = self.emit
        if first is not None and self.mask is None:
            for lane in range(self.lanes):
                emit.store(emit.extract_element(value, I32(lane)), self._lane_address(first, stride, lane), self.align)
            return
        addresses = self._addresses(first, stride)
        emit.intrinsic(
            "masked.scatter", [value, addresses, I32(self.align), self._running], VOID, [self.type, addresses.type]
        )
