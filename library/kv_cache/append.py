"""Writing a step's keys and values into a cache."""

from __future__ import annotations

from typing import Any

from ...base import kv_cache as problems
from ...frontend.lang import api as lang


@lang.op("kv_cache.append")
def cache_append(keys: lang.Input, values: lang.Input, cache: lang.InOut, layer: lang.Input, slots: lang.Input) -> None:
    layers, _, page_count, _, page_size, _ = cache.shape

    def store(index: Any) -> None:
        token, head, element = index
        number, page, slot = layer[()], slots[token, 0], slots[token, 1]
        has_layer = lang.require((number >= 0) & (number < layers), problems.NO_SUCH_LAYER, number, layers)
        if has_layer & (page >= 0) & (page < page_count) & (slot >= 0) & (slot < page_size):
            cache[number, 0, page, head, slot, element] = keys[index]
            cache[number, 1, page, head, slot, element] = values[index]

    lang.foreach(keys.shape, store)
