"""Rewrite a function's control flow into calls of `control`. Python itself traces all the rest.

    if c:              def then(): nonlocal x; x = 1
        x = 1   ==>    control.run_if(c, then, otherwise, lambda: (x,))

The last argument hands `control` the cells of the names that the statement assigns.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from .jumps import PREFIX, binds_names, remove_jumps, stop_flag

RUNTIME = f"{PREFIX}control"
_ITEM = f"{PREFIX}item"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CLOSED = (*_SCOPES, *_COMPREHENSIONS, ast.Name, ast.Constant)  # Nothing inside these binds a name of ours.


def rewrite_function(definition: ast.FunctionDef | ast.Lambda) -> ast.stmt:
    """The definition, without the decorators, defaults and annotations that Python has already evaluated."""
    arguments = definition.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(definition, ast.Lambda):
        return ast.Expr(_Rewriter().visit(definition))
    definition.decorator_list, definition.returns = [], None
    return _Rewriter().visit(definition)


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that belong to one function's scope, in no particular order."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _CLOSED):
            pending += ast.iter_child_nodes(node)


def _assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    names: set[str] = set()
    for node in _own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.MatchAs | ast.MatchStar) and node.name:
            names.add(node.name)
    return sorted(names)


def _control(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load()), list(arguments), [])


def _thunk(body: ast.expr) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), body), body)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.globals: set[str] = set()
        self.first_argument: str | None = None

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [self.visit(child) if isinstance(child, ast.FunctionDef) else child for child in node.body]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        own = list(_own_nodes(node.body))
        if any(isinstance(child, ast.Yield | ast.YieldFrom) for child in own):
            return node
        node.body = remove_jumps(node.body)
        inner = _Rewriter()
        inner.globals = {name for child in own if isinstance(child, ast.Global) for name in child.names}
        inner.first_argument = next((argument.arg for argument in (*node.args.posonlyargs, *node.args.args)), None)
        outer = {name for child in own if isinstance(child, ast.Nonlocal) for name in child.names}
        # A bare annotation makes a name local without binding it, which `nonlocal` in the pieces needs.
        local = [name for name in _assigned_names(node.body) if name not in outer | inner.globals]
        declarations: list[ast.stmt] = [
            ast.AnnAssign(ast.Name(x, ast.Store()), ast.Constant(None), None, 1) for x in local
        ]
        declarations += [
            kind(sorted(names)) for kind, names in ((ast.Global, inner.globals), (ast.Nonlocal, outer)) if names
        ]
        node.body = [*declarations, *inner.block(node.body)]
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.AST:
        return ast.Pass()  # It has moved to the top of the function.

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.Pass()
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        visited = [self.visit(statement) for statement in statements]
        return [part for result in visited for part in (result if isinstance(result, list) else [result])]

    def piece(self, role: str, names: list[str], body: list[ast.stmt], argument: str = "") -> ast.FunctionDef:
        """Part of a statement as a function that shares the enclosing function's variables."""
        function: Any = ast.parse(f"def {PREFIX}{role}({argument}): pass").body[0]
        shared = [name for name in names if name not in self.globals]
        declared = [
            kind(listed) for kind, listed in ((ast.Nonlocal, shared), (ast.Global, sorted(self.globals))) if listed
        ]
        function.body = [*declared, *(self.block(body) or [ast.Pass()])]
        return function

    def statement(
        self, runner: str, header: ast.expr, names: list[str], *parts: ast.FunctionDef | ast.expr
    ) -> list[Any]:
        cells = _thunk(ast.Tuple([ast.Name(x, ast.Load()) for x in names if x not in self.globals], ast.Load()))
        pieces = [part for part in parts if isinstance(part, ast.FunctionDef)]
        arguments = [ast.Name(part.name, ast.Load()) if isinstance(part, ast.FunctionDef) else part for part in parts]
        return [
            *pieces,
            ast.copy_location(ast.Expr(ast.copy_location(_control(runner, *arguments, cells), header)), header),
        ]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        names = _assigned_names([*node.body, *node.orelse])
        then, otherwise = self.piece("then", names, node.body), self.piece("otherwise", names, node.orelse)
        return self.statement("run_if", node.test, names, self.visit(node.test), then, otherwise)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        names = _assigned_names(node.body)
        test = self.piece("test", names, [ast.copy_location(ast.Return(node.test), node.test)])
        body = self.piece("body", names, node.body)
        return self.statement("run_while", node.test, names, test, body, ast.Constant(stop_flag(node)))

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        names = _assigned_names([node.target, *node.body])
        bind = ast.copy_location(ast.Assign([node.target], ast.Name(_ITEM, ast.Load())), node.target)
        targets = ast.Constant(" ".join(_assigned_names([node.target])))
        body = self.piece("body", names, [bind, *node.body], _ITEM)
        return self.statement(
            "run_for", node.iter, names, self.visit(node.iter), body, targets, ast.Constant(stop_flag(node))
        )

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        """A handler that goes on, and does not raise again, would be wrong never to run."""
        self.generic_visit(node)
        going_on = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
        if going_on:
            caught = ast.Tuple([each.type or ast.Name("Exception", ast.Load()) for each in going_on], ast.Load())
            name = f"{PREFIX}try{node.lineno}"
            start = ast.Assign([ast.Name(name, ast.Store())], _control("guard_try"))
            end = ast.Expr(ast.Call(ast.Name(name, ast.Load()), [caught], []))
            keyword = ast.Pass(
                lineno=node.lineno,
                end_lineno=node.lineno,
                col_offset=node.col_offset,
                end_col_offset=node.col_offset + len("try"),
            )
            node.body.insert(0, ast.copy_location(start, keyword))
            node.orelse.insert(0, ast.copy_location(end, keyword))
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if binds_names(node.body) or binds_names(node.orelse):
            return node
        return ast.copy_location(_control("choose", node.test, _thunk(node.body), _thunk(node.orelse)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        first, *others = node.values
        if any(map(binds_names, others)):
            return node
        name = "both" if isinstance(node.op, ast.And) else "either"
        return ast.copy_location(_control(name, first, *map(_thunk, others)), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return ast.copy_location(_control("negate", node.operand), node) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if (len(node.ops) == 1 and not isinstance(node.ops[0], ast.In | ast.NotIn)) or binds_names(node):
            return node
        steps = [
            ast.Tuple([ast.Constant(type(op).__name__), _thunk(right)], ast.Load())
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        return ast.copy_location(_control("chain", node.left, *steps), node)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.expr:
        """Properties and subscripts call functions too."""
        self.generic_visit(node)
        if isinstance(node, ast.Subscript) or isinstance(node.ctx, ast.Load):
            node.value = ast.copy_location(_control("staged", node.value), node.value)
        return node

    visit_Subscript = visit_Attribute

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.guard, node.body = node.guard and self.visit(node.guard), self.block(node.body)  # A pattern is no code.
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            if not node.args and self.first_argument is not None:  # The bare form cannot see through a piece.
                node.args = [ast.Name("__class__", ast.Load()), ast.Name(self.first_argument, ast.Load())]
            return node
        node.func = ast.copy_location(_control("converted", node.func), node.func)
        return node
