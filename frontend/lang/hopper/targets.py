"""Which GPUs have which instructions."""

from __future__ import annotations

from typing import Any

from ....base.errors import FusileError
from ....ir.builder import Builder, Operand
from ..state import builder, current
from ..warps import thread_builder


def has_wgmma() -> bool:
    """Whether the target has `wgmma` and `set_registers`. Only sm_90a has."""
    return current().target.name == "sm_90a"


def hopper_builder(name: str) -> Builder:
    into, target = thread_builder(f"intrinsics.{name}"), current().target
    if target.capability < 90:
        raise FusileError(
            f"{name} needs sm_90 or later, but the target is {target.name}; test lang.target().capability"
        )
    return into


def require_count(name: str, number: Any, least: int, most: int) -> None:
    if type(number) is not int or not least <= number <= most:
        raise FusileError(f"{name} must be from {least} to {most} and known at compile time, not {number!r}")


def one_integer(name: str, number: Operand) -> Any:
    into = builder()
    if getattr(into.index(into.expression(number)), "lanes", 1) > 1:
        raise FusileError(f"{name} is one integer, not a vector")
    return into.index_operand(number)
