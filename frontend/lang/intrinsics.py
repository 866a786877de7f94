"""`lang.intrinsics`: LLVM's intrinsics, assembly and tensor cores. It follows the hardware, and so is not stable.

For `llvm` and `asm`, `result` is a dtype, a `(dtype, lanes)` pair for a vector, a list of those for several results, or
None. An argument is a run-time value, a pointer or a NumPy scalar. A Python number takes the first result's dtype, and
a bool is an `i1`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import kernel
from ...ir.attributes import scalar_type
from ...ir.builder import Scalar
from ...ir.builder.core import common_lanes
from .copies import commit_copies, copy_async, wait_for_copies
from .functions import lanes
from .hopper.barriers import Barrier, Barriers, barriers, cluster, cluster_barrier, in_block, named_barrier
from .hopper.panels import swizzled_shared
from .hopper.targets import has_wgmma
from .hopper.tma import TensorMap, async_fence, suits_tma, tensor_map, tma_load, tma_store, wait_for_stores
from .hopper.warpgroups import own_pairs, set_registers, wait_for_wgmma, warpgroup_matrix, wgmma
from .pipelines import Stages, stages
from .pointers import Pointer
from .ranks import communicate
from .state import builder
from .tensor_cores import load_matrices, mma, store_matrices
from .vectors import hold
from .warps import thread_builder

__all__ = [
    "Barrier",
    "Barriers",
    "Stages",
    "TensorMap",
    "asm",
    "async_fence",
    "barriers",
    "cluster",
    "cluster_barrier",
    "commit_copies",
    "communicate",
    "copy_async",
    "fast_exp2",
    "has_wgmma",
    "hold",
    "in_block",
    "llvm",
    "load_matrices",
    "mma",
    "named_barrier",
    "own_pairs",
    "pick_lanes",
    "set_registers",
    "stages",
    "store_matrices",
    "suits_tma",
    "swizzled_shared",
    "tensor_map",
    "tma_load",
    "tma_store",
    "wait_for_copies",
    "wait_for_stores",
    "wait_for_wgmma",
    "warpgroup_matrix",
    "wgmma",
]


def llvm(name: str, result: Any, *arguments: Any, elementwise: bool = False) -> Any:
    """Call an intrinsic, as in `llvm("llvm.ctpop", DType.int32, x)`.

    Set `elementwise` for one that has no effects and takes vectors too. A `foreach` that calls it is then vectorised.
    """
    if not isinstance(name, str) or not name.startswith("llvm."):
        raise FusileError(f'an intrinsic\'s name starts with "llvm.", as in "llvm.ctpop", but this is {name!r}')
    kinds, values = _kinds(result), list(arguments)
    if elementwise:
        if len(kinds) != 1 or any(isinstance(value, Pointer) for value in values):
            raise FusileError("an elementwise intrinsic has one result, and takes no pointers")
        dtype, values = kinds[0][0], [_operand(value, kinds) for value in values]
        count = common_lanes({kinds[0][1], *(value.lanes for value in values)})
        values = [builder().splat(x, count) if x.dtype.signless is dtype.signless else x for x in values]
        kinds = [(dtype, count)]
    return _call(
        kernel.IntrinsicOp, result, kinds, values, callee=name, effects=not elementwise, elementwise=elementwise
    )


def asm(template: str, constraints: str, result: Any, *arguments: Any, effects: bool = True) -> Any:
    """Inline assembly in LLVM's syntax, as in `asm("bswap $0", "=r,0", DType.uint32, x)`.

    With `effects=False`, it may be moved or removed. If it touches memory, end the constraints with `~{memory}`.
    """
    if not isinstance(template, str) or not isinstance(constraints, str):
        raise FusileError("asm takes a template and its constraints, as two strings")
    details = {"template": template, "constraints": constraints, "effects": effects}
    return _call(kernel.AsmOp, result, _kinds(result), arguments, **details)


def fast_exp2(value: Any) -> Scalar:
    """`ex2.approx.ftz`: a GPU's one instruction for `2 ** value` in float32. It is within 2 ulp, or 0 if subnormal."""
    into = thread_builder("intrinsics.fast_exp2")
    (power,) = into.unify([value])
    if power.dtype is not DType.float32:
        raise FusileError(f"fast_exp2 takes float32, not {power.dtype}; cast with astype first")
    result = power
    for lane in range(power.lanes):
        op = into.insert(kernel.FastExp2Op.make([into.lane(power, lane).ssa], [scalar_type(DType.float32)]))
        result = into.select(lanes(power.lanes) == lane, into.scalar(op.result, DType.float32), result)
    return result


def pick_lanes(first: Any, second: Any, numbers: Sequence[int]) -> Scalar:
    """A vector of the lanes with these numbers, which count through `first` and on through `second`."""
    into = builder()
    pair = into.unify([first, second])
    lanes(len(numbers))
    if min(pair[0].lanes, len(numbers)) < 2 or not all(type(n) is int and 0 <= n < 2 * pair[0].lanes for n in numbers):
        raise FusileError(f"pick_lanes takes two vectors, and two or more of their lanes' numbers, not {numbers}")
    return into.shuffle(pair[0], numbers, pair[1])


def _kinds(result: Any) -> list[tuple[DType, int]]:
    entries = result if isinstance(result, list) else [] if result is None else [result]
    pairs = [entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, 1) for entry in entries]
    for _, count in pairs:
        lanes(count)
    return [(DType.of(dtype), count) for dtype, count in pairs]


def _operand(value: Any, kinds: Sequence[tuple[DType, int]]) -> Scalar:
    into = builder()
    found = value.address if isinstance(value, Pointer) else into.operand(value)
    if isinstance(found, Scalar):
        return found
    if not isinstance(found, bool) and not kinds:
        raise FusileError(f"nothing tells the type of {value!r}; write it as a NumPy scalar, such as np.int32({value})")
    return into.cast(found, DType.bool if isinstance(found, bool) else kinds[0][0])


def _call(
    op_class: type[kernel.EscapeOp],
    result: Any,
    kinds: list[tuple[DType, int]],
    arguments: Sequence[Any],
    **details: Any,
) -> Any:
    into = builder()
    pointers = tuple(number for number, value in enumerate(arguments) if isinstance(value, Pointer)) or None
    operands = [_operand(value, kinds).ssa for value in arguments]
    op = into.insert(op_class.make(operands, [scalar_type(*kind) for kind in kinds], pointers=pointers, **details))
    values = [into.scalar(ssa, *kind) for ssa, kind in zip(op.results, kinds, strict=True)]
    return values if isinstance(result, list) else values[0] if values else None
