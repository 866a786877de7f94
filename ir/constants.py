"""The contents of constant tensors, and their storage under a layout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..base.arrays import Array, aligned_zeros
from ..base.deferred import Deferred, derive, materialize
from ..base.errors import FusileError
from ..base.limits import MAX_INLINE_ELEMENTS
from .layout import Layout
from .types import TensorType


@dataclass(frozen=True, eq=False)
class Constant:
    """A constant's storage. A small one has no name and prints inline. A large one prints as its name.

    `array` is None for a name that was parsed without its weights file. It is deferred if it comes from `load_weights`.
    """

    array: Array | Deferred | None
    name: str | None = None

    @staticmethod
    def of(array: Array | Deferred, name: str) -> Constant:
        return Constant(array, name) if array.size > MAX_INLINE_ELEMENTS else Constant(materialize([array])[0].copy())

    def _identity(self) -> object:
        return self.name if self.name is not None else (self.storage.dtype.kind, self.storage.tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    @property
    def storage(self) -> Array:
        return materialize([self.contents])[0] if isinstance(self.contents, Deferred) else self.contents

    @property
    def contents(self) -> Array | Deferred:
        if self.array is None:
            raise FusileError(
                f"the constant {self.name!r} has no data: its IR needs the .safetensors file of the same name "
                "beside it, as Graph.save and `fusile compile --emit ir -o FILE` write"
            )
        return self.array

    def elements(self, tensor_type: TensorType) -> Array:
        """The tensor by logical coordinate."""
        shape = static_shape(tensor_type)
        if tensor_type.layout is None:
            return self.storage.reshape(shape)
        padded = _by_digit(self.storage.reshape(-1), tensor_type.layout).reshape(tensor_type.padded_shape)  # type: ignore
        return padded[tuple(map(slice, shape))]

    def deferred_elements(self, tensor_type: TensorType) -> Array | Deferred:
        """Like `elements`, but no file is read yet."""
        shape, layout = static_shape(tensor_type), tensor_type.layout
        if layout is None and self.contents.shape == shape:
            return self.contents
        recipe, dtype = ("unpack", str(layout)), tensor_type.dtype.numpy
        return derive(recipe, dtype, shape, lambda flat: Constant(flat).elements(tensor_type), [self.contents])


def static_shape(tensor_type: TensorType) -> tuple[int, ...]:
    return tuple(map(int, tensor_type.shape))


def packed(elements: Array | Deferred, layout: Layout) -> Array | Deferred:
    """Like `pack`, but no file is read yet."""
    return derive(("pack", str(layout)), elements.dtype, [int(layout.size)], partial(pack, layout=layout), [elements])


def pack(elements: Array, layout: Layout) -> Array:
    """The flat storage of `elements` under `layout`, with zeros in the padding."""
    bits = elements.view(f"u{elements.itemsize}")
    padding = [(0, int(extent) - size) for extent, size in zip(layout.extents, elements.shape, strict=True)]
    padded = np.pad(bits, padding) if any(after for _, after in padding) else bits
    storage = aligned_zeros((int(layout.size),), bits.dtype)
    digits = _by_digit(storage, layout)
    target, source = digits.squeeze(), padded.reshape(digits.shape).squeeze()
    is_run = target.ndim and target.strides[-1] == source.strides[-1] == bits.itemsize
    if is_run and (run := target.shape[-1] * bits.itemsize) in (2, 4, 8):  # NumPy is slow over so short an inner loop.
        target, source = target.view(f"u{run}"), source.view(f"u{run}")
    target[...] = source
    return storage.view(elements.dtype)


def _by_digit(storage: Array, layout: Layout) -> Array:
    """A view of flat storage with one axis for each digit of each coordinate, slowest first."""
    sizes, strides = zip(*(pair for mode in layout.modes for pair in reversed(mode.pairs)), strict=True)
    return strided_view(storage, [int(size) for size in sizes], [int(stride) for stride in strides])


def strided_view(flat: Array, shape: list[int], strides: list[int], start: int = 0) -> Array:
    # NumPy's stride tricks do not know bfloat16, so they see plain bytes.
    raw = flat[start:].view(f"V{flat.itemsize}")
    return as_strided(raw, shape, [stride * flat.itemsize for stride in strides]).view(flat.dtype)
