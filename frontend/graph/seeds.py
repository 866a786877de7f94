"""The keys of an imported model's random operators. A compiled model keeps no state, so they come from an input."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from ...base.dtypes import DType
from ...ir import graph
from ...ir.expr import Dim
from ...ir.types import TensorType
from .elementwise import astype
from .noise import subkey
from .primitives import add_op, store_constant
from .value import TensorValue


def seed_type(taken: Collection[str]) -> TensorType:
    name = "random_seed"
    while name in taken:
        name += "_"
    return TensorType(DType.int64, [], name)


class Seeds:
    def __init__(self) -> None:
        self._input: TensorValue | None = None
        self._unseeded = itertools.count(2**32)  # After the bits of every float32.
        self._iterations: list[Dim] = []

    def come_from(self, seed: TensorValue) -> None:
        """An input of `seed_type`, which gets the default 0."""
        self._input = seed
        add_op(graph.DefaultOp.make([seed._ssa], data=store_constant(np.zeros((), np.int64), "random_seed")))

    @contextmanager
    def in_iteration(self, number: Dim) -> Iterator[None]:
        """Around a loop's body, so that each iteration draws afresh."""
        self._iterations.append(number)
        try:
            yield
        finally:
            self._iterations.pop()

    def next_key(self, seed: float | None = None) -> TensorValue:
        """Operators with an equal `seed` of their own draw alike, as in ONNX Runtime. Any others are independent."""
        assert self._input is not None
        stream = next(self._unseeded) if seed is None else int.from_bytes(struct.pack(">f", seed), "big")
        key = astype(self._input, DType.uint64)
        for number in (0, stream, *self._iterations):
            key = subkey(key, number)
        return key
