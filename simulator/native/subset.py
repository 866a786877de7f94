"""Compile functions marked `@native` from a small subset of Python.

Every value is a signed 64-bit word: a number, a truth value or a `Struct`. There are assignments, `if`, `while`,
`for` over `range`, `in` a tuple, calls of other native functions, `min` and `max`. Global names are constants. Shifts
need a count below 64, and `//` and `%` need operands that are not negative.
"""

from __future__ import annotations

import ast
import ctypes
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from .code import Code, load_functions
from .structs import STRUCTS, WORD, Struct

F = TypeVar("F", bound=Callable[..., Any])

_functions: list[Any] = []
_primitives: dict[Any, list[str]] = {}

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem", ast.LShift: "shl",
    ast.RShift: "ashr", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge",
}  # fmt: skip


def native(function: F) -> F:
    _functions.append(function)
    return function


def primitive(*instructions: str) -> Callable[[F], F]:
    """Define a function in LLVM. {0}, {1}... are its arguments, {p} is {0} as a pointer, {last} the last result."""

    def define(function: F) -> F:
        _primitives[function] = list(instructions)
        return function

    return define


primitive("call i64 @llvm.smin.i64(i64 {0}, i64 {1})")(min)
primitive("call i64 @llvm.smax.i64(i64 {0}, i64 {1})")(max)


@primitive("load i8, ptr {p}", "zext i8 {last} to i64")
def read_byte(address: int) -> int: ...


@primitive("inttoptr i64 {1} to ptr", "call void @llvm.memmove.p0.p0.i64(ptr {p}, ptr {last}, i64 {2}, i1 0)")
def copy_bytes(destination: int, source: int, size: int) -> None: ...


@primitive("trunc i64 {1} to i8", "call void @llvm.memset.p0.i64(ptr {p}, i8 {last}, i64 {2}, i1 0)")
def fill_bytes(destination: int, byte: int, size: int) -> None: ...


@primitive("call i64 @llvm.ctlz.i64(i64 {0}, i1 0)")
def leading_zeros(value: int) -> int: ...


@primitive("call void {p}(i64 {1}, i64 {2}, i64 {3})")
def invoke(function: int, first: int, second: int, third: int) -> None: ...


@cache
def addresses() -> dict[Any, int]:
    """Where each native function is. The first call compiles them all."""
    compiled = [_Compiler(function).code for function in _functions]
    found = load_functions(compiled, [function.__name__ for function in _functions], optimise=True)
    return dict(zip(_functions, found, strict=True))


