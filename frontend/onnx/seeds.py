"""The keys of a model's random nodes. A compiled model keeps no state, so they come from one more input."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from ...base.dtypes import DType
from ...ir.expr import Dim
from ..graph.elementwise import astype
from ..graph.noise import subkey
from ..graph.value import TensorValue

RANDOM_OPERATORS = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)


def seed_name(taken: Collection[str]) -> str:
    name = "random_seed"
    while name in taken:
        name += "_"
    return name


class Seeds:
    def __init__(self) -> None:
        self.input: TensorValue | None = None
        self._unseeded = itertools.count(2**32)  # After the bits of every float32.
        self._iterations: list[Dim] = []

    @contextmanager
    def in_iteration(self, number: Dim) -> Iterator[None]:
        """Around a loop's body, so that each iteration draws afresh."""
        self._iterations.append(number)
        try:
            yield
        finally:
            self._iterations.pop()

    def key_for(self, seed: float | None) -> TensorValue:
        """Nodes with equal `seed` attributes draw alike, as in ONNX Runtime. Any others are independent."""
        assert self.input is not None
        stream = next(self._unseeded) if seed is None else int.from_bytes(struct.pack(">f", seed), "big")
        key = astype(self.input, DType.uint64)
        for number in (0, stream, *self._iterations):
            key = subkey(key, number)
        return key
