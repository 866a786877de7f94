"""Integer expressions as LLVM instructions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ..ir.expr import Atom, Call, Dim, Expr, Symbol, Var, interval, leaves, rename
from .llvm import I1, I64, Emitter, Value, filled, ir, lanes_of


class Expressions:
    """Evaluates expressions over `values`, which may be scalars and vectors. Its results hold in straight-line code."""

    def __init__(self, emitter: Emitter, values: Mapping[Any, Value], counters: frozenset[Var] = frozenset()) -> None:
        self.emitter = emitter
        self.values: dict[Atom, Value] = dict(values)
        self._counters = counters  # These are never negative.

    def __call__(self, dim: Dim) -> Value:
        if not isinstance(dim, Expr):
            return I64(dim)
        terms = []
        for monomial, factor in dim.terms:
            factors = [*map(self._atom, monomial), *([I64(factor)] if factor != 1 or not monomial else [])]
            terms.append(self._fold("mul", factors))
        return self._fold("add", terms)

    def _fold(self, operation: str, values: list[Value]) -> Value:
        """Scalars first, so that as little as possible is done in vectors."""
        result, *others = sorted(values, key=lanes_of)
        for other in others:
            result = self._arithmetic(operation, self.emitter.splat(result, lanes_of(other)), other)
        return result

    def _arithmetic(self, operation: str, left: Value, right: Value) -> Value:
        return self.emitter.once((operation, left, right), lambda: getattr(self.emitter, operation)(left, right))

    def _alike(self, *values: Value) -> list[Value]:
        lanes = max(map(lanes_of, values))
        return [self.emitter.splat(value, lanes) for value in values]

    def _atom(self, atom: Atom) -> Value:
        if atom not in self.values:
            assert isinstance(atom, Call), f"{atom} has no value"
            self.values[atom] = self._call(atom)
        return self.values[atom]

    def _call(self, call: Call) -> Value:
        arguments = [*map(self, call.arguments)]
        return self.emitter.once((call.function, *arguments), lambda: self._apply(call, self._alike(*arguments)))

    def _apply(self, call: Call, arguments: list[Value]) -> Value:
        emit = self.emitter
        if call.function in ("min", "max"):
            return functools.reduce(lambda a, b: emit.intrinsic(f"s{call.function}", [a, b]), arguments)
        one = filled(arguments[0].type, 1)
        if call.function == "broadcast":
            return functools.reduce(lambda a, b: emit.select(emit.icmp_signed("==", a, one), b, a), arguments)
        return self._division(call, *arguments)

    def _division(self, call: Call, numerator: Value, divisor: Value) -> Value:
        emit, wants_quotient, fixed = self.emitter, call.function == "floordiv", call.arguments[1]
        zero, one = filled(numerator.type, 0), filled(numerator.type, 1)
        if isinstance(fixed, int) and fixed & (fixed - 1) == 0:
            shift, low_bits = filled(numerator.type, fixed.bit_length() - 1), filled(numerator.type, fixed - 1)
            return emit.ashr(numerator, shift) if wants_quotient else emit.and_(numerator, low_bits)
        if interval(fixed)[0] <= 0:  # A size of 0 must not trap.
            numerator = emit.select(emit.icmp_signed(">", divisor, zero), numerator, zero)
            divisor = emit.intrinsic("smax", [divisor, one])
        if interval(rename(call.arguments[0], {var: Var(var.name, 0).expr for var in self._counters}))[0] >= 0:
            return emit.udiv(numerator, divisor) if wants_quotient else emit.urem(numerator, divisor)
        rest = emit.srem(numerator, divisor)
        rounded_up = emit.icmp_signed("<", rest, zero)
        if wants_quotient:
            return emit.sub(emit.sdiv(numerator, divisor), emit.zext(rounded_up, numerator.type))
        return emit.select(rounded_up, emit.add(rest, divisor), rest)


class CheckedExpressions(Expressions):
    """For sizes that come from a caller. `overflowed` tells whether any result so far is wrong.

    The `changing` symbols are those that the program assigns as it runs, and `read` gives the others.
    """

    def __init__(self, emitter: Emitter, read: Callable[[Symbol], Value], changing: Iterable[Symbol] = ()) -> None:
        super().__init__(emitter, {})
        self.overflowed: Value = I1(0)
        self._read = read
        self._results: dict[Dim, Value] = {}
        self._slots: dict[Atom, Value] = {symbol: emitter.stack_slot(I64) for symbol in changing}
        self._is_in_region = False

    def __call__(self, dim: Dim) -> Value:
        if (value := self._results.get(dim)) is None:
            value = super().__call__(dim)
            if self._lasts(dim):
                self._results[dim] = value
        return value

    def forget(self) -> None:
        """What has been computed so far is computed again if it is needed."""
        self._results.clear()
        self.values.clear()

    def changes(self, *dims: Dim) -> bool:
        return any(leaf in self._slots for leaf in leaves(*dims))

    def assign(self, symbols: Sequence[Symbol], values: Sequence[Value]) -> None:
        for symbol, value in zip(symbols, values, strict=True):
            self.emitter.store(value, self._slots[symbol])

    @contextmanager
    def region(self) -> Iterator[None]:
        """Around code that may not run, so that nothing after it uses its values."""
        outside, self._is_in_region = (self._is_in_region, self.overflowed), True
        yield
        self._is_in_region, self.overflowed = outside

    def _lasts(self, dim: Dim) -> bool:
        return not self._is_in_region and not self.changes(dim)

    def _atom(self, atom: Atom) -> Value:
        if atom in self._slots:
            return self.emitter.load(self._slots[atom], typ=I64)
        if isinstance(atom, Symbol):
            return self._read(atom)
        if isinstance(atom, Call) and atom not in self.values and not self._lasts(atom.expr):
            return self._call(atom)
        return super()._atom(atom)

    def _arithmetic(self, operation: str, left: Value, right: Value) -> Value:
        emit = self.emitter
        pair = emit.intrinsic(f"s{operation}.with.overflow", [left, right], ir.LiteralStructType([I64, I1]))
        self.overflowed = emit.or_(self.overflowed, emit.extract_value(pair, 1))
        return emit.extract_value(pair, 0)