def call_native(function: Callable[..., Any], argument: int) -> int:
    """Other Python threads go on meanwhile."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(addresses()[function])(argument)


class _Word(NamedTuple):
    name: str
    type: str = "int"


class _Compiler:
    def __init__(self, function: Any) -> None:
        definition: Any = ast.parse(inspect.getsource(function)).body[0]
        parameters = [argument.arg for argument in definition.args.args]
        self.code = Code(f"i64 @{function.__name__}({', '.join(f'i64 %{name}' for name in parameters)})")
        self.globals = {"min": min, "max": max, **function.__globals__}
        self.variables: dict[str, _Word] = {}
        self.loops: list[tuple[str, str]] = []  # Where `continue` and `break` go.
        for name in parameters:
            self.assign(ast.Name(name), _Word(f"%{name}", function.__annotations__[name]))
        self.block(definition.body[bool(ast.get_docstring(definition)) :])
        self.code.do("ret i64 0")

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                word = self.value(value)
                for target in targets:
                    self.assign(target, word)
            case ast.AugAssign(target, operator, value):
                self.assign(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Return(value):
                self.leave(f"ret i64 {self.value(value).name if value else 0}", code.name())
            case ast.Continue() | ast.Break():
                self.leave(f"br label {self.loops[-1][isinstance(node, ast.Break)]}", code.name())
            case ast.If(test, body, orelse):
                self.choose(self.value(test), lambda: self.block(body), lambda: self.block(orelse))
            case ast.While(test, body):
                self.loop(test, body, [])
            case ast.For(target, ast.Call(ast.Name("range"), bounds), body):
                start, stop = bounds if len(bounds) == 2 else (ast.Constant(0), *bounds)
                self.assign(target, self.value(start))
                step = ast.Assign([target], ast.BinOp(target, ast.Add(), ast.Constant(1)))
                self.loop(ast.Compare(target, [ast.Lt()], [stop]), body, [step])
            case _:
                raise NotImplementedError(ast.unparse(node))

    def leave(self, terminator: str, next_label: str) -> None:
        self.code.do(terminator)
        self.code.place(next_label)

    def choose(self, test: _Word, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        yes, no, end = (self.code.name() for _ in range(3))
        self.code.branch(self.code.compute(f"icmp ne i64 {test.name}, 0"), yes, no)
        self.code.place(yes)
        then()
        self.leave(f"br label {end}", no)
        otherwise()
        self.leave(f"br label {end}", end)

    def loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        top, again, end = (self.code.name() for _ in range(3))
        self.loops.append((again, end))
        self.leave(f"br label {top}", top)
        self.statement(ast.If(test, body, [ast.Break()]))
        self.leave(f"br label {again}", again)
        self.block(step)
        self.leave(f"br label {top}", end)
        self.loops.pop()

    def assign(self, target: ast.expr, word: _Word) -> None:
        if isinstance(target, ast.Name) and target.id not in self.variables:
            self.variables[target.id] = _Word(self.code.allocate(), word.type)
        self.code.do(f"store i64 {word.name}, ptr {self.place(target).name}")

    def place(self, node: ast.expr) -> _Word:
        """A pointer to a variable, a field or an element, with the type of what it holds."""
        match node:
            case ast.Name(name):
                return self.variables[name]
            case ast.Attribute(struct, name):
                base = self.value(struct)
                field = STRUCTS[base.type].FIELDS[name]
                address = self.code.pointer(self.code.compute(f"add i64 {base.name}, {field.offset}"))
                return _Word(address, f"in place {field.type}" if field.is_in_place else field.type)
            case ast.Subscript(words, index):
                return _Word(self.code.pointer(self.element(self.value(words), index, WORD)))
        raise NotImplementedError(ast.unparse(node))

    def element(self, array: _Word, index: ast.expr, size: int) -> str:
        offset = self.code.compute(f"mul i64 {self.value(index).name}, {size}")
        return self.code.compute(f"add i64 {array.name}, {offset}")

    def value(self, node: ast.expr) -> _Word:
        compute = self.code.compute
        match node:
            case ast.Constant(int(number)):
                return _Word(str(int(number)))
            case ast.Name(name) if name not in self.variables:
                return _Word(str(int(self.globals[name])))
            case ast.Attribute(ast.Name(name), member) if name not in self.variables:
                return _Word(str(int(getattr(self.globals[name], member))))
            case ast.Attribute(struct, "address"):
                return _Word(self.value(struct).name)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                pointer, type_ = self.place(node)
                if type_.startswith("in place "):
                    return _Word(compute(f"ptrtoint ptr {pointer} to i64"), type_.removeprefix("in place "))
                return _Word(compute(f"load i64, ptr {pointer}"), type_)
            case ast.BinOp(left, operator, right):
                a, b = self.value(left).name, self.value(right).name
                return _Word(compute(f"{_OPERATORS[type(operator)]} i64 {a}, {b}"))
            case ast.Compare(left, [ast.In()], [ast.Tuple(choices)]):
                return self.value(ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [each]) for each in choices]))
            case ast.Compare(left, [operator], [right]):
                a, b = self.value(left).name, self.value(right).name
                return _Word(compute(f"zext i1 {compute(f'icmp {_OPERATORS[type(operator)]} i64 {a}, {b}')} to i64"))
            case ast.UnaryOp(ast.Not(), operand):
                return self.value(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.UnaryOp(ast.USub() | ast.Invert() as operator, operand):
                return self.value(ast.BinOp(ast.Constant(-isinstance(operator, ast.Invert)), ast.Sub(), operand))
            case ast.BoolOp(operator, [first, *others]):
                rest = ast.BoolOp(operator, others) if len(others) > 1 else others[0]
                arms = (rest, ast.Constant(0)) if isinstance(operator, ast.And) else (ast.Constant(1), rest)
                return self.value(ast.IfExp(first, *arms))
            case ast.IfExp(test, body, orelse):
                result = ast.Name(self.code.name())
                self.statement(ast.If(test, [ast.Assign([result], body)], [ast.Assign([result], orelse)]))
                return self.value(result)
            case ast.Call(ast.Attribute(struct, "nth"), [index]):
                array = self.value(struct)
                return _Word(self.element(array, index, STRUCTS[array.type].SIZE), array.type)
            case ast.Call(ast.Name(name), arguments):
                return self.call(self.globals[name], [self.value(argument).name for argument in arguments])
        raise NotImplementedError(ast.unparse(node))

    def call(self, callee: Any, arguments: list[str]) -> _Word:
        if isinstance(callee, type) and issubclass(callee, Struct):
            return _Word(arguments[0], callee.__name__)
        if callee in _primitives:
            last, pointer = "0", self.code.pointer(arguments[0])
            for template in _primitives[callee]:
                instruction = template.format(*arguments, p=pointer, last=last)
                if instruction.startswith("call void"):
                    self.code.do(instruction)
                else:
                    last = self.code.compute(instruction)
            return _Word(last)
        listed = ", ".join(f"i64 {argument}" for argument in arguments)
        return _Word(self.code.compute(f"call i64 @{callee.__name__}({listed})"), callee.__annotations__["return"])
