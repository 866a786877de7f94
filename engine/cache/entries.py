"""An artifact as bytes: an 8-byte length, that much JSON, then the code and the arrays, each on a cache line."""

from __future__ import annotations

import dataclasses
import importlib
import json
from typing import Any

import numpy as np

from ...base.arrays import Array, densified
from ...base.deferred import keys_by_id
from ...base.dtypes import DType
from ...base.limits import ALIGNMENT
from ...base.target import Target
from ..artifact import Artifact
from .store import Piece, Store
from .weights import find_weight, reference_to


def encode(artifact: Artifact) -> tuple[list[Piece], dict[str, list[Piece]]]:
    """Its entry, and the entries of its shared weights by key. The target is left out, since it is part of the key."""
    shared, weights = keys_by_id(), dict[str, list[Piece]]()
    blobs: list[Piece] = []
    end = 0

    def span_of(blob: Piece) -> list[int]:
        nonlocal end
        start, padding = end, bytes(-len(blob) % ALIGNMENT)
        blobs.extend((blob, padding))
        end += len(blob) + len(padding)
        return [start, start + len(blob)]

    def described(value: Any) -> Any:
        match value:
            case None | str() | int() | float():
                return value
            case list():
                return [*map(described, value)]
            case tuple():
                return {"tuple": [*map(described, value)]}
            case DType():
                return {"dtype": value.name}
            case Target():
                return {"target": None}
            case bytes():
                return {"bytes": span_of(value)}
            case np.ndarray() if id(value) in shared:
                return {"weight": reference_to(shared[id(value)], value, weights)}
            case np.ndarray():
                span = span_of(densified(value).reshape(-1).view(np.uint8).data)
                return {"array": [span, DType.of(value.dtype).name, value.shape]}
        fields = [described(getattr(value, field.name)) for field in dataclasses.fields(value)]
        return {"dataclass": [type(value).__module__, type(value).__name__, fields]}

    table = json.dumps(described(artifact)).encode()
    table += b" " * (-(8 + len(table)) % ALIGNMENT)
    return [len(table).to_bytes(8, "little"), table, *blobs], weights


def decode(content: Array, target: Target, store: Store) -> Artifact:
    """The arrays are views of `content`, but for shared weights."""
    table_end = 8 + int.from_bytes(content[:8].tobytes(), "little")
    blobs = content[table_end:]

    def rebuilt(tagged: dict[str, Any]) -> Any:
        ((kind, value),) = tagged.items()
        match kind:
            case "tuple":
                return tuple(value)
            case "dtype":
                return DType[value]
            case "target":
                return target
            case "bytes":
                return blobs[slice(*value)].tobytes()
            case "weight":
                return find_weight(store, *value)
            case "array":
                span, dtype, shape = value
                return blobs[slice(*span)].view(DType[dtype].numpy).reshape(shape)
        module, name, fields = value
        return getattr(importlib.import_module(module), name)(*fields)

    return json.loads(content[8:table_end].tobytes(), object_hook=rebuilt)
