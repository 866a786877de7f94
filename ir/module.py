"""Whole modules: contexts, text and weights files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math, scf, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, Operation
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer

from ..base import safetensors
from ..base.deferred import materialize
from ..base.errors import FusileError
from ..base.files import check_nesting, decode_text, write_atomically
from .attributes import ConstantAttr
from .constants import Constant
from .graph import Graph
from .host import Host
from .kernel import Kernel
from .parser import BoundedParser
from .provider import PROVIDER_DIALECT, KernelProvider
from .verifier import verify

# xDSL's own pattern for a string takes exponential time on one that is not closed. This one never backtracks.
MLIRLexer._unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

DIALECTS = (builtin.Builtin, arith.Arith, math.Math, scf.Scf, vector.Vector, Graph, Kernel, Host)


def new_context(provider: KernelProvider | None = None) -> Context:
    context = Context()
    for dialect in DIALECTS:
        context.load_dialect(dialect)
    if provider is not None:
        context.load_dialect(Dialect(PROVIDER_DIALECT, [], [], [provider]))
    return context


def module_text(module: Operation, *, locations: bool = False) -> str:
    stream = StringIO()
    Printer(stream=stream, print_debuginfo=locations).print_op(module)
    return stream.getvalue()


def parse_module(text: str, name: str = "<text>") -> ModuleOp:
    """Parse and verify."""
    with reading_ir(text, name, f"{name} is not valid IR"):
        module = BoundedParser(new_context(), text.encode(), name).parse_module()
        verify(module)
    return module


@contextmanager
def reading_ir(text: str, name: str, problem: str) -> Iterator[None]:
    """Around parsing and verifying. xDSL meets some malformed text with an exception of Python's own."""
    check_nesting(text, name, comment="//")
    try:
        yield
    except FusileError:
        raise
    except (ParseError, DiagnosticException) as error:
        raise FusileError(f"{problem}: {str(error).rstrip()}") from None
    except RecursionError:
        raise FusileError(f"{problem}: it is nested too deeply") from None
    except Exception as error:
        raise FusileError(f"{problem}: an op or attribute is malformed ({type(error).__name__}: {error})") from None


def weights_path(ir_path: str | os.PathLike[str]) -> Path:
    if not Path(ir_path).name or Path(ir_path).is_dir():
        raise FusileError(f"{str(ir_path)!r} is not the name of a file")
    usual, capitals = (Path(ir_path).with_suffix(suffix) for suffix in (".safetensors", ".SAFETENSORS"))
    return capitals if os.path.exists(capitals) and not os.path.exists(usual) else usual


def _named_constants(module: ModuleOp) -> list[tuple[Operation, str, Constant]]:
    return [
        (op, key, field.data)
        for op in module.walk()
        for key, field in op.properties.items()
        if isinstance(field, ConstantAttr) and field.data.name is not None
    ]


def constant_names(module: ModuleOp) -> set[str]:
    return {str(constant.name) for _, _, constant in _named_constants(module)}


def attach_weights(module: ModuleOp, path: Path) -> None:
    """Give the named constants their data, if the weights file is there."""
    wanted = _named_constants(module)
    if not wanted or not path.exists():
        return
    arrays = safetensors.load(path)
    for op, key, constant in wanted:
        if constant.name not in arrays:
            raise FusileError(f"{path} has no tensor {constant.name!r}")
        op.properties[key] = ConstantAttr(Constant(arrays[constant.name], constant.name))
        try:
            op.verify_()
        except VerifyException as error:
            raise FusileError(f"{constant.name!r} in {path} does not fit the IR: {error}") from None


def save_weights(module: ModuleOp, path: Path) -> None:
    arrays = {str(data.name): data.array for _, _, data in _named_constants(module) if data.array is not None}
    if arrays:
        safetensors.save(path, dict(zip(arrays, materialize([*arrays.values()]), strict=True)))


def save_module(module: ModuleOp, path: str | os.PathLike[str]) -> None:
    """Write the IR, and its large constants in a safetensors file beside it."""
    if Path(path) == weights_path(path):
        raise FusileError(f"{path} is the name that the IR's weights need; end the IR's own name with .mlir")
    save_weights(module, weights_path(path))
    write_atomically(path, [module_text(module).encode(), b"\n"])


def load_module(path: Path) -> ModuleOp:
    module = parse_module(decode_text(path.read_bytes(), path, "IR text"), str(path))
    attach_weights(module, weights_path(path))
    return module
