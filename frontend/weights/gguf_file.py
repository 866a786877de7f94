"""A GGUF file, through the `gguf` package's reader."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, GGUFEndian, GGUFReader, GGUFValueType, ReaderField

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.encodings import Encoding
from ...base.errors import FusileError
from ...base.mapped_file import MappedFile
from .weight import Unusable, Weight, weight_in_file

_PLAIN = {
    "F32": DType.float32, "F16": DType.float16, "BF16": DType.bfloat16, "F64": DType.float64,
    "I8": DType.int8, "I16": DType.int16, "I32": DType.int32, "I64": DType.int64,
}  # fmt: skip
_QUANTIZED = ("Q8_0", "Q4_0", "Q4_K", "Q6_K")
_TYPE_NAMES = {each.value: each.name for each in GGMLQuantizationType}


def read(file: MappedFile) -> tuple[dict[str, Weight | Unusable], dict[str, Any]]:
    """The tensors and the metadata."""
    try:
        reader = _Reader(file)
    except EOFError:
        raise FusileError(f"{file.path} is cut short or damaged: its header runs past its end") from None
    except (ValueError, KeyError, OverflowError, RecursionError) as error:
        raise FusileError(f"{file.path} is not a valid GGUF file: {error}") from None
    entries = {field.name: _entry(file, int(reader.data_offset), field) for field in reader.tensor_fields}
    if len(entries) < len(reader.tensor_fields):
        raise FusileError(f"{file.path} is not a valid GGUF file: two tensors have the same name")
    names = list(reader.fields)[len(reader.fields) - len(reader.values) :]  # The first are the header's own counts.
    return entries, dict(zip(names, reader.values, strict=True))


def _entry(file: MappedFile, start: int, field: ReaderField) -> Weight | Unusable:
    sizes, (number,), (offset,) = (part.tolist() for part in field.parts[-3:])
    kind, shape = _TYPE_NAMES.get(number, f"number {number}"), sizes[::-1]
    if kind in _PLAIN:
        dtype, encoding = _PLAIN[kind], None
    elif kind in _QUANTIZED:
        dtype, encoding = DType.uint8, kind.lower()
        try:
            shape = [*shape[:-1], Encoding.named(encoding).bytes_for(shape[-1] if shape else 1)]
        except FusileError as error:
            return Unusable(f"is misshapen: {error}")
    else:
        known = ", ".join([*_QUANTIZED, *_PLAIN])
        return Unusable(f"has the quantization type {kind}, which is not supported; the types are {known}")
    if (size := math.prod(shape) * dtype.itemsize) and (end := start + offset + size) > len(file):
        raise FusileError(
            f"{file.path} is cut short or damaged: it has {len(file):,} bytes, but {field.name!r} ends at {end:,}"
        )
    return weight_in_file(field.name, file, start + offset, dtype, shape, encoding)


class _Reader(GGUFReader):
    """The package's own reader takes seconds over a vocabulary, and refuses a file for one tensor of a new type."""

    def __init__(self, file: MappedFile) -> None:
        self._file = file
        self.values: list[Any] = []
        super().__init__(file.opened_path)

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        if offset + np.dtype(dtype).itemsize * int(count) > len(self._file):
            raise EOFError
        return super()._get(offset, dtype, count, override_order)

    def _build_fields(self, offs: int, count: int) -> int:
        if self.endianess is not GGUFEndian.LITTLE:
            raise FusileError(f"{self._file.path} is big-endian; convert it with `gguf-convert-endian FILE little`")
        return super()._build_fields(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Array], list[int], list[Any]]:
        kind = GGUFValueType(raw_type)
        (value,), end = self._values_at(orig_offs, kind, 1)
        self.values.append(value)
        if kind is GGUFValueType.ARRAY:
            return end - orig_offs, [], [], [kind]
        return super()._get_field_parts(orig_offs, raw_type)

    def _values_at(self, offset: int, kind: GGUFValueType, count: int) -> tuple[list[Any], int]:
        """So many values of one kind, and the offset after them."""
        if kind in self.gguf_scalar_to_np:
            numbers = self._get(offset, self.gguf_scalar_to_np[kind], count)
            return numbers.tolist(), offset + numbers.nbytes
        file, values = self._file, []
        for _ in range(count):
            if kind is GGUFValueType.ARRAY:
                inner, length = self._get(offset, np.uint32).item(), self._get(offset + 4, np.uint64).item()
                value, offset = self._values_at(offset + 12, GGUFValueType(inner), length)
            else:
                start = offset + 8
                if (offset := start + int.from_bytes(file[offset:start], "little")) > len(file):
                    raise EOFError
                value = file[start:offset].decode(errors="surrogateescape")  # A token may be part of a character.
            values.append(value)
        return values, offset

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        self.tensor_fields = fields
