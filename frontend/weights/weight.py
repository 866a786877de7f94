"""Named tensors that stay in their files until a model needs them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ...base.arrays import Array, aligned_zeros
from ...base.deferred import Deferred, materialize
from ...base.dtypes import DType
from ...base.encodings import Encoding
from ...base.errors import FusileError, suggest
from ...base.integers import is_integer
from ...base.limits import MAX_INTERMEDIATE_RANK, MAX_TENSOR_BYTES
from ...base.mapped_file import MappedFile
from .groups import blocks_of_groups

if TYPE_CHECKING:
    from ..graph.value import TensorValue

# So many elements are quantized at a time, so that a weight is never held as floats.
_QUANTIZED_AT_ONCE = 1 << 18


class Weight:
    """A tensor from `load_weights`. Any function in `ops` takes it as a constant, and copies nothing.

    `shape` and `dtype` are those of its numbers, so a quantized weight is `float32`, and has an `encoding`.
    """

    def __init__(self, name: str, stored: Deferred, encoding: str | None = None) -> None:
        self.name, self.encoding, self._stored = name, encoding, stored
        self.dtype = DType.float32 if encoding else DType.of(stored.dtype)
        self.shape: tuple[int, ...] = stored.shape
        if encoding:
            self.shape = (*stored.shape[:-1], Encoding.named(encoding).elements_in(stored.shape[-1]))

    @staticmethod
    def from_numpy(array: Any, name: str = "weight") -> Weight:
        """A copy of an array, which graphs share as they do a weight from a file."""
        if not isinstance(array, np.ndarray):
            raise FusileError(f"the weight {name!r} must be a NumPy array, not a {type(array).__name__}")
        return Weight(name, Deferred.copy_of(array.astype(DType.of(array.dtype).numpy, copy=False)))

    @staticmethod
    def from_codes(codes: Any, scales: Any, zero_points: Any, *, bits: int, name: str = "weight") -> Weight:
        """The quantized weight `(codes - zero_points) * scales`, with a scale for each group of a row's codes.

        `codes` are integers `[..., k]`, from 0 to 15 or from -128 to 127 for 4 or 8 `bits`. `scales` are
        `[..., groups]`, and the integer `zero_points` broadcast to that.
        """
        try:
            blocks, encoding = blocks_of_groups(np.asarray(codes), np.asarray(scales), np.asarray(zero_points), bits)
        except (FusileError, ValueError) as error:
            raise FusileError(f"cannot make the weight {name!r}: {error}") from None
        return Weight(name, Deferred.copy_of(blocks), encoding.name)

    def __repr__(self) -> str:
        return f"<Weight {self.name!r} {self.encoding or self.dtype}{list(self.shape)}>"

    def __deepcopy__(self, _: object) -> Weight:
        return self  # Nothing in it changes.

    def __copy__(self) -> Weight:
        return self

    def __reduce__(self) -> NoReturn:
        raise FusileError(f"the weight {self.name!r} cannot be pickled; call load_weights in the other process")

    def to_numpy(self) -> Array:
        """Its numbers: a read-only view of the file, or a new array if it is quantized."""
        (stored,) = materialize([self._stored])
        return Encoding.named(self.encoding).decode(stored) if self.encoding else stored.view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.to_numpy(), dtype, copy=copy)

    def quantize(self, encoding: str) -> Weight:
        """The nearest weight in an encoding such as `"q8_0"`. The work is done when a model needs it."""
        try:
            target = Encoding.named(encoding)
            if target.name == self.encoding:
                return self
            if not self.dtype.is_float or not self.shape:
                raise FusileError(f"it must be rows of floats, but it is {self.dtype}{list(self.shape)}")
            shape = (*self.shape[:-1], target.bytes_for(self.shape[-1]))
            target.encode(np.zeros(target.block_size, np.float32))  # Some can only be read.
        except FusileError as error:
            raise FusileError(f"cannot quantize {self.name!r}: {error}") from None

        def encoded(stored: Array) -> Array:
            blocks = aligned_zeros(shape, np.dtype(np.uint8))
            if blocks.size:
                self._encode(stored.reshape(-1, stored.shape[-1]), target, blocks.reshape(-1, shape[-1]))
            return blocks

        recipe = "quantize", self.encoding, target.name
        return Weight(self.name, Deferred(recipe, np.dtype(np.uint8), shape, encoded, [self._stored]), target.name)

    def shard(self, axis: int, part: range) -> Weight:
        """Some rows or columns, such as this rank's `distributed.share`. Nothing else of the weight is read or held.

        Along the last axis of a quantized weight, the part must be whole blocks.
        """
        if not is_integer(axis) or not -len(self.shape) <= axis < len(self.shape):
            raise FusileError(f"cannot shard {self!r}: it has no axis {axis!r}")
        axis = int(axis) % len(self.shape)
        if not isinstance(part, range) or part.step != 1 or not 0 <= part.start <= part.stop <= self.shape[axis]:
            raise FusileError(f"cannot shard {self!r}: expected a range within {self.shape[axis]}, not {part!r}")
        if len(part) == self.shape[axis]:
            return self
        start, stop = part.start, part.stop
        if self.encoding and axis == len(self.shape) - 1:
            encoding = Encoding.named(self.encoding)
            if start % encoding.block_size or stop % encoding.block_size:
                raise FusileError(f"cannot shard {self!r}: {part} cuts a block of {encoding.block_size} columns")
            start, stop = encoding.bytes_for(start), encoding.bytes_for(stop)
        whole, picked = self._stored, (*[slice(None)] * axis, slice(start, stop))
        shape = (*whole.shape[:axis], stop - start, *whole.shape[axis + 1 :])
        cut = Deferred(("shard", axis, start, stop), whole.dtype, shape, lambda stored: stored[picked], [whole])
        return Weight(self.name, cut, self.encoding)

    def _encode(self, rows: Array, target: Encoding, blocks: Array) -> None:
        step = max(_QUANTIZED_AT_ONCE // self.shape[-1], 1)
        try:
            for part in (slice(start, start + step) for start in range(0, len(rows), step)):
                floats = Encoding.named(self.encoding).decode(rows[part]) if self.encoding else rows[part]
                blocks[part] = target.encode(floats)
        except FusileError as error:
            raise FusileError(f"cannot quantize {self.name!r}: {error}") from None

    @property
    def T(self) -> TensorValue:
        """In a graph: `ops.constant(weight).T`."""
        return self._in_graph().T

    @property
    def mT(self) -> TensorValue:
        """In a graph: `ops.constant(weight).mT`."""
        return self._in_graph().mT

    def __getitem__(self, key: Any) -> TensorValue:
        """In a graph: `ops.constant(weight)[key]`."""
        return self._in_graph()[key]

    __iter__ = None  # Python would index it without end.

    def _in_graph(self) -> TensorValue:
        from ..graph.creation import constant

        return constant(self)


@dataclass(frozen=True)
class Unusable:
    """A tensor that is an error to ask for, though the rest of its file is good."""

    reason: str


def weight_in_file(
    name: str, file: MappedFile, offset: int, dtype: DType, shape: Sequence[int], encoding: str | None = None
) -> Weight | Unusable:
    if len(shape) > MAX_INTERMEDIATE_RANK or math.prod(filter(None, shape)) * dtype.itemsize > MAX_TENSOR_BYTES:
        return Unusable(f"is misshapen: no tensor can have the shape {list(shape)}")
    return Weight(name, Deferred.in_file(file, offset, dtype.numpy, shape), encoding)


class MissingWeight(FusileError, KeyError):
    __str__ = FusileError.__str__  # A KeyError would put the message in quotes.


class Weights(Mapping[str, Weight]):
    """What `load_weights` gives: a read-only mapping from names to weights, and the file's `metadata` as a dict."""

    def __init__(self, path: Path, entries: Mapping[str, Weight | Unusable], metadata: dict[str, Any]) -> None:
        self._path, self._entries, self.metadata = path, entries, metadata

    def __repr__(self) -> str:
        return f"<Weights of {self._path}: {len(self)} tensors>"

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Weight:
        if (entry := self._entries.get(name)) is None:
            example = f"; its names are like {next(iter(self))!r}" if self else ""
            raise MissingWeight(f"{self._path} has no weight {name!r}{suggest(str(name), self) or example}")
        if isinstance(entry, Unusable):
            raise FusileError(f"{self._path}: the weight {name!r} {entry.reason}")
        return entry

    def require(self, name: str, shape: Sequence[int]) -> Weight:
        """The weight of this name, which must have this shape."""
        if not isinstance(shape, list | tuple):
            raise FusileError(f"the shape of {name!r} must be a list of sizes, not {shape!r}")
        if (weight := self[name]).shape != tuple(shape):
            raise FusileError(
                f"{self._path}: the weight {name!r} has shape {list(weight.shape)}, but {list(shape)} is required"
            )
        return weight
