"""A thin layer over `llvmlite.ir`: types, calls by name, fields of the shared structures, and loops."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from ..base.dtypes import DType

# llvmlite's builder methods are made by decorators that type checkers cannot follow.
ir: Any = importlib.import_module("llvmlite.ir")
Value = Any
Type = Any

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
POINTER = ir.PointerType()
VOID = ir.VoidType()


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


class _Literal(ir.Constant):
    """An operand in LLVM's own syntax, for forms that llvmlite lacks."""

    def __init__(self, of_type: Type, text: str) -> None:
        self.type, self.constant = of_type, text

    def _get_reference(self) -> str:
        return self.constant


@cache
def value_type(dtype: DType, lanes: int = 1) -> Type:
    """The 16-bit floats are held as their bits."""
    element = {DType.float32: ir.FloatType(), DType.float64: ir.DoubleType()}.get(dtype) or ir.IntType(dtype.bits)
    return vector_of(element, lanes)


def native_type(dtype: DType, lanes: int = 1) -> Type:
    """The type that LLVM's own intrinsics take."""
    narrow = {DType.float16: ir.HalfType(), DType.bfloat16: _BFloat()}.get(dtype)
    return value_type(dtype, lanes) if narrow is None else vector_of(narrow, lanes)


@cache
def vector_of(element: Type, lanes: int) -> Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def lanes_of(value: Value) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 1


def element_of(of_type: Type) -> Type:
    return of_type.element if isinstance(of_type, ir.VectorType) else of_type


def filled(of_type: Type, number: float) -> Value:
    """A constant with the number in every lane."""
    element = ir.Constant(element_of(of_type), number)
    return _Literal(of_type, f"splat ({element})") if isinstance(of_type, ir.VectorType) else element


@cache
def lane_numbers(lanes: int) -> Value:
    return vector_of(I64, lanes)(list(range(lanes)) if lanes > 1 else 0)


@cache
def _first_lanes(lanes: int) -> Value:
    return ir.VectorType(I32, lanes)([0] * lanes)


def _suffix(of_type: Type) -> str:
    if isinstance(of_type, ir.VectorType):
        return f"v{of_type.count}{_suffix(of_type.element)}"
    return "p0" if isinstance(of_type, ir.PointerType) else of_type.intrinsic_name


