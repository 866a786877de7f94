"""The whole compiler: run the passes, then generate code."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..base.errors import FusileError, InternalError
from ..base.target import Target, named_target
from ..codegen.machine import MachineCode, host_target
from ..codegen.program import emit_module
from ..ir.module import new_context, save_module, verify
from ..passes import default_pipeline
from .providers import Provider
from .sources import Source


def resolve_target(name: str) -> Target:
    return host_target() if name == "host" else named_target(name)


def compile_source(
    source: Source, target: Target, pipeline: Iterable[ModulePass] | None = None, *, verify_each: bool = False
) -> tuple[ModuleOp, MachineCode]:
    """The lowered module and its machine code. The source's own module is left as it is."""
    passes = list(default_pipeline() if pipeline is None else pipeline)
    context = new_context(Provider(target, source.custom_ops))
    module = source.module.clone()
    for number, step in enumerate(passes):
        is_ours = type(step).__module__.startswith(default_pipeline.__module__.rpartition(".")[0])
        with _blaming(f"the pass {step.name!r}", is_ours, source, target, passes[: number + 1]):
            step.apply(context, module)
            if verify_each or not is_ours:
                verify(module)
    with _blaming("code generation", True, source, target, passes):
        return module, MachineCode(emit_module(module, target), target)


@contextmanager
def _blaming(stage: str, is_ours: bool, source: Source, target: Target, passes: list[ModulePass]) -> Iterator[None]:
    try:
        yield
    except FusileError:
        raise
    except MemoryError:
        raise FusileError(f"out of memory in {stage}") from None
    except Exception as error:
        problem = f"{stage} failed: {type(error).__name__}: {error}"
        if not is_ours:
            raise FusileError(problem) from error
        path = Path(tempfile.mkdtemp(prefix="fusile-")) / "failed.mlir"
        save_module(source.module, path)
        command = ["fusile-opt", str(path), "--cpu", target.name, "-p", ",".join(step.name for step in passes)]
        raise InternalError(f"{problem}\nThis is a fault in Fusile. To repeat it: {shlex.join(command)}") from error
