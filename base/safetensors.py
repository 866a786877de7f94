"""The safetensors format: an 8-byte length, a JSON table of that length, then the tensors' bytes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, densified
from .dtypes import DType
from .errors import FusileError
from .files import refuse_lfs_pointer, write_atomically

_CODES = {
    dtype: {DType.bool: "BOOL", DType.bfloat16: "BF16"}.get(dtype, f"{dtype.name[0].upper()}{dtype.bits}")
    for dtype in DType
}
_MARK = {"written_by": "fusile"}
DTYPES = {code: dtype for dtype, code in _CODES.items()}


def save(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write the arrays. A file that is already there is replaced only if Fusile wrote it."""
    if path.exists() and not _is_ours(path):
        raise FusileError(f"{path} holds other weights, which would be lost; choose another name")
    table: dict[str, object] = {"__metadata__": _MARK}
    contents: list[memoryview] = []
    offset = 0
    # The widest elements go first, which keeps every tensor aligned.
    for name, array in sorted(arrays.items(), key=lambda entry: -entry[1].itemsize):
        span = [offset, offset := offset + array.nbytes]
        table[name] = {"dtype": _CODES[DType.of(array.dtype)], "shape": array.shape, "data_offsets": span}
        contents.append(densified(array).reshape(-1).view(np.uint8).data)
    header = json.dumps(table).encode()
    header += b" " * (-len(header) % 8)
    write_atomically(path, [len(header).to_bytes(8, "little"), header, *contents])


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return json.dumps(_MARK).encode() in file.read(256)
    except OSError:
        return False


def table_of(raw: Array) -> tuple[dict[str, Any], int]:
    """From a file's bytes: each tensor's entry, and the place that their offsets count from."""
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    table = json.loads(raw[8:start].tobytes())
    table.pop("__metadata__", None)
    return table, start


def load(path: Path) -> dict[str, Array]:
    try:
        raw = np.fromfile(path, np.uint8)
        refuse_lfs_pointer(raw[:64].tobytes(), path)
        table, start = table_of(raw)
        return {
            name: raw[start:][slice(*entry["data_offsets"])].view(DTYPES[entry["dtype"]].numpy).reshape(entry["shape"])
            for name, entry in table.items()
        }
    except OSError as error:
        raise FusileError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FusileError(f"{path} is cut short, or is not a safetensors file") from None
