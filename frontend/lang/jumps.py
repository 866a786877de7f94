"""Turn `break`, `continue` and `return` into flags, so that only structured control flow is left.

if x < 0:                      if x < 0:
    return 0                       result = 0; returned = True
return f(x)           ==>      if not returned:
                                   result = f(x); returned = True
"""

from __future__ import annotations

import ast
import copy
import itertools
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

PREFIX = "fusile__"
FLAG_PREFIX = f"{PREFIX}left_"
RETURNED = f"{FLAG_PREFIX}function"
RESULT = f"{PREFIX}result"
NO_RESULT = ...


@dataclass(frozen=True)
class _Loop:
    stopped: str  # Set by `break` and `return`.
    skipping: str  # Set by those and by `continue`.


def _assign(name: str, value: ast.expr | bool | EllipsisType | None, origin: ast.AST) -> ast.stmt:
    expression = value if isinstance(value, ast.expr) else ast.Constant(value)
    return ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], expression), origin)


def _unless(flag: str, body: list[ast.stmt]) -> ast.stmt:
    test = ast.copy_location(ast.UnaryOp(ast.Not(), ast.Name(flag, ast.Load())), body[0])
    return ast.copy_location(ast.If(test, body, []), body[0])


def _unless_jumped(loops: tuple[_Loop, ...], body: list[ast.stmt]) -> ast.stmt:
    """The other arm sets the flag again, which tells the tracer that it needs none of the names that `body` binds."""
    flag = loops[-1].skipping if loops else RETURNED
    guard: Any = _unless(flag, body)
    guard.orelse = [_assign(flag, True, body[0])]
    return guard


def _leave_function(loops: tuple[_Loop, ...], origin: ast.AST) -> list[ast.stmt]:
    flags = [RETURNED, *(flag for loop in loops for flag in (loop.skipping, loop.stopped))]
    return [_assign(flag, True, origin) for flag in flags]


def _contains(node: ast.AST, kinds: tuple[type, ...]) -> bool:
    """Whether a jump of these kinds leaves `node`."""
    if isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    if isinstance(node, ast.For | ast.While):
        inner = tuple(kind for kind in kinds if kind is ast.Return)
        return any(_contains(child, inner) for child in node.body) or any(_contains(c, kinds) for c in node.orelse)
    return isinstance(node, kinds) or any(_contains(child, kinds) for child in ast.iter_child_nodes(node))


def binds_names(node: ast.AST) -> bool:
    return any(isinstance(child, ast.NamedExpr) for child in ast.walk(node))


def _rotate(loop: ast.While, name: str, stopped: str | None) -> list[ast.stmt]:
    """Move a test with `:=` to the body's end, where what it binds is carried. Gives the test for before the loop."""
    first = _assign(name, ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), loop.test)), loop.test)
    again = copy.deepcopy(first)
    loop.body.append(again if stopped is None else _unless(stopped, [again]))
    loop.test = ast.copy_location(ast.Name(name, ast.Load()), loop.test)
    return [first]


def stop_flag(loop: ast.For | ast.While) -> str | None:
    """The flag that ends a loop early, if it has one."""
    return getattr(loop, "stop_flag", None)


def remove_jumps(body: list[ast.stmt]) -> list[ast.stmt]:
    """A function's body, with at most one `return`, at its end."""
    early = any(
        _contains(statement, (ast.Return,)) for statement in body[: -1 if isinstance(body[-1], ast.Return) else None]
    )
    if not early:
        return _Lowering(lower_returns=False).block(body, ())
    header = getattr(body[-1], "test", getattr(body[-1], "iter", body[-1]))
    lowered = _Lowering(lower_returns=True).block([*body, ast.copy_location(ast.Return(None), header)], ())
    start = [_assign(RETURNED, False, body[0]), _assign(RESULT, NO_RESULT, body[0])]
    return [*start, *lowered, ast.copy_location(ast.Return(ast.Name(RESULT, ast.Load())), body[-1])]


class _Lowering:
    def __init__(self, lower_returns: bool) -> None:
        self.jumps = (ast.Break, ast.Continue, *([ast.Return] if lower_returns else []))
        self.numbers = itertools.count()

    def block(self, statements: list[ast.stmt], loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            jumps = _contains(statement, self.jumps)
            lowered += self.statement(statement, loops)
            if jumps and (rest := statements[position + 1 :]):
                return [*lowered, _unless_jumped(loops, self.block(rest, loops))]
        return lowered

    def statement(self, node: ast.stmt, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        if isinstance(node, ast.Continue):
            return [_assign(loops[-1].skipping, True, node)]
        if isinstance(node, ast.Break):
            return [_assign(flag, True, node) for flag in (loops[-1].skipping, loops[-1].stopped)]
        if isinstance(node, ast.Return) and ast.Return in self.jumps:
            return [_assign(RESULT, node.value, node), *_leave_function(loops, node)]
        if isinstance(node, ast.For | ast.While):
            return self.loop(node, loops)
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    if getattr(holder, field, None):
                        setattr(holder, field, self.block(getattr(holder, field), loops))
        return [node]

    def loop(self, node: ast.For | ast.While, loops: tuple[_Loop, ...]) -> list[ast.stmt]:
        number = next(self.numbers)
        loop = _Loop(f"{FLAG_PREFIX}loop{number}", f"{FLAG_PREFIX}iteration{number}")
        breaks, returns, skips = (
            any(_contains(statement, kinds) for statement in node.body)
            for kinds in ((ast.Break,), (ast.Return,), self.jumps)
        )
        node.body = [_assign(loop.skipping, False, node)] * skips + self.block(node.body, (*loops, loop))
        after, node.orelse = self.block(node.orelse, loops), []
        if isinstance(node, ast.While) and binds_names(node.test):
            start = _rotate(node, f"{PREFIX}going{number}", loop.stopped if breaks or returns else None)
        else:
            start = []
        # A flag that stayed set would make the code around the loop look as if it had jumped.
        ending = [_assign(loop.skipping, False, node)] * skips
        if not breaks and not returns:
            return [*start, node, *ending, *after]
        node.stop_flag = loop.stopped  # type: ignore[union-attr]
        if after:
            after = [_unless(loop.stopped, after) if breaks else _unless_jumped(loops, after)]
        if not breaks and isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value:
            after = _leave_function(loops, node)  # Only `return` ends this loop.
        return [*start, _assign(loop.stopped, False, node), node, *ending, *after, _assign(loop.stopped, False, node)]
