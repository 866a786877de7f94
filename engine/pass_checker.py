"""Finding the first pass that changes what a graph computes, by interpreting the graph before and after each."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..base.arrays import Array
from ..base.errors import FusileError, InternalError, suggest
from ..codegen.machine import host_target
from ..ir import graph, host
from ..ir.attributes import BufferAttr, type_of
from ..ir.interpreter import interpret
from ..ir.module import new_context
from ..ir.pinning import pinned_symbols
from ..runtime.tensor import Tensor
from .lone_ops import LoneOps
from .pass_runner import explaining, passes_in, run_pass
from .providers import Provider
from .rounding import Jittery, distance
from .sample_inputs import Sample, samples_for
from .sources import Source, import_source

_JITTERY_RUNS = 32
_MOST_ITERATIONS = 1000  # On random inputs a loop may never end.
_MARGIN = 2  # An element may move this many times as far as any jittery run took it.

Results = list[tuple[str, Array]]  # The outputs and then the buffers, each with how a message names it.


def check_passes(
    source: Any, pipeline: Iterable[ModulePass] | None = None, inputs: Mapping[str, Any] | None = None
) -> list[str]:
    """Raise a `FusileError` that names the first graph pass to change an output or a buffer by more than rounding.

    `source` and `pipeline` are as for `session.load`. `inputs` gives arrays by name, and the others are random.
    Returns the names of the passes that were checked: those before `bufferize`, which ends graph IR.
    """
    imported = import_source(source)
    passes = passes_in(pipeline)
    checker = PassChecker(imported, {} if inputs is None else inputs)
    context = new_context(Provider(host_target(), imported.custom_ops))
    for step in passes:
        run_pass(step, imported.module, context)
        if not checker.check_after(step):
            break
    return checker.finish()


class PassChecker:
    """Watches the source's module, which the caller runs passes on."""

    def __init__(self, source: Source, inputs: Mapping[str, Any]) -> None:
        if len(found := [op for op in source.module.ops if isinstance(op, graph.FuncOp)]) != 1:
            raise FusileError(f"checking passes needs graph IR with one graph.func, but this has {len(found)}")
        self._module, self._before = source.module, source.module.clone()
        self._run_custom = LoneOps(source.custom_ops)
        self._checked: list[str] = []
        self._problems: dict[Hashable, FusileError] = {}  # By the inputs' shapes, for the last values tried.
        given = _given_arrays(found[0], inputs)
        self._most_iterations = math.inf if len(given) == len(found[0].block.args) else _MOST_ITERATIONS
        with explaining("cannot check the passes, since no inputs could be made"):
            self._samples = list(samples_for(found[0], given, self._runs))
        if all(sample.is_degenerate for sample in self._samples):
            problem = next(iter(self._problems.values()))
            hint = "" if len(inputs) == len(found[0].block.args) else "\nIf it needs particular inputs, give them."
            raise FusileError(f"cannot check the passes, since the graph does not run: {problem}{hint}")
        self._results = [self._interpret(self._module, sample.inputs) for sample in self._samples]
        arrays = [array for results in self._results for _, array in results if array.size]
        if arrays and all(np.all(array != array) for array in arrays):
            raise FusileError("cannot check the passes, since every result is NaN; give inputs that suit the graph")

    def check_after(self, step: ModulePass) -> bool:
        """Compare the module with what it was before the pass. False once it is past graph IR."""
        if not graph.functions_of(self._module) and any(isinstance(op, host.ProgramOp) for op in self._module.ops):
            return False
        for number, sample in enumerate(self._samples):
            try:
                after = self._interpret(self._module, sample.inputs)
            except FusileError as error:
                change = f"the graph no longer runs: {error}"
            else:
                change = self._change(sample, self._results[number], after)
                self._results[number] = after
            if change:
                raise FusileError(
                    f"the pass {step.name!r} changed the result: {change}\nThis is on {sample.description}."
                )
        self._before = self._module.clone()
        self._checked.append(step.name)
        return True

    def finish(self) -> list[str]:
        """The names of the passes that were checked."""
        if not self._checked:
            raise FusileError("there is no graph pass to check")
        return self._checked

    def _runs(self, inputs: Sequence[Array]) -> bool:
        try:
            self._interpret(self._module, inputs)
        except InternalError:
            raise
        except FusileError as error:
            self._problems[tuple(array.shape for array in inputs)] = error
            return False
        return True

    def _interpret(self, module: ModuleOp, inputs: Sequence[Array], jitter_seed: int | None = None) -> Results:
        function = graph.function_of(module)
        names, arrays = function.inputs.data, [np.array(array, order="C") for array in inputs]
        try:
            if jitter_seed is None:
                outputs = interpret(module, arrays, self._run_custom, self._most_iterations)
            else:
                declared = {name: type_of(x).shape for name, x in zip(names, function.block.args, strict=True)}
                sizes: Any = pinned_symbols(declared, {name: x.shape for name, x in zip(names, arrays, strict=True)})
                jittery = Jittery(sizes, self._run_custom, jitter_seed)
                # A loop that waits for an exact result may never get it.
                jittery.iterations_left = min(self._most_iterations, 100 * _MOST_ITERATIONS)
                outputs = jittery.run_block(function.block, arrays)
        except (LookupError, ValueError) as error:  # The verifier does not prove that an index map stays in bounds.
            raise FusileError(f"{type(error).__name__}: {error}") from error
        buffers = [x.index for x in function.block.args if isinstance(x.type, BufferAttr)]
        return [
            *((f"output {name!r}", array) for name, array in zip(function.outputs.data, outputs, strict=True)),
            *((f"buffer {names[number]!r}", arrays[number]) for number in buffers),
        ]

    def _change(self, sample: Sample, before: Results, after: Results) -> str | None:
        was, now = ([f"{name}: {x.dtype}{list(x.shape)}" for name, x in results] for results in (before, after))
        if was != now:
            return f"it gave {', '.join(was)}, and now gives {', '.join(now)}"
        gaps = [distance(old, new) for (_, old), (_, new) in zip(before, after, strict=True)]
        if not any(gap.any() for gap in gaps):
            return None
        allowances = self._allowances(sample, gaps)
        for (name, old), (_, new), gap, allowed in zip(before, after, gaps, allowances, strict=True):
            if len(wrong := np.argwhere(gap > allowed)):
                at = tuple(wrong[0].tolist())
                slack = f", where rounding explains a change of {allowed[at]:.1e}" if allowed[at] else ""
                count = f"; {len(wrong)} of its {gap.size} elements changed" if gap.size > 1 else ""
                return f"{name} at {list(at)} was {old[at]!s} and is now {new[at]!s}{slack}{count}"
        return None

    def _allowances(self, sample: Sample, gaps: Sequence[Array]) -> list[Array]:
        """How far rounding can move each element. The search ends early once that explains all the gaps."""
        exact = self._interpret(self._before, sample.inputs)
        allowances = [np.zeros(gap.shape) for gap in gaps]
        for seed in range(_JITTERY_RUNS):
            try:
                jittered = self._interpret(self._before, sample.inputs, seed)
            except FusileError:
                continue  # An index that was computed from floats left its range.
            for allowed, (_, first), (_, second) in zip(allowances, exact, jittered, strict=True):
                if first.shape == second.shape:  # Rounding may also move a size that comes from data.
                    np.maximum(allowed, _MARGIN * distance(first, second), out=allowed)
            if all(np.all(gap <= allowed) for gap, allowed in zip(gaps, allowances, strict=True)):
                break
        return allowances


def _given_arrays(function: graph.FuncOp, inputs: Mapping[str, Any]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        raise FusileError(f"inputs must be a dict of names and arrays, but it is a {type(inputs).__name__}")
    declared = dict(zip(function.inputs.data, map(type_of, function.block.args), strict=True))
    arrays = {name: x.to_numpy() if isinstance(x, Tensor) else np.asarray(x) for name, x in inputs.items()}
    for name, array in arrays.items():
        if name not in declared:
            hint = suggest(str(name), declared) or f"; it takes {list(declared)}"
            raise FusileError(f"the model has no input {name!r}{hint}")
        if array.dtype != declared[name].dtype.numpy:
            raise FusileError(f"input {name!r} must be {declared[name]}, but it is {array.dtype}{list(array.shape)}")
    return arrays
