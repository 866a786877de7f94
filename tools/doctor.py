"""`fusile doctor`: what this machine has, and what to do about each thing that it lacks."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from .. import __version__
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..codegen.machine import host_target
from ..engine.cache.store import configured_store
from ..engine.loading import build_model
from ..engine.sources import import_source
from ..engine.starting import target_of
from ..frontend.graph.graph import Graph
from ..ir.types import TensorType
from ..runtime.devices import CPU, Accelerator, Device, gpu_of
from ..runtime.gpu import cuda_api
from ..simulator.device import Simulator

_PACKAGES = ("xdsl", "llvmlite", "numpy", "onnx", "cuda-bindings")
_FEATURES = ("avx2", "fma", "f16c", "avx512f", "avx512bf16", "avx512vnni", "neon", "dotprod", "sve")
_MEANWHILE = "Until then, Simulator() and --device sim run GPU code on the CPU."


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    advice: str = ""  # Only where something is wrong.

    def __str__(self) -> str:
        line = f"{'!!' if self.advice else 'ok'}  {self.subject:<11}{self.text}"
        return f"{line}\n{'':15}{self.advice}" if self.advice else line


def findings() -> Iterator[Finding]:
    yield Finding("Fusile", f"{__version__}, on Python {platform.python_version()}")
    yield from _packages()
    yield _cpu()
    yield _linker()
    yield _cache()
    yield _tried("Simulator", Simulator(), Simulator().target, "Report this as a fault in Fusile.")
    yield from _gpus()


def _packages() -> Iterator[Finding]:
    found: list[str] = []
    for name in _PACKAGES:
        try:
            found.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            yield Finding("Packages", f"{name} is not installed", f"Run `pip install {name}`.")
    yield Finding("Packages", ", ".join(found))


def _cpu() -> Finding:
    target = host_target()
    features = " ".join(name for name in _FEATURES if name in target.features) or "no vector extensions"
    text = f"{target.cpu}, {len(os.sched_getaffinity(0))} cores, {features}"
    if target.is_x86 and not {"avx2", "fma"} <= target.features:
        return Finding("CPU", text, "Without AVX2 and FMA models run slowly. In a virtual machine, pass them through.")
    return _tried("CPU", CPU(), text, "Report this as a fault in Fusile.")


def _linker() -> Finding:
    if path := shutil.which("cc"):
        return Finding("Linker", path)
    advice = "Models run without it. To link the output of `fusile compile`, install gcc or clang."
    return Finding("Linker", "there is no cc on the PATH", advice)


def _cache() -> Finding:
    try:
        store = configured_store()
    except FusileError as error:
        return Finding("Cache", str(error), "Correct the variable, or unset it.")
    if store is None:
        return Finding("Cache", "off")
    used = sum(status.st_size for _, status in store.entries())
    text = f"{store.folder}, {used / 2**20:.1f} of {store.limit / 2**20:.0f} MiB"
    folder = Path(store.folder).absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("Cache", text)
    return Finding("Cache", f"{text}; it cannot be written", "To keep compiled models, set FUSILE_CACHE_DIR.")


def _gpus() -> Iterator[Finding]:
    try:
        count = cuda_api.device_count()
    except FusileError as error:
        yield Finding("Driver", str(error), f"A GPU needs NVIDIA's driver 580 or later, and no toolkit. {_MEANWHILE}")
        return
    yield Finding("Driver", f"for CUDA {cuda_api.version_text(cuda_api.driver_version())}")
    if count == 0:
        yield Finding("GPU", "the driver finds none", f"Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_MEANWHILE}")
    for index in range(count):
        subject, advice = f"GPU {index}", "Check nvidia-smi, or use another GPU or Simulator()."
        try:
            driver = gpu_of(Accelerator(index)).driver
        except FusileError as error:
            yield Finding(subject, str(error), advice)
            continue
        sizes = f"{driver.memory_bytes / 2**30:.1f} GiB, {driver.shared_bytes // 1024} KiB of shared memory a block"
        yield _tried(subject, Accelerator(index), f"{driver.name}, sm_{driver.capability}, {sizes}", advice)


def _tried(subject: str, device: Device, text: str, advice: str) -> Finding:
    """The finding for a device, after it has compiled and run a small model."""
    graph, x = Graph("doctor", lambda x: x * x + 1, [TensorType(DType.float32, [5])]), np.arange(5, dtype=np.float32)
    try:
        (result,) = build_model(import_source(graph), target_of(device), 1, device=device).execute(x)
        if np.array_equal(result.to_numpy(), x * x + 1):
            return Finding(subject, f"{text}; runs a model")
        return Finding(subject, f"{text}; a model gives a wrong result", advice)
    except FusileError as error:
        return Finding(subject, f"{text}; a model fails: {error}", advice)