class Emitter(ir.IRBuilder):
    """Builds one function's body."""

    def __init__(
        self, module: Any, name: str, result: Type, parameters: Sequence[Type], *, exported: bool = False
    ) -> None:
        function = ir.Function(module, ir.FunctionType(result, parameters), name)
        function.linkage = "" if exported else "internal"
        function.attributes.add("nounwind")
        # Stack slots go in a block of their own, so that none is made inside a loop.
        self._slots = ir.IRBuilder(function.append_basic_block("slots"))
        super().__init__(function.append_basic_block("start"))
        self._slots.position_before(self._slots.branch(self.block))
        self._known: dict[Hashable, Value] = {}

    def once(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """The value without effects that `build` gives, unless one with this key has been built on the way here."""
        if (value := self._known.get(key)) is None:
            value = self._known[key] = build()
        return value

    @contextmanager
    def _region(self, entering: Any) -> Iterator[Any]:
        """Around code that may not run, so that nothing after it uses its values."""
        count = len(self._known)
        with entering as given:
            yield given
        while len(self._known) > count:
            self._known.popitem()

    def if_then(self, condition: Value, likely: bool | None = None) -> Any:
        return self._region(super().if_then(condition, likely))

    @contextmanager
    def if_else(self, condition: Value, likely: bool | None = None) -> Iterator[list[Any]]:
        with super().if_else(condition, likely) as arms:
            yield [*map(self._region, arms)]

    def stack_slot(self, of_type: Type, align: int = 8) -> Value:
        slot = self._slots.alloca(of_type)
        slot.align, slot.type = align, POINTER
        return slot

    def external(self, name: str, result: Type, arguments: Sequence[Value], fixed: int | None = None) -> Value:
        """Call a function from outside the module. A variadic one has `fixed` named parameters."""
        if name not in self.module.globals:
            parameters = [argument.type for argument in arguments[:fixed]]
            ir.Function(self.module, ir.FunctionType(result, parameters, var_arg=fixed is not None), name)
        return self.call(self.module.globals[name], arguments)

    def intrinsic(
        self, name: str, arguments: Sequence[Value], result: Type = None, overloads: Sequence[Type] = ()
    ) -> Value:
        """By default, the intrinsic is overloaded on its first argument's type, and returns that."""
        suffixes = map(_suffix, overloads or [arguments[0].type])
        return self.external(".".join(["llvm", name, *suffixes]), result or arguments[0].type, arguments)

    def call_pointer(self, pointer: Value, result: Type, arguments: Sequence[Value]) -> Value:
        return self.call_spelled(pointer.get_reference(), result, arguments)

    def call_spelled(self, spelling: str, result: Type, arguments: Sequence[Value]) -> Value:
        """Call whatever LLVM's syntax can name. LLVM declares an intrinsic itself, for the types of the call."""
        callee = _Literal(POINTER, spelling)
        callee.function_type = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(callee, arguments)

    def splat(self, value: Value, lanes: int) -> Value:
        if lanes_of(value) == lanes:
            return value
        wide = ir.VectorType(value.type, lanes)
        if isinstance(value, ir.Constant):
            return _Literal(wide, f"splat ({value})")
        first = self.insert_element(wide(ir.Undefined), value, I32(0))
        return self.shuffle_vector(first, wide(ir.Undefined), _first_lanes(lanes))

    def at(self, pointer: Value, offset: Value | int, element: Type = I8) -> Value:
        """The address `offset` elements after a pointer."""
        return self.gep(pointer, [I64(offset) if isinstance(offset, int) else offset], source_etype=element)

    def get_field(self, pointer: Value, field: Any, of_type: Type = I64) -> Value:
        """Load a field of one of the ctypes structures in `base.abi`."""
        return self.load(self.at(pointer, field.offset), typ=of_type)

    def set_field(self, pointer: Value, field: Any, value: Value) -> None:
        self.store(value, self.at(pointer, field.offset))

    def text(self, content: str) -> Value:
        """The address of a C string."""
        encoded = bytearray(content.encode(errors="replace").replace(b"\0", b" ") + b"\0")
        return self.global_constant(ir.ArrayType(I8, len(encoded))(encoded))

    def global_constant(self, value: Value, name: str = "text") -> Value:
        variable = ir.GlobalVariable(self.module, value.type, self.module.get_unique_name(name))
        variable.initializer, variable.global_constant, variable.linkage = value, True, "private"
        variable.type = POINTER
        return variable

    @contextmanager
    def forever(self) -> Iterator[Any]:
        """A loop. It gives the block after it, for `leave_if`."""
        start, after = self.append_basic_block("again"), self.append_basic_block("after")
        self.branch(start)
        self.position_at_end(start)
        with self._region(nullcontext()):
            yield after
        self.branch(start)
        self.position_at_end(after)

    def unroll(self, back_edge: Value, factor: int) -> None:
        # A loop's node must name itself, which llvmlite's own constructor cannot do.
        hint = self.module.add_metadata(["llvm.loop.unroll.count", I32(factor)])
        loop = ir.MDValue(self.module, [], name=str(len(self.module.metadata)))
        loop.operands = (loop, hint)
        back_edge.set_metadata("llvm.loop", loop)

    def leave_if(self, condition: Value, destination: Any) -> None:
        rest = self.append_basic_block("stay")
        self.cbranch(condition, destination, rest)
        self.position_at_end(rest)

    @contextmanager
    def counting(self, count: Value) -> Iterator[Value]:
        """A loop over `range(count)`. It gives the counter."""
        slot = self.stack_slot(I64)
        self.store(I64(0), slot)
        with self.forever() as after:
            counter = self.load(slot, typ=I64)
            self.leave_if(self.icmp_signed(">=", counter, count), after)
            self.store(self.add(counter, I64(1)), slot)
            yield counter
