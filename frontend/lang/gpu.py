"""Kernels that run on a grid of GPU threads."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError, error_at_caller
from ...base.limits import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID
from ...ir import kernel as dialect
from ...ir.builder import Index, Scalar
from ...ir.expr import Expr
from ...ir.layout import Layout
from .calls import converted
from .declaration import Declaration
from .lists import TensorList
from .mutation import forbid_mutation
from .refs import Ref, ref_type
from .state import Grid, builder, current, in_thread, is_tracing


class Kernel:
    """The code of one thread of a grid. `lang.launch` runs it in an op, and a `DeviceContext` by itself."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function, self._declaration = function, Declaration(function)
        self.name: str = getattr(function, "__name__", "kernel")
        self.__doc__ = function.__doc__

    def __repr__(self) -> str:
        return f"<Kernel {self.name!r}>"

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        """In another kernel, run this one's code in place."""
        if not is_tracing() or current().grid is None:
            raise error_at_caller(f"{self.name} is a GPU kernel; run it with lang.launch or with enqueue_function")
        return converted(self._function)(*arguments, **parameters)


def kernel(function: Callable[..., None]) -> Kernel:
    """Make a function a GPU kernel. It takes tensors, lists of tensors and numbers, then compile-time parameters.

    Annotate each tensor as `lang.Input`, `lang.Output` or `lang.InOut`, and a list as `list[lang.Input]` or the like.
    """
    if not callable(function):
        raise error_at_caller("lang.kernel takes no arguments: write @lang.kernel")
    return Kernel(function)


def launch(
    code: Kernel | Callable[..., None],
    *arguments: Any,
    grid_dim: Index | Sequence[Index],
    block_dim: Index | Sequence[Index],
    shared_mem_bytes: Index = 0,
    **parameters: Any,
) -> None:
    """In an op for a GPU, run a kernel or a plain function on `grid_dim` blocks of `block_dim` threads.

    Each is one to three sizes. `shared_mem_bytes` is the size of `lang.dynamic_shared`.
    """
    require_gpu("lang.launch")
    function = code._function if isinstance(code, Kernel) else code
    if not callable(function):
        raise FusileError(f"launch takes a @lang.kernel first, but got {code!r}")
    if builder().in_task:
        raise FusileError("a launch cannot be inside a kernel or a parallel loop")
    grid, block = _three(grid_dim, "grid_dim", MAX_GRID), _three(block_dim, "block_dim", MAX_BLOCK)
    if isinstance(threads := math.prod(block), int) and not 1 <= threads <= MAX_BLOCK_THREADS:  # pyright: ignore
        raise FusileError(f"the block has {threads} threads, but a GPU takes 1 to {MAX_BLOCK_THREADS}")
    given = [TensorList(each) if _is_list_of_tensors(each) else each for each in arguments]

    def thread(*indices: Index) -> None:
        with in_thread(Grid(grid, block, indices[:3], indices[3:], shared_mem_bytes)):
            if converted(function)(*given, **parameters) is not None:
                raise FusileError("a kernel stores its results, and returns nothing")

    with forbid_mutation([function]):
        builder().independent_loop(dialect.GridOp, [*grid, *block], thread)


def _is_list_of_tensors(value: Any) -> bool:
    return type(value) is list and bool(value) and all(isinstance(each, Ref) for each in value)


def _three(sizes: Any, name: str, limits: Sequence[int]) -> list[Index]:
    given = list(sizes) if isinstance(sizes, tuple | list) else [sizes]
    if not 1 <= len(given) <= 3 or not all(isinstance(size, Scalar | Expr | numbers.Integral) for size in given):
        raise FusileError(f"{name} must be an integer or a tuple of up to three, not {sizes!r}")
    indices = [builder().index(builder().expression(size)) for size in given]
    for axis, size, limit in zip("xyz", indices, limits, strict=False):
        if isinstance(size, int) and not 0 <= size <= limit:
            unit = "blocks" if name == "grid_dim" else "threads"
            raise FusileError(f"{name} has {size} {unit} along {axis}, but a GPU takes at most {limit}")
    return [*indices, 1, 1][:3]


def require_gpu(what: str) -> None:
    if not current().target.is_gpu:
        raise FusileError(f"{what} needs a GPU, but the target is {current().target.name}; test lang.target().is_gpu")


def running_grid(what: str) -> Grid:
    """The launch that is being traced, for something that only its threads have."""
    require_gpu(what)
    if (grid := current().grid) is None:
        raise FusileError(f"{what} only works in a kernel that lang.launch or enqueue_function runs")
    return grid


class _Axes:
    def __init__(self, name: str, meaning: str) -> None:
        self._name, self.__doc__ = name, meaning

    def _along(self, axis: int) -> Any:
        return getattr(running_grid(f"lang.{self._name}"), self._name)[axis]

    x = property(lambda self: self._along(0))
    y = property(lambda self: self._along(1))
    z = property(lambda self: self._along(2))


thread_idx = _Axes("thread_idx", "In a GPU kernel, the thread's place in its block: `.x`, `.y` and `.z`.")
block_idx = _Axes("block_idx", "In a GPU kernel, the block's place in the grid: `.x`, `.y` and `.z`.")
block_dim = _Axes("block_dim", "In a GPU kernel, the threads of a block along `.x`, `.y` and `.z`.")
grid_dim = _Axes("grid_dim", "In a GPU kernel, the blocks of the grid along `.x`, `.y` and `.z`.")


def shared(dtype: DType, shape: Sequence[Index], layout: Layout | None = None) -> Ref:
    """In a GPU kernel, uninitialised memory that the block's threads share. Its size may depend on shapes."""
    running_grid("lang.shared")
    return Ref(builder().insert(dialect.SharedOp.make([], [ref_type(dtype, shape, layout)])).result, "shared memory")


def dynamic_shared(dtype: DType) -> Ref:
    """In a GPU kernel, the launch's `shared_mem_bytes` as a vector of `dtype`. Every call gives the same memory."""
    size = running_grid("lang.dynamic_shared").shared_bytes
    if isinstance(size, int) and size <= 0:
        raise FusileError("dynamic_shared has no memory; launch the kernel with shared_mem_bytes=")
    declared = ref_type(dtype, [size // DType.of(dtype).itemsize], None)
    return Ref(builder().insert(dialect.SharedOp.make([], [declared], aliased=True)).result, "shared memory")
