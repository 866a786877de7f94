"""Write the reference pages from signatures and docstrings: `python -m fusile.tools.reference docs/reference`."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from xdsl.ir import Dialect
from xdsl.irdl import OptionalDef, VariadicDef
from xdsl.passes import ModulePass

from .. import benchmark, distributed, lang, library, onnx_backend, ops, profiling, shmem, testing
from ..ir.attributes import ShapedAttr
from ..ir.module import DIALECTS
from ..ir.syntax import Op
from ..passes.pipeline import OPTIONAL_PASSES, default_pipeline
from .docstrings import description, home_of, markdown, signature
from .exits import reporting_errors

_NOTICE = "<!-- Written by `make docs` from the source's docstrings. Edit those, not this. -->"
_WIDTH = 100
_MADE_BY_USERS = (lang.Layout, library.Monoid)  # The other classes' objects are handed to them.
_INTERNAL_MEMBERS = re.compile(r"Op\..*|Pointer\.at|.*\._.*")
_NOTATION = """\
The `graph` dialect, as printed before any pass, is stable. The others are internal. Scalar code also uses MLIR's
`arith`, `math`, `scf` and `vector`. `test/lit/dialects/` has an example of every op.

In the syntax, `%name` is a value, `<name>` is a property or a type, `...` repeats, and `(...)?` is optional."""

Blocks = Iterator[str]  # Markdown's: headings, paragraphs and code.


def pages() -> dict[str, str]:
    """Each page's text, by file name."""
    contents = {
        "ops": ("`fusile.ops`", _module(ops, "ops")),
        "lang": ("`fusile.lang`", _module(lang, "lang")),
        "library": ("`fusile.library`", _module(library, "library")),
        "distributed": ("`fusile.distributed`", _module(distributed, "distributed")),
        "shmem": ("`fusile.shmem`", _module(shmem, "shmem")),
        "benchmark": ("`fusile.benchmark`", _module(benchmark, "benchmark")),
        "profiling": ("`fusile.profiling`", _module(profiling, "profiling")),
        "testing": ("`fusile.testing`", _module(testing, "testing")),
        "onnx_backend": ("`fusile.onnx_backend`", _module(onnx_backend, "onnx_backend")),
        "dialects": ("The dialects", _dialects()),
        "passes": ("The passes", _passes()),
    }
    links = "\n".join(f"- [{title}]({name}.md)" for name, (title, _) in contents.items())
    every = {"README": ("Reference", [links]), **contents}
    return {f"{name}.md": "\n\n".join([_NOTICE, f"# {title}", *body]) + "\n" for name, (title, body) in every.items()}


def _module(module: ModuleType, prefix: str) -> Blocks:
    """The public names, grouped by the file that defines them."""
    yield markdown(description(module, prefix))
    groups: dict[str, list[str]] = {}
    for name in sorted(module.__all__, key=str.lower):
        groups.setdefault(home_of(getattr(module, name), name).__name__, []).append(name)
    for home, names in sorted(groups.items()):
        if len(groups) > 1:
            yield "## " + re.split(r"\.(\s|$)", description(sys.modules[home], home))[0].replace("\n", " ")
        for name in names:
            yield from _entry(getattr(module, name), f"{prefix}.{name}")


def _entry(value: Any, name: str) -> Blocks:
    if inspect.ismodule(value):
        yield from _module(value, name)
        return
    yield f"### `{name}`"
    if (arguments := signature(value)) and (not inspect.isclass(value) or value in _MADE_BY_USERS):
        yield f"```python\n{_wrapped(name + arguments)}\n```"
    yield markdown(description(value, name))
    if inspect.isclass(value) and (members := list(_members(value))):
        yield "\n".join(members)


def _wrapped(call: str) -> str:
    lines = [""]
    for argument in re.split(r"(?<=,) (?![^[]*])", call):
        if len(lines[-1]) + len(argument) < _WIDTH:
            lines[-1] += f" {argument}"
        else:
            lines.append(f"    {argument}")
    return "\n".join(lines).strip()


def _members(owner: type) -> Blocks:
    """The methods and properties that have a docstring. The others are the compiler's."""
    for name in vars(owner):
        member = getattr(owner, name, None)
        is_method = inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)
        if is_method and member.__doc__ and not _INTERNAL_MEMBERS.fullmatch(f"{owner.__name__}.{name}"):
            yield f"- `.{name}{signature(member) or ''}`: {' '.join(member.__doc__.split())}"


def _dialects() -> Blocks:
    yield _NOTATION
    for dialect in DIALECTS:
        if all(issubclass(op, Op) for op in dialect.operations):
            yield from _dialect(dialect)


def _dialect(dialect: Dialect) -> Blocks:
    yield f"## `{dialect.name}`"
    for kind in dialect.attributes:
        if issubclass(kind, ShapedAttr):
            yield f"### `!{kind.name}`"
            yield f"```mlir\n!{kind.name}<[<size>, ...], <dtype> (, <layout>)?>\n```"
            yield markdown(description(kind, kind.name))
    for op in sorted(dialect.operations, key=lambda op: op.name):
        assert issubclass(op, Op)
        yield f"### `{op.name}`"
        yield f"```mlir\n{_syntax(op)}\n```"
        yield markdown(description(op, op.name))


def _syntax(op: type[Op]) -> str:
    """The op's `SYNTAX`, with its operands and results named."""
    definition = op.get_irdl_definition()
    operands, results = ([_value(*each) for each in side] for side in (definition.operands, definition.results))
    words = [*([", ".join(results), "="] if results else []), op.name]
    for token in op.SYNTAX.replace("% flat?", "%ref flat?").split():
        keyword, optional, token = token.rpartition("?")
        if token == "%":  # Where an index map takes operands, all are one list and have no names.
            token = "%value" if operands[0].endswith("...") else operands.pop(0)
        elif token == "%...":
            token = ", ".join(operands)
        elif token == ":":
            token = f": <type>{'...' * results[-1].endswith('...')}" if results else ""
        else:
            token = re.sub(r"\$(\w+)", r"<\1>", token).replace("{}", "(%argument: <type>, ...) { ... }")
        words.append(f"({f'{keyword} {token}'.strip()})?" if optional else token)
    return " ".join(filter(None, words)).replace(" ,", ",")


def _value(name: str, definition: object) -> str:
    is_list = isinstance(definition, VariadicDef) and not isinstance(definition, OptionalDef)
    return f"%{name}..." if is_list else f"%{name}"


def _passes() -> Blocks:
    yield "In the order in which they run. [Passes](../passes.md) says how to run them and how to add one."
    for step in default_pipeline():
        yield from _pass(step, "")
    for step in OPTIONAL_PASSES:
        yield from _pass(step, " (only on request)")


def _pass(step: ModulePass, note: str) -> Blocks:
    yield f"## `{step.name}`{note}"
    yield markdown(description(sys.modules[type(step).__module__], step.name))
    if options := [f"`{field.name}={getattr(step, field.name)}`" for field in dataclasses.fields(step)]:
        yield f"Options: {', '.join(options)}."


def _write(folder: Path) -> None:
    texts = pages()
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m fusile.tools.reference", description="Write the reference pages.")
    parser.add_argument("folder", type=Path, nargs="?", default="docs/reference")
    folder = parser.parse_args(argv).folder
    return reporting_errors("reference", lambda: _write(folder))


if __name__ == "__main__":
    sys.exit(main())
