"""Signatures and docstrings as the reference shows them, the same under every version of Python."""

from __future__ import annotations

import ast
import inspect
import itertools
import re
import sys
import textwrap
from functools import cache
from types import ModuleType
from typing import Any

from .. import lang
from ..base.errors import FusileError

_PACKAGE = __name__.partition(".")[0]


def signature(value: Any) -> str | None:
    """The arguments and the result, for a function, an op or a class."""
    function = _function_of(value)
    if not (inspect.isroutine(function) or inspect.isclass(value)):
        return None
    found = inspect.signature(function)
    parameters = [
        each.replace(annotation=_annotation(each.annotation), default=_default(each.default))
        for each in found.parameters.values()
        if each.name != "self"
    ]
    return str(found.replace(parameters=parameters, return_annotation=_annotation(found.return_annotation)))


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _annotation(annotation: Any) -> Any:
    """As the source spells it. `Any` and `None` tell a reader nothing."""
    is_telling = isinstance(annotation, str) and annotation not in ("Any", "None")
    return _Verbatim(annotation) if is_telling else inspect.Parameter.empty


def _default(value: Any) -> Any:
    return _Verbatim("...") if inspect.isroutine(value) else value  # A function prints with its address.


def _function_of(value: Any) -> Any:
    return value._function if isinstance(value, lang.Op) else value


def description(value: Any, name: str) -> str:
    """The value's own docstring. For a constant, that is the string after its assignment."""
    if inspect.isroutine(value) or "__doc__" in getattr(value, "__dict__", ()):
        text = value.__doc__
    else:
        short = name.rpartition(".")[2]
        text = _assignments(home_of(value, short)).get(short)
    if not text or (inspect.isclass(value) and text.startswith(f"{value.__name__}(")):  # What `dataclass` makes up.
        raise FusileError(f"{name} has no docstring")
    return inspect.cleandoc(text)


def home_of(value: Any, name: str) -> ModuleType:
    """The module that defines something public."""
    if inspect.ismodule(value):
        return value
    function = _function_of(value)
    if inspect.isroutine(function) or inspect.isclass(function):
        return sys.modules[function.__module__]
    ours = [module for title, module in sorted(sys.modules.items()) if title.startswith(f"{_PACKAGE}.")]
    return next(module for module in ours if vars(module).get(name) is value and name in _assignments(module))


@cache
def _assignments(module: ModuleType) -> dict[str, str | None]:
    """The names that a module assigns, each with the string that follows, if one does."""
    found: dict[str, str | None] = {}
    for statement, following in itertools.pairwise([*ast.parse(inspect.getsource(module)).body, None]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            literal = following.value if isinstance(following, ast.Expr) else None
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    found[node.id] = str(literal.value) if isinstance(literal, ast.Constant) else None
    return found


def markdown(docstring: str) -> str:
    """Fence the paragraphs that are code: those that are indented, or show a before and after."""
    blocks: list[str] = []
    for is_code, group in itertools.groupby(docstring.split("\n\n"), lambda text: text[:1] == " " or "==>" in text):
        text = "\n\n".join(group)
        blocks.append(f"```\n{textwrap.dedent(text)}\n```" if is_code else _with_links(text))
    return "\n\n".join(blocks)


def _with_links(prose: str) -> str:
    return re.sub(r"`docs/([\w-]+\.md)`", r"[\1](../\1)", prose)
