"""Finding a function's source, and making a copy of the function from its rewritten syntax tree."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import sys
import sysconfig
import types
from functools import lru_cache
from typing import Any

from ...base.errors import is_own_file
from .rewrite import RUNTIME, rewrite_function

_LIBRARY = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "library", "")
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")
_PLAIN_PACKAGES = ("numpy", "xdsl", "ml_dtypes")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Definition = ast.FunctionDef | ast.Lambda


def with_staged_control_flow(function: types.FunctionType) -> Any:
    """A function whose `if`, `while` and `for` also take run-time values. Without source, it stays as it is."""
    code = function.__code__
    if RUNTIME in code.co_freevars or code.co_flags & _SUSPENDS or not is_users_code(function):
        return function
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    rewritten = _rewritten_code(code, code.co_filename, source, _class_name(function))
    if rewritten is None:
        return function
    from . import control

    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True)) | {RUNTIME: types.CellType(control)}
    closure = tuple(cells[name] for name in rewritten.co_freevars)
    result = types.FunctionType(rewritten, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def is_users_code(function: types.FunctionType) -> bool:
    """Whether a function may be kernel code. Our own library counts as a user."""
    return is_kernel_file(function.__code__.co_filename, function.__module__)


@lru_cache(maxsize=256)
def is_users_class(kind: type) -> bool:
    if kind.__module__ in sys.builtin_module_names:
        return False
    return is_kernel_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or "", kind.__module__)


def is_kernel_file(file: str, module: str | None) -> bool:
    if is_own_file(file):
        return file.startswith(_LIBRARY)
    if file.startswith((_STANDARD_LIBRARY, "<frozen")) and "site-packages" not in file:
        return False
    return (module or "").partition(".")[0] not in _PLAIN_PACKAGES


def _class_name(function: types.FunctionType) -> str | None:
    """The class that the function is a method of, which decides how Python mangles its private names."""
    *scopes, _ = function.__code__.co_qualname.split(".")
    return scopes[-1] if scopes and scopes[-1].isidentifier() else None


@lru_cache(maxsize=64)
def _definitions(source: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition)]
    except SyntaxError:
        return []


def _find_definition(code: types.CodeType, source: str) -> Definition | None:
    def starts_here(node: Definition) -> bool:
        if isinstance(node, ast.Lambda):
            return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
        first_line = min(part.lineno for part in (node, *node.decorator_list))
        return node.name == code.co_name and first_line == code.co_firstlineno

    found = [node for node in _definitions(source) if starts_here(node)]
    if len(found) > 1:  # Lambdas that share a line: take the innermost whose body holds all of the code.
        found = [node for node in found if isinstance(node, ast.Lambda) and _holds(node.body, code)]
    return found[-1] if found else None


def _holds(body: ast.expr, code: types.CodeType) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def _copy_of(tree: Any) -> Any:
    """`copy.deepcopy` takes several times as long."""
    if isinstance(tree, list):
        return [*map(_copy_of, tree)]
    if not isinstance(tree, ast.AST) or not (fields := vars(tree)):
        return tree
    return type(tree)(**{name: _copy_of(value) for name, value in fields.items()})


@lru_cache(maxsize=1024)
def _rewritten_code(code: types.CodeType, file: str, source: str, class_name: str | None) -> types.CodeType | None:
    definition = _find_definition(code, source)
    if definition is None:
        return None
    inner: ast.stmt = rewrite_function(_copy_of(definition))
    if class_name is not None:
        holder: Any = ast.parse(f"class {class_name}: pass").body[0]
        holder.body, inner = [inner], holder
    # An outer function makes the closure's names free variables again. It must not bind the definition's own name.
    outer: Any = ast.parse(f"def outer({', '.join([RUNTIME, *code.co_freevars])}): pass").body[0]
    bound = getattr(inner, "name", None)
    outer.body = [inner] if bound in (None, *code.co_freevars) else [ast.Global([str(bound)]), inner]
    found = compile(ast.fix_missing_locations(ast.Module([outer], [])), file, "exec", dont_inherit=True)
    for _ in range(2 if class_name is None else 3):
        found = next(constant for constant in found.co_consts if isinstance(constant, types.CodeType))
    return found
