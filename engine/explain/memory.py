"""Layouts and the workspace, in words that the text and the page share."""

from __future__ import annotations

from collections import defaultdict

from ...ir import host, kernel
from ...ir.attributes import type_of
from ...ir.expr import SIZE_HINT, Dim, estimate, format_dim, maximum, substitute, symbols_of
from ...ir.types import TensorType


def byte_count(tensor: TensorType) -> Dim:
    return tensor.storage_size * tensor.dtype.itemsize


def format_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def constants_summary(constants: list[TensorType]) -> str:
    packed = sum(each.layout is not None for each in constants)
    size = format_bytes(sum(estimate(byte_count(each)) for each in constants))
    return f"{counted(len(constants), 'constant')} of {size}" + (f", {packed} packed" if packed else "")


def layouts(program: host.ProgramOp) -> dict[str, list[int]]:
    """Each layout other than row-major, and the numbers of the launches that use it."""
    found: dict[str, list[int]] = defaultdict(list)
    for number, launch in enumerate(program.launches, 1):
        for value in launch.operands:
            if (tensor := type_of(value)).layout is not None:
                when = "compile" if isinstance(value.owner, host.ConstantOp) else "run"
                numbers = found[f"{tensor} as {tensor.layout}, packed at {when} time"]
                numbers += [number] * (number not in numbers[-1:])
    return found


def workspace(program: host.ProgramOp, threads: int) -> tuple[str, list[str]]:
    """The size in a sentence, and the size of each slot. The tensors in a slot are never alive together."""
    sentence, slots = _planned(program, threads)
    cells: dict[int, dict[str, None]] = defaultdict(dict)
    for op in program.walk():
        if isinstance(op, host.ResizeOp) and isinstance(cell := op.cell.owner, host.CellOp):
            cells[cell.get("number")][format_dim(byte_count(type_of(op.result)))] = None
    if cells:
        sentence += f"; and {counted(len(cells), 'cell')}, allocated as the model runs"
    return sentence, [*slots, *(f"a cell for {' or '.join(sizes)} bytes" for sizes in cells.values())]


def _planned(program: host.ProgramOp, threads: int) -> tuple[str, list[str]]:
    total = sum(op.size.data for op in program.block.ops if isinstance(op, host.WorkspaceOp))
    slots: dict[Dim, Dim] = defaultdict(int)
    for op in program.block.ops:
        if isinstance(op, host.SliceOp):
            slots[op.offset.data] = maximum(slots[op.offset.data], byte_count(type_of(op.result)))
    if total == 0:
        return "none", []
    on_threads = substitute(total, {kernel.THREADS.atom: threads})  # type: ignore[union-attr]
    sentence = format_bytes(estimate(on_threads))
    if on_threads != total:
        sentence += f" on {counted(threads, 'thread')}"
    if names := [each.name for each in symbols_of(on_threads)]:
        sentence += f" if {' = '.join(names)} = {SIZE_HINT}"
    return f"{sentence}, in {counted(len(slots), 'slot')}", [f"{format_dim(size)} bytes" for size in slots.values()]
