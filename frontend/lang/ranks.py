"""Calls between ranks, from an op's own code. The library's collectives and `fusile.shmem` are made of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...base.errors import FusileError
from ...base.ranks import Call
from ...ir import kernel
from .pointers import Pointer
from .state import builder


def communicate(call: Call, words: Mapping[int, Any]) -> None:
    """Make one of `base.ranks`' calls, with an integer or a pointer for each of these words. The rest are 0."""
    into = builder()
    if into.in_task or into.mask is not None:
        raise FusileError("other ranks can be called only from an op's own code, not from a parallel loop or a kernel")
    values = [x.address if isinstance(x, Pointer) else x for x in words.values()]
    if any(getattr(value, "lanes", 1) > 1 for value in values):
        raise FusileError("a call between ranks takes single numbers, not vectors")
    operands = [into.index_operand(value) for value in values]
    into.insert(kernel.CommunicateOp.make(operands, call=call.name.lower(), words=tuple(map(int, words))))
