"""The weights of cached models. Each has an entry of its own in each layout, whichever models use it.

One that is still a view of its file has none.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...base.arrays import Array
from ...base.deferred import held, hold
from ...base.dtypes import DType
from ...base.mapped_file import MappedFile
from ...base.weight_memory import weight_copy
from .digests import key_of
from .store import Piece, Store


class WeightIsGone(Exception):
    """Then the model's own entry is of no use."""


def reference_to(key: str, array: Array, entries: dict[str, list[Piece]]) -> list[Any]:
    """What `find_weight` needs, as JSON. The entry that it needs, if any, is added to `entries`."""
    if (place := MappedFile.place_of(array)) is None:
        entries[key_of("weight", key)] = [array.reshape(-1).view(np.uint8).data]
    return [key, DType.of(array.dtype).name, array.shape, place and [place[0].key, place[1], array.nbytes]]


def find_weight(store: Store, key: str, dtype: str, shape: list[int], place: list[Any] | None) -> Array:
    if (array := held(key)) is not None:
        return array
    if place is None and (content := store.read(key_of("weight", key))) is not None:
        raw = weight_copy(content)
    elif place is not None and (file := MappedFile.with_key(place[0])) is not None:
        raw = file.bytes[place[1] :][: place[2]]
    else:
        raise WeightIsGone
    return hold(key, raw.view(DType[dtype].numpy).reshape(shape))
