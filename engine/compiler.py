"""The whole compiler: run the passes, then generate code."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..base.errors import InternalError
from ..base.target import Target, named_target
from ..codegen.machine import host_target
from ..codegen.module import generate_code
from ..ir.module import new_context, save_module
from ..ir.verifier import Verifier
from .garbage import collecting_rarely
from .pass_runner import Crash, explaining, passes_in, run_pass
from .progress import compiling
from .providers import Provider
from .sources import Source


def resolve_target(name: str) -> Target:
    return host_target() if name == "host" else named_target(name)


@compiling("running the passes")
@collecting_rarely()
def compile_source(
    source: Source,
    target: Target,
    pipeline: Iterable[ModulePass] | None = None,
    *,
    verify_each: bool = False,
    before_pass: Callable[[ModulePass, ModuleOp], None] = lambda step, module: None,
) -> tuple[ModuleOp, Any]:
    """The lowered module and its machine code. The source's own module is left as it is."""
    passes = passes_in(pipeline)
    context = new_context(Provider(target, source.custom_ops))
    module = source.module.clone()
    begun: list[ModulePass] = []
    verifier = Verifier()
    with _repeatable(source, target, begun):
        for step in passes:
            begun.append(step)
            before_pass(step, module)
            with compiling(f"pass {len(begun)} of {len(passes)}, {step.name}"):
                run_pass(step, module, context, verify_ours=verify_each, verifier=verifier)
    with generating_code(source, target, passes):
        return module, generate_code(module, target)


@contextmanager
def generating_code(source: Source, target: Target, pipeline: Iterable[ModulePass] | None = None) -> Iterator[None]:
    """LLVM runs only when the code is asked for in some form, so that goes in here too."""
    passes = passes_in(pipeline)
    with _repeatable(source, target, passes), compiling("generating code"), explaining("code generation failed"):
        yield


@contextmanager
def _repeatable(source: Source, target: Target, passes: Sequence[ModulePass]) -> Iterator[None]:
    try:
        yield
    except Crash as crash:
        command = _command_to_repeat(source, target, passes)
        raise InternalError(f"{crash}\nThis is a fault in Fusile. To repeat it: {command}") from crash.__cause__


def _command_to_repeat(source: Source, target: Target, passes: Sequence[ModulePass]) -> str:
    path = Path(tempfile.mkdtemp(prefix="fusile-")) / "failed.mlir"
    save_module(source.module, path)
    return shlex.join(["fusile-opt", str(path), "--target", target.name, "-p", ",".join(step.name for step in passes)])
