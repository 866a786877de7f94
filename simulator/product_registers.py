"""Finding the registers whose use must be checked against the wgmmas in flight: their own, and copies of those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from .ptx import Instruction


def is_product(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("wgmma.mma_async")


def is_plain_move(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("mov.") and "{" not in instruction.operands


def product_registers(
    instructions: Sequence[Instruction], registers_of: Callable[[Instruction], list[list[int]]]
) -> set[int]:
    """`registers_of` gives the registers in each of an instruction's operands."""
    found: set[int] = set()
    copies: dict[int, list[int]] = defaultdict(list)
    for instruction in instructions:
        if is_product(instruction):
            vectors = registers_of(instruction)[: instruction.operands.count("{")]
            found.update(register for vector in vectors for register in vector)
        elif is_plain_move(instruction) and len(operands := registers_of(instruction)) == 2:
            for source in operands[1]:
                copies[source] += operands[0]
    unvisited = list(found)
    while unvisited:
        new = set(copies[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found
