"""A safetensors file. Its library checks it, but would copy each tensor, so the bytes come from our own mapping."""

from __future__ import annotations

from typing import Any

from safetensors import SafetensorError, safe_open

from ...base.errors import FusileError
from ...base.mapped_file import MappedFile
from ...base.safetensors import DTYPES, table_of
from .weight import Unusable, Weight, weight_in_file


def read(file: MappedFile) -> tuple[dict[str, Weight | Unusable], dict[str, Any]]:
    """The tensors and the metadata."""
    try:
        with safe_open(file.opened_path, "numpy") as opened:
            metadata = opened.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise FusileError(f"{file.path} is cut short, or is not a safetensors file: {error}") from None
    table, start = table_of(file.bytes)

    def entry(name: str, dtype: str, shape: list[int], offset: int) -> Weight | Unusable:
        if dtype not in DTYPES:
            return Unusable(f"has the type {dtype}, which is not supported; the types are {', '.join(DTYPES)}")
        return weight_in_file(name, file, start + offset, DTYPES[dtype], shape)

    return {name: entry(name, x["dtype"], x["shape"], x["data_offsets"][0]) for name, x in table.items()}, metadata
