"""From graph IR to a model that can be called."""

from __future__ import annotations

import importlib.util
import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ..base.errors import FusileError, LocatedError, error_in_traceback
from ..base.target import Target
from ..codegen.machine import MachineCode, host_target
from ..codegen.program import constants_of
from ..codegen.thread_pool import emit_thread_pool
from ..ir import host, kernel
from ..ir.attributes import type_of
from ..runtime.executable import Executable
from ..runtime.services import services_for
from .compiler import compile_source
from .model import InputInfo, KernelInfo, Model
from .report import explanation
from .sources import Source

_module_numbers = itertools.count()


def build_model(
    source: Source, target: Target, threads: int, pipeline: Any = None, *, verify_each: bool = False
) -> Model:
    passes = list(pipeline) if isinstance(pipeline, Iterable) else pipeline
    if passes is not None and not (isinstance(passes, list) and all(isinstance(each, ModulePass) for each in passes)):
        raise FusileError(f"a pipeline is a list of passes, such as default_pipeline(), but this is {pipeline!r}")
    module, code = compile_source(source, target, passes, verify_each=verify_each)
    program = host.program_of(module)
    inputs = [_input_info(op) for op in program.block.ops if isinstance(op, host.InputOp)]
    outputs = [op.title.data for op in program.block.ops if isinstance(op, host.OutputOp)]
    services = services_for(threads, lambda: MachineCode(emit_thread_pool(host_target()), host_target()).object_file())
    constants = [op.data.data.storage for op in constants_of(program)]
    executable = Executable(code.object_file(), constants, len(outputs), services)
    return Model(executable, inputs, outputs, _kernels(module), explanation(program))


def _input_info(op: host.InputOp) -> InputInfo:
    default = op.get("default")
    return InputInfo(op.title.data, op.mutable is not None, default and default.elements(type_of(op.result)))


def _kernels(module: ModuleOp) -> list[KernelInfo]:
    launches = {title: max(_launches(code.block), 1) for title, code in kernel.kernels_of(module).items()}
    return [
        KernelInfo(op.kernel.data, op.covers.data)
        for op in host.program_of(module).block.ops
        if isinstance(op, host.LaunchOp)
        for _ in range(launches[op.kernel.data])
    ]


def _launches(block: Block) -> int:
    """The parallel loops in a kernel function. The arms of a branch are variants of one launch."""
    count = 0
    for op in block.ops:
        inner = [] if isinstance(op, kernel.ParallelOp) else [_launches(b) for r in op.regions for b in r.blocks]
        count += isinstance(op, kernel.ParallelOp) + (max(inner) if isinstance(op, scf.IfOp) else sum(inner))
    return count


def load_python(path: str | os.PathLike[str]) -> ModuleType:
    """Run a user's file, or the `__init__.py` of a user's package."""
    file = Path(path) / "__init__.py" if Path(path).is_dir() else Path(path)
    spec = importlib.util.spec_from_file_location(f"fusile_user_code_{next(_module_numbers)}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise FusileError(
            f"cannot load {file}: {'it is not a .py file' if file.is_file() else 'there is no such file'}"
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))  # So that it can import its neighbours, as a script can.
    try:
        spec.loader.exec_module(module)
    except LocatedError:
        raise
    except SyntaxError as error:
        raise FusileError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except Exception as error:
        raise error_in_traceback(f"{type(error).__name__}: {error}", error.__traceback__) from error
    finally:
        sys.path.remove(str(file.parent))
    return module
