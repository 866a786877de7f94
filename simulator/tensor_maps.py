"""The simulator's `cuTensorMapEncodeTiled`. It refuses what the driver's manual forbids, and says why."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..base.errors import FusileError
from ..base.tensor_maps import MAX_BOX_SIZE, MAX_TENSOR_MAP_RANK, TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, TMA_ALIGNMENT
from .core.state import BOX_BITS, STEP_SHIFT, TENSOR_MAP_MARK, TensorMap

INVALID_VALUE, NOT_SUPPORTED = 1, 801

_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # By CUtensorMapDataType. The packed types come after these.
_FIRST_FLOAT, _FIRST_TF32, _DATA_TYPES, _SWIZZLES = 6, 11, 16, 7
_NAN_FILL = 0x7FF77FF77FF77FF7  # A NaN in every float type.


class Refusal(FusileError):
    """With the code that the driver's function returns."""

    def __init__(self, message: str, code: int = INVALID_VALUE) -> None:
        super().__init__(f"cannot encode a tensor map: {message}")
        self.code = code


@dataclass
class _Request:
    data_type: int
    address: int
    sizes: list[int]
    strides: list[int]
    box: list[int]
    steps: list[int]
    interleave: int
    swizzle: int
    promotion: int
    fill: int

    def problems(self) -> Iterator[str]:
        element, alignment = _ELEMENT_BYTES[self.data_type], 32 if self.interleave == 2 else TMA_ALIGNMENT
        if self.interleave > 2 or self.swizzle >= _SWIZZLES or self.promotion > 3 or self.fill > 1:
            yield "its interleave, swizzle, L2 promotion or fill is none of those that there are"
        if self.interleave and len(self.sizes) < 3:
            yield "an interleaved tensor needs a rank of at least 3"
        if self.interleave == 2 and self.swizzle != 1:
            yield "an interleave of 32 bytes needs the swizzle of 32 bytes"
        if not self.address or self.address % alignment:
            yield f"the tensor's address must be a multiple of {alignment} other than 0, but it is {self.address:#x}"
        if not all(1 <= size <= 2**32 for size in self.sizes):
            yield f"the tensor's sizes must be from 1 to 2**32, but they are {self.sizes}"
        if any(stride % alignment or stride >= 2**40 for stride in self.strides):
            yield f"the strides must be multiples of {alignment} bytes below 2**40, but they are {self.strides}"
        if not all(1 <= size <= MAX_BOX_SIZE for size in self.box):
            yield f"the box's sizes must be from 1 to {MAX_BOX_SIZE}, but they are {self.box}"
        if not all(1 <= step <= 8 for step in self.steps):
            yield f"the element strides must be from 1 to 8, but they are {self.steps}"
        row = self.box[0] * element * (not self.interleave)
        if row % TMA_ALIGNMENT:
            yield f"a row of the box must be a multiple of {TMA_ALIGNMENT} bytes, but it has {row}"
        if self.swizzle and row > (span := 16 << min(self.swizzle, 3)):
            yield f"a row of the box has {row} bytes, which is more than the swizzle's {span}"
        if self.fill and self.data_type < _FIRST_FLOAT:
            yield "only floats can be filled with NaN"

    def write(self, encoded: TensorMap) -> None:
        ctypes.memset(encoded.address, 0, TENSOR_MAP_BYTES)
        encoded.mark, encoded.start, encoded.rank = TENSOR_MAP_MARK, self.address, len(self.sizes)
        encoded.swizzle, encoded.fill = self.swizzle and 16 << self.swizzle, _NAN_FILL * self.fill
        strides = [_ELEMENT_BYTES[self.data_type], *self.strides]
        for axis, (count, step) in enumerate(self.walks()):
            encoded.sizes[axis], encoded.strides[axis] = self.sizes[axis], strides[axis]
            encoded.box |= (count | step - 1 << STEP_SHIFT) << axis * BOX_BITS

    def walks(self) -> list[tuple[int, int]]:
        """How many elements a copy takes along each axis, and how far apart. The innermost step is ignored."""
        return [(-(-size // step), step) for size, step in zip(self.box, [1, *self.steps[1:]], strict=True)]


def encode(
    capability: int,
    shared_bytes: int,
    destination: int | None,
    data_type: int,
    rank: int,
    address: int | None,
    *rest: Any,
) -> None:
    """The arguments from `destination` on are `base.tensor_maps.ENCODER_ARGUMENTS`."""
    sizes, strides, box, steps, *modes = rest
    if capability < 90:
        raise Refusal(f"they need sm_90 or later, but the simulated GPU is sm_{capability}", NOT_SUPPORTED)
    if not destination or destination % TENSOR_MAP_ALIGNMENT:
        raise Refusal(f"the map's own address must be a multiple of {TENSOR_MAP_ALIGNMENT} other than 0")
    if not 1 <= rank <= MAX_TENSOR_MAP_RANK:
        raise Refusal(f"the rank must be from 1 to {MAX_TENSOR_MAP_RANK}, but it is {rank}")
    if not (sizes and strides and box and steps):
        raise Refusal("one of its arrays is NULL")
    if data_type >= _DATA_TYPES:
        raise Refusal(f"there is no data type {data_type}")
    if data_type >= len(_ELEMENT_BYTES):
        raise Refusal("the simulator lacks the packed data types", NOT_SUPPORTED)
    request = _Request(data_type, address or 0, sizes[:rank], strides[: rank - 1], box[:rank], steps[:rank], *modes)
    if problem := next(request.problems(), None):
        raise Refusal(problem)
    if (size := math.prod(count for count, _ in request.walks()) * _ELEMENT_BYTES[data_type]) > shared_bytes:
        raise Refusal(f"the box has {size} bytes, but a block's shared memory has {shared_bytes}")
    if request.interleave or request.swizzle > 3 or data_type >= _FIRST_TF32:
        raise Refusal("the simulator lacks interleaving, rounding to tf32, and Blackwell's swizzles", NOT_SUPPORTED)
    if request.swizzle and request.box[0] * _ELEMENT_BYTES[data_type] != 16 << request.swizzle:
        raise Refusal("the simulator lacks boxes whose rows are narrower than their swizzle", NOT_SUPPORTED)
    request.write(TensorMap(destination))
