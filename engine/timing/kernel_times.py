"""The time of each of a model's steps, over many calls."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...library.peak_kernels import dawdle
from ...runtime.devices import GpuDevice
from ...runtime.tensor import Tensor
from ..artifact import KernelInfo
from ..context import DeviceContext
from ..model import Model
from .profile import Profile
from .recorder import Span

_LONGEST_DELAY_SECONDS = 0.05


def kernel_seconds(model: Model, inputs: Sequence[Any], calls: int) -> tuple[list[list[float]], Profile]:
    """For each call the seconds of each of `steps_run`, and the profile that they come from."""
    tensors = model._on_device(inputs)
    give_head_start = _head_start(model, tensors) if isinstance(model.device, GpuDevice) else lambda: None
    with Profile() as profile:
        for _ in range(calls):
            give_head_start()
            model.execute(*tensors)
    names = [step.name for step in steps_run(profile)]
    alike = [spans for spans in _kernels_by_call(profile) if [span.name for span in spans] == names]
    return [[span.seconds for span in spans] for spans in alike] or [[] for _ in range(calls)], profile


def steps_run(profile: Profile) -> list[KernelInfo]:
    """By the first call. With a buffer that decides a branch, other calls may run others."""
    return [KernelInfo(span.name, span.ops) for spans in _kernels_by_call(profile)[:1] for span in spans]


def _kernels_by_call(profile: Profile) -> list[list[Span]]:
    return [] if profile._recorder is None else profile._recorder.kernels_by_call()


def _head_start(model: Model, inputs: Sequence[Tensor]) -> Callable[[], None]:
    """A GPU that keeps up with the host would wait between events, and a short kernel would seem to take that long.

    So the GPU is held back for as long as the host needs to enqueue a whole call.
    """
    context, word = DeviceContext(model.device), Tensor.from_numpy(np.zeros(1, np.float32)).to(model.device)
    with Profile():
        model.execute(*inputs)  # The first call sets the profile up.
        start = time.perf_counter()
        model.execute(*inputs)
        rounds = int(min(time.perf_counter() - start, _LONGEST_DELAY_SECONDS) * 1e9)
    return lambda: context.enqueue_function(dawdle, word, rounds, grid_dim=1, block_dim=1)
