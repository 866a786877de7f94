"""`fusile bench`: a model's time, and each kernel's against the machine's peaks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import ops
from ..base.arrays import Array
from ..base.exported import is_library_name
from ..engine.model import Model
from ..engine.session import InferenceSession
from ..engine.sources import import_source
from ..engine.starting import target_of
from ..engine.timing.kernel_times import kernel_seconds, steps_run
from ..engine.timing.measure import FEWEST_SAMPLES, check_timeable, measure
from ..engine.timing.peaks import Peaks
from ..engine.timing.report import input_lines, kernel_lines
from ..engine.timing.roofline import rows_of
from ..engine.timing.typical_inputs import typical_inputs
from ..frontend.graph.graph import Graph
from ..ir import graph
from ..ir.types import TensorType
from ..runtime.devices import GpuDevice, gpu_of

_MOST_PROFILED_CALLS = 200


def bench(
    session: InferenceSession,
    source: Any,
    shapes: Mapping[str, Sequence[int]],
    given: Mapping[str, Array],
    sizes: Mapping[str, int],
    seconds: float,
    trace: str | None,
) -> Iterator[str]:
    """The report's lines, each as soon as it is known."""
    check_timeable(session.devices[0])
    model = session.load(source, input_shapes=shapes or None)
    inputs = typical_inputs(model, _graph_of(model, source, shapes), given, sizes)
    yield f"Device: {_machine(session)}"
    yield from input_lines(model.input_names, inputs)
    whole = measure(model, *inputs.tensors, seconds=seconds, warmup=seconds / 4)
    count = min(max(int(seconds / max(whole.median, 1e-9)), FEWEST_SAMPLES), _MOST_PROFILED_CALLS)
    calls, profile = kernel_seconds(model, inputs.tensors, count)
    if trace is not None:
        profile.save(trace)
    yield f"One call: {whole}\n"
    if model.kernels and not model._artifact.steps:
        yield "An exported library does not time its kernels. To see them, give the model that it was made from."
        return
    peaks = Peaks(session)
    as_run = dataclasses.replace(model._artifact, steps=steps_run(profile))
    rows = rows_of(as_run, [tensor.shape for tensor in inputs.tensors], calls, peaks)
    yield from kernel_lines(rows, whole, peaks)


def _graph_of(model: Model, source: Any, shapes: Mapping[str, Sequence[int]]) -> graph.FuncOp:
    if isinstance(source, str) and is_library_name(source):  # A library has no graph, so make one with its inputs.
        types = [TensorType(port.dtype, port.shape, port.name) for port in model._artifact.inputs]
        source = Graph("inputs", lambda *_: ops.constant(np.zeros(1)), types)
    return graph.function_of(import_source(source, shapes).module)


def _machine(session: InferenceSession) -> str:
    (device,), threads = session.devices, session.num_threads
    if isinstance(device, GpuDevice):
        return gpu_of(device).driver.name
    return f"CPU ({target_of(device).cpu}), {threads} thread{'s' * (threads != 1)}"
