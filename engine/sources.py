"""Everything that a session can load, as graph IR."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..base.errors import FusileError
from ..frontend.graph.graph import Graph
from ..frontend.lang.op import Op
from ..frontend.torch.files import read_program
from ..ir import graph, kernel
from ..ir.module import load_module, weights_path
from ..ir.pinning import pin_input_shapes
from ..ir.view_guards import guard_views
from .garbage import collecting_rarely

InputShapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Source:
    """A module that is the caller's to change, and the custom ops that its graph called."""

    module: ModuleOp
    custom_ops: Mapping[str, Op] = field(default_factory=dict)
    depends_on_process: bool = False  # Other code that is loaded had a say, so a file's digest does not decide it.


@collecting_rarely()
def import_source(
    source: Any, input_shapes: InputShapes | None = None, before_reading: Callable[[str], None] | None = None
) -> Source:
    """`before_reading` is given the path, from a model file's folder, of each other file that the model reads."""
    if input_shapes is not None and not isinstance(input_shapes, Mapping):
        raise FusileError(f"input_shapes must map names to shapes, as in {{'x': (1, 128)}}, but it is {input_shapes!r}")
    shapes = input_shapes or {}
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.is_file():
            raise FusileError(f"cannot load {path}: {'it is a folder' if path.is_dir() else 'there is no such file'}")
        try:
            if path.suffix.lower() == ".mlir":
                if before_reading is not None:
                    before_reading(weights_path(path).name)
                return Source(pin_input_shapes(_load_graph_ir(path), shapes))
            if path.suffix.lower() == ".pt2":
                return _from_pytorch(read_program(path, _define_for_pytorch), shapes)
            from ..frontend.onnx import import_file

            return _imported(import_file(path, shapes, before_reading))
        except OSError as error:
            raise FusileError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if isinstance(source, Graph):
        return Source(pin_input_shapes(source._finished_module().clone(), shapes), source._custom_ops)
    if "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
        from ..frontend.onnx import import_model

        return _imported(import_model(source, shapes))
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].export.ExportedProgram):
        return _from_pytorch(source, shapes)
    raise FusileError(
        f"cannot load a {type(source).__name__}; give a Graph, an onnx.ModelProto, the result of torch.export.export, "
        "or the path of a .onnx, .onnxtxt, .pt2 or .mlir file"
    )


def _from_pytorch(program: Any, shapes: InputShapes) -> Source:
    from ..frontend.torch.importer import import_program, uses_only_pytorch

    model = import_program(program, shapes)
    return Source(model._module, model._custom_ops, not uses_only_pytorch(program))


def _define_for_pytorch(name: str) -> None:
    from .torch.eager_ops import define_named

    define_named(name)


def _imported(model: Graph) -> Source:
    return Source(model._module, model._custom_ops)


def _load_graph_ir(path: Path) -> ModuleOp:
    module = load_module(path)
    if any(isinstance(op, graph.FusionOp | kernel.FuncOp) for op in module.walk()):
        raise FusileError(f"{path} is partly lowered; load graph IR, and continue later stages with fusile-opt")
    guard_views(module)
    return module
