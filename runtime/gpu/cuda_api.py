"""Finding NVIDIA's driver, and turning its return codes into errors."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from ...base.errors import FusileError
from .driver import OutOfMemory

OLDEST_DRIVER = 13000  # What cuda-python 13 needs.

_BROKEN = (
    "A kernel has failed, perhaps an earlier one, and this process can no longer use the GPU. "
    "Run it on Simulator() to get the kernel's line"
)
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": "Check nvidia-smi and CUDA_VISIBLE_DEVICES",
    "CUDA_ERROR_NOT_INITIALIZED": "A forked process cannot use its parent's GPU; start it with 'spawn'",
    "CUDA_ERROR_STUB_LIBRARY": "Take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "Restart the machine, to load the driver that is installed",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "Install a newer NVIDIA driver",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "Launch fewer threads in a block",
    "CUDA_ERROR_ILLEGAL_ADDRESS": _BROKEN,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _BROKEN,
    "CUDA_ERROR_ILLEGAL_INSTRUCTION": _BROKEN,
    "CUDA_ERROR_LAUNCH_FAILED": _BROKEN,
}


@cache
def bindings() -> Any:
    """`cuda.bindings.driver`, whose import is too slow for a program that never asks for a GPU."""
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise FusileError(f"cuda-python cannot be imported ({error}); run `pip install cuda-python`") from None


def driver_version() -> int:
    """The newest CUDA that the driver supports, as in 13000 for 13.0."""
    try:
        return checked(bindings().cuDriverGetVersion)
    except (RuntimeError, OSError):
        raise FusileError("the NVIDIA driver (libcuda.so.1) is not installed") from None


def device_count() -> int:
    """Start the driver, or raise the reason why it cannot be used."""
    if (version := driver_version()) < OLDEST_DRIVER:
        raise FusileError(
            f"the NVIDIA driver is for CUDA {version_text(version)}, but Fusile needs CUDA "
            f"{version_text(OLDEST_DRIVER)} (driver 580) or later"
        )
    checked(bindings().cuInit, 0)
    return checked(bindings().cuDeviceGetCount)


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    """The first of a call's results after its return code, if it has any."""
    try:
        code, *results = function(*arguments)
    except (ValueError, KeyError) as error:  # A code that is newer than the bindings.
        raise FusileError(f"{function.__name__} failed with an unknown code: {error}") from None
    if code:
        raise failure(code, function.__name__)
    return results[0] if results else None


def failure(code: int, what: str) -> FusileError:
    cu = bindings()
    known = next((each for each in cu.CUresult if each == code), None)
    if known is None:
        return FusileError(f"{what} failed with CUDA error {code}")
    unexplained, meaning = cu.cuGetErrorString(known)
    message = f"{what} failed with {known.name}" + ("" if unexplained else f": {meaning.decode()}")
    if known.name in _ADVICE:
        message += f". {_ADVICE[known.name]}"
    return (OutOfMemory if known.name == "CUDA_ERROR_OUT_OF_MEMORY" else FusileError)(message)
