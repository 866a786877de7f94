"""The lookups that need the compiler, and compiling when they miss.

| The model | Its key holds | A hit skips |
|---|---|---|
| a file without custom ops | the files' digests | everything |
| a graph in memory without custom ops | its IR and weights | every pass |
| anything with custom ops | those, and the kernels as traced | the passes after the trace |

Custom ops are thus traced exactly once on every load, so that names resolve, and errors and prints appear, as ever.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...frontend.graph.graph import Graph
from ...ir import graph, kernel
from ...ir.digest import NoDigest, Spelling, ir_digest
from ...passes.graph.select_kernels import SelectKernels
from ...passes.pipeline import OPTIONAL_PASSES, default_pipeline, with_checks
from ..artifact import Artifact
from ..loading import build_artifact
from ..pass_runner import passes_in
from ..sources import Source, import_source
from .digests import key_of
from .lookup import Request, find, keep
from .model_files import ModelFiles
from .store import Store

_OWN_PASSES = frozenset(map(type, (*default_pipeline(), *OPTIONAL_PASSES)))


def compile_and_keep(request: Request, store: Store | None, files: ModelFiles | None) -> Artifact:
    passes = passes_in(with_checks(request.pipeline) if request.checked else request.pipeline)
    if store is None or not _OWN_PASSES.issuperset(map(type, passes)):  # A user's pass may read anything.
        source = import_source(request.source, request.input_shapes)
        return build_artifact(source, request.target, request.threads, passes)
    if isinstance(request.source, Graph) and request.input_shapes is None:
        # Nothing here changes the module, so a hit need not pay for a copy.
        source = Source(request.source._finished_module(), request.source._custom_ops)
    else:
        source = import_source(request.source, request.input_shapes, None if files is None else files.before_reading)
    # An op that is gone from the IR may still have decided a shape.
    if source.custom_ops or any(isinstance(op, graph.CallOp) for op in source.module.walk()):
        return _by_trace(request, source, passes, store)
    key = _ir_key(request, source, passes) if files is None or source.depends_on_process else files.key_after_import()
    if found := find(store, key, request.target):
        return found
    artifact = build_artifact(source, request.target, request.threads, passes)
    keep(store, key, artifact)
    return artifact


class _Hit(Exception):
    """Ends a compilation early."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact


def _by_trace(request: Request, source: Source, passes: Sequence[ModulePass], store: Store) -> Artifact:
    """Compile as far as the traces, look for the result, and go on if it is not there."""
    selections = [number for number, step in enumerate(passes) if isinstance(step, SelectKernels)]
    numbers = iter(range(len(passes)))
    key: str | None = None

    def look(_: ModulePass, module: ModuleOp) -> None:
        nonlocal key
        if selections == [next(numbers) - 1]:
            key = _ir_key(request, source, passes, [*kernel.kernels_of(module).values()])
            if found := find(store, key, request.target):
                raise _Hit(found)

    try:
        artifact = build_artifact(source, request.target, request.threads, passes, before_pass=look)
    except _Hit as hit:
        return hit.artifact
    keep(store, key, artifact)
    return artifact


def _ir_key(
    request: Request, source: Source, passes: Sequence[ModulePass], traced: Sequence[kernel.FuncOp] = ()
) -> str | None:
    try:
        return key_of("ir", ir_digest([source.module, *traced]), Spelling().of(passes), request.settings())
    except NoDigest:
        return None
