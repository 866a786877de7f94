"""Compiling a `lang.kernel` by itself, with no graph and no host program."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..base.dtypes import DType
from ..base.target import Target
from ..codegen.escape_trial import check_escapes
from ..codegen.gpu.launches import DeviceModule, type_for
from ..codegen.gpu.tensor_maps import TensorMap, tensor_maps_in
from ..codegen.machine import MachineCode
from ..frontend.lang.gpu import Kernel, launch
from ..frontend.lang.lists import TensorTable
from ..frontend.lang.positions import definition_of, locating_errors, locator
from ..frontend.lang.refs import InOut, Input, Output
from ..frontend.lang.state import tracing
from ..ir import kernel
from ..ir.attributes import RefAttr, scalar_type
from ..ir.builder import Builder
from ..ir.expr import Dim, Expr, evaluate, symbol
from ..ir.locations import located
from ..ir.module import new_context
from ..ir.types import TensorType
from ..passes.pipeline import kernel_pipeline
from .pass_runner import run_pass
from .providers import Provider

_GRID = [symbol(f"#grid.{axis}") for axis in "xyz"]
_SHARED_BYTES = symbol("#shared_mem_bytes")


@dataclass(frozen=True)
class Argument:
    """What the code depends on: a `kind` of "tensor", "list" or "number", and for the first two a rank."""

    kind: str
    dtype: DType
    rank: int = 0
    weak: bool = False  # A Python number, which takes the type that it meets.


@dataclass(frozen=True)
class CompiledKernel:
    """The entry takes each argument in turn, then `shared_mem_bytes`, and last the tensor maps. All sizes are i64s.

    A tensor is its address and then its sizes. A list is the address of a table and then its length; the table has a
    row of i64s for each tensor, with its address and its sizes. A number is its value.
    """

    ptx: str
    name: str
    cluster: int
    tensor_maps: Sequence[tuple[int, TensorMap]]  # Each with the position of its tensor among the arguments.
    _sizes: Sequence[Expr]
    _shared_bytes: Dim

    @property
    def fixed_shared_bytes(self) -> int | None:
        return self._shared_bytes if isinstance(self._shared_bytes, int) else None

    def shared_bytes(self, sizes: Sequence[int]) -> int:
        """The dynamic shared memory to launch with, given the sizes among the parameters, `shared_mem_bytes` too."""
        return self.value_of(self._shared_bytes, sizes)

    def value_of(self, dim: Dim, sizes: Sequence[int]) -> int:
        return int(evaluate(dim, {x.atom: n for x, n in zip(self._sizes, sizes, strict=True)}))  # type: ignore[misc]


def compile_kernel(
    code: Kernel, arguments: Sequence[Argument], parameters: Mapping[str, Any], block: Sequence[int], target: Target
) -> CompiledKernel:
    declared = code._declaration.arguments
    types = [_type_of(argument, each.name) for argument, each in zip(arguments, declared, strict=True)]
    function = _trace(code, arguments, types, parameters, block, target)
    module, context = ModuleOp([function]), new_context(Provider(target))
    for step in kernel_pipeline():
        run_pass(step, module, context, verify_ours=False)
    check_escapes([function], target)

    (grid,) = [op for op in function.block.ops if isinstance(op, kernel.GridOp)]
    sizes = [[size for size in tensor.shape if isinstance(size, Expr)] for tensor in types]
    keys: list[Any] = []
    for value, own_sizes in zip(function.block.args, sizes, strict=True):
        keys += [value, *(size.atom for size in own_sizes)]
    device, maps = DeviceModule(target), tensor_maps_in(grid)
    keys += [_SHARED_BYTES.atom, *maps]
    entry = device.add_entry(function.title.data, grid, {key: type_for(key) for key in keys})
    entry.values |= {size.atom: entry.register(f"nctaid.{axis}") for size, axis in zip(_GRID, "xyz", strict=True)}
    entry.emit_body([op for op in function.block.ops if op is not grid])
    all_sizes = [*(size for own_sizes in sizes for size in own_sizes), _SHARED_BYTES]
    ptx, placed = MachineCode(device.llvm, target).assembly(), [(function.block.args.index(x.ref), x) for x in maps]
    return CompiledKernel(ptx, device.entry_names[0], entry.cluster, placed, all_sizes, entry.shared.dynamic_bytes)


def _type_of(argument: Argument, name: str) -> TensorType:
    if argument.kind == "list":
        return TensorType(DType.int64, [f"len({name})", 1 + argument.rank])
    return TensorType(argument.dtype, [f"{name}.shape[{axis}]" for axis in range(argument.rank)])


def _trace(
    code: Kernel,
    arguments: Sequence[Argument],
    types: Sequence[TensorType],
    parameters: Mapping[str, Any],
    block_dim: Sequence[int],
    target: Target,
) -> kernel.FuncOp:
    is_number = [argument.kind == "number" for argument in arguments]
    block = Block(
        arg_types=[scalar_type(x.dtype) if plain else RefAttr.new(x) for x, plain in zip(types, is_number, strict=True)]
    )
    builder = Builder(block)
    builder.locate = locator(code.name, code._function)

    def seen_by_kernel(argument: Argument, declared: Any, value: Any) -> Any:
        if argument.kind == "number":
            return builder.scalar(value, argument.dtype, weak=argument.weak)
        if argument.kind == "list":
            return TensorTable(Input(value, declared.name, False), argument.dtype, is_input=declared.role == "Input")
        if declared.role == "Input":
            return Input(value, declared.name, False)
        return (Output if declared.role == "Output" else InOut)(value, declared.name)

    with tracing(builder, target), locating_errors(f"{code.name}: "):
        values = list(map(seen_by_kernel, arguments, code._declaration.arguments, block.args))
        settings = code._declaration.bind_parameters(parameters)
        launch(
            functools.partial(code._function, **settings),
            *values,
            grid_dim=_GRID,  # pyright: ignore[reportArgumentType]
            block_dim=block_dim,
            shared_mem_bytes=builder.index(_SHARED_BYTES),
        )
    builder.drop_abandoned()
    function = kernel.FuncOp.make(body=block, title=kernel.unused_title(ModuleOp([]), code.name))
    return located(function, definition_of(code.name, code._function))
