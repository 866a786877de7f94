"""Kernels that run on a grid of GPU threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...base.errors import FusileError
from .declaration import Declaration
from .state import current


class Kernel:
    """The code of one thread of a grid. `lang.launch` runs it."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._declaration = function, Declaration(function)
        self.__doc__ = function.__doc__


def kernel(function: Callable[..., None]) -> Kernel:
    """Make a function a GPU kernel, for an op to launch where `lang.target().is_gpu`."""
    return Kernel(function)


def _not_on_a_cpu(what: str) -> FusileError:
    return FusileError(f"{what} needs a GPU, but the target is {current().target.name}; test lang.target().is_gpu")


def launch(code: Kernel, *arguments: Any, grid_dim: Any, block_dim: Any, **parameters: Any) -> None:
    """Run a kernel on `grid_dim` blocks of `block_dim` threads. On a CPU target it is an error."""
    raise _not_on_a_cpu("lang.launch")


class _Axes:
    def __init__(self, name: str, meaning: str) -> None:
        self._name, self.__doc__ = name, meaning

    def _read(self) -> Any:
        raise _not_on_a_cpu(f"lang.{self._name}")

    x = y = z = property(_read)


thread_idx = _Axes("thread_idx", "In a GPU kernel, the thread's place in its block: `.x`, `.y` and `.z`.")
block_idx = _Axes("block_idx", "In a GPU kernel, the block's place in the grid.")
block_dim = _Axes("block_dim", "In a GPU kernel, the size of a block.")
