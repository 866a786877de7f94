"""The conditions on sizes under which a program was traced. Outside them its graph may compute something else."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from ...base.errors import FusileError
from ..graph.primitives import require
from .symbols import Symbols, expression_of
from .trees import leaf_paths

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_, ast.Not: torch.sym_not,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": lambda *sizes: functools.reduce(torch.sym_max, sizes),
    "min": lambda *sizes: functools.reduce(torch.sym_min, sizes),
    "abs": abs, "round": round, "float": torch.sym_float, "torch.sym_float": torch.sym_float,
    "math.floor": math.floor, "math.ceil": math.ceil, "math.trunc": math.trunc,
    "math.sqrt": lambda x: torch.sym_float(x) ** 0.5, "torch._sym_sqrt": lambda x: torch.sym_float(x) ** 0.5,
}  # fmt: skip


def require_ranges(program: ExportedProgram, symbols: Symbols) -> None:
    """PyTorch traces as if no size were 0 or 1, and then takes those too. So a minimum of 2 is not checked."""
    for expression, bounds in program.range_constraints.items():
        if not isinstance(expression, sympy.Expr) or not expression.is_integer or not symbols.knows(expression):
            continue
        if bounds.lower.is_Integer and bounds.lower > 2:
            size = symbols.size(expression)
            require(int(bounds.lower), "<=", size, f"the size {{}} was exported as at least {bounds.lower}", size)
        if bounds.upper.is_Integer:
            size = symbols.size(expression)
            require(size, "<=", int(bounds.upper), f"the size {{}} was exported as at most {bounds.upper}", size)


def require_guards(original: ExportedProgram, decomposed: ExportedProgram, symbols: Symbols) -> None:
    """The guards of the export, which a file keeps as Python text, and those that decomposing added."""
    inputs = _inputs_by_path(original)
    for text in original._guards_code:
        if ".stride()" not in text and ".storage_offset()" not in text:  # A model takes any strides.
            condition = expression_of(_evaluate(ast.parse(text, mode="eval").body, inputs, text))
            readable = re.sub(r"L\['(\w+)'\]", r"\1", text).replace(".size()", ".shape")
            symbols.require(condition, f"the program was exported for inputs with {readable}")
    environment: Any = _get_shape_env(decomposed.graph_module)
    for guard in getattr(environment, "guards", ()):  # A program of fixed sizes may have none.
        condition = environment.replace(guard.expr)
        if symbols.knows(condition) and not _is_about_small_sizes(condition, environment):
            symbols.require(condition, f"PyTorch traced the program for sizes with {condition}")


def _is_about_small_sizes(condition: Any, environment: Any) -> bool:
    """Decomposing asks whether a size is 0 or 1 only to choose strides, which do not matter here."""
    if isinstance(condition, sympy.And):
        return all(_is_about_small_sizes(part, environment) for part in condition.args)
    if isinstance(condition, sympy.Ne) and condition.rhs in (0, 1):
        return True
    from_two = tuple((each, ValueRanges(2, int_oo)) for each in condition.free_symbols if each.is_integer)
    return environment._maybe_evaluate_static(condition, var_to_range=from_two) is sympy.true


def _inputs_by_path(program: ExportedProgram) -> dict[str, Any]:
    """Each input's fake value, under every spelling that a guard may have for it."""
    specs = program.graph_signature.input_specs
    nodes = zip(specs, program.graph.find_nodes(op="placeholder"), strict=True)
    fakes = [node.meta.get("val") for spec, node in nodes if spec.kind.name == "USER_INPUT"]
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or ()
    found = {f"flat_args_{number}": fake for number, fake in enumerate(fakes)}
    for fake, (is_keyword, argument, *inner) in zip(fakes, leaf_paths(program.call_spec.in_spec), strict=True):
        starred = f"{'kwargs' if is_keyword else 'args'} {argument}"
        for start in [starred, *([argument] if is_keyword else names[argument : argument + 1])]:
            found[_words(f"{start} {inner}")] = fake
    return found


def _words(path: str) -> str:
    return "_".join(re.findall(r"\w+", path))


def _evaluate(tree: ast.expr, inputs: Mapping[str, Any], guard: str) -> Any:
    """A guard's text as a symbolic number. Python's own `and`, `not` and `max` would decide it instead."""

    def of(part: ast.expr) -> Any:
        return _evaluate(part, inputs, guard)

    text = ast.unparse(tree)
    found = re.fullmatch(r"L((?:\[[^]]*\]|\.\w+)+?)(?:\.size\(\)\[(\d+)\])?", text)
    if found and (path := _words(found[1])) in inputs:
        return inputs[path] if found[2] is None else inputs[path].shape[int(found[2])]
    match tree:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](of(operand))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](of(left), of(right))
        case ast.BoolOp(op, operands):
            return functools.reduce(_OPERATORS[type(op)], map(of, operands))
        case ast.Call(function, operands) if ast.unparse(function) in _FUNCTIONS:
            return _FUNCTIONS[ast.unparse(function)](*map(of, operands))
    raise FusileError(f"cannot check {text} in the program's guard {guard}; export it with those sizes fixed")
