"""What `graph.attention` means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusileError
from .. import graph, scalar_numpy
from ..locations import describe


def attend(op: graph.AttentionOp, operands: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """One sequence at a time, with all of its scores at once, in float64."""
    q, k, v, *extras = operands
    given: dict[str, Array] = dict(zip(op.get("given") or (), extras, strict=True))
    result = np.zeros(shape)
    if not result.size:
        return scalar_numpy.cast(result, op.type.dtype)
    try:
        if "layer" in given:
            layer = int(_inside(given["layer"], len(k), "layer"))
            k, v = k[layer], v[layer]
        for number in range(len(given["offsets"]) - 1 if "offsets" in given else len(q)):
            queries, out = (_rows(x, given, "offsets", number) for x in (q, result))
            keys, values = (_keys(x, given, number, queries.shape[1], op.get("window")) for x in (k, v))
            mask = given["mask"][number, :, :, : keys.shape[1]] if "mask" in given else None
            out[...] = _attend_sequence(op, queries, keys, values, mask)
    except FusileError as error:
        raise FusileError(f"{describe(op)}: {error}") from None
    return scalar_numpy.cast(result, op.type.dtype)


def _inside(indices: Array, count: int, noun: str) -> Array:
    if (bad := indices[(indices < 0) | (indices >= count)]).size:
        raise FusileError(f"there is no {noun} {bad.flat[0]} among the keys' {count}")
    return indices


def _rows(x: Array, given: Mapping[str, Array], name: str, number: int) -> Array:
    """A view of one sequence, as `[heads, length, size]`."""
    if name not in given:
        return x[_inside(np.array(number), len(x), "page").item()]
    offsets = given[name]
    if offsets[0] != 0 or offsets[-1] != len(x) or (offsets[1:] < offsets[:-1]).any():
        raise FusileError(f"{name} must rise from 0 to the number of tokens, {len(x)}, but it is {offsets.tolist()}")
    return x[offsets[number] : offsets[number + 1]].swapaxes(0, 1)


def _keys(x: Array, given: Mapping[str, Array], number: int, queries: int, window: int | None) -> Array:
    """One sequence's keys or values. In a cache, those that no query sees need no page, and are zeros."""
    if "lengths" not in given:
        return _rows(x, given, "key_offsets", number)
    length, page_size = int(given["lengths"][number]), x.shape[2]
    pages = given["pages"][number] if "pages" in given else np.array([number])
    if not 0 <= length <= len(pages) * page_size:
        raise FusileError(f"a sequence cannot have {length} keys, where there is room for {len(pages) * page_size}")
    first = length if not queries else 0 if window is None else max(length - queries - window + 1, 0)
    page, slot = np.divmod(np.arange(first, length), max(page_size, 1))
    seen = x[_inside(pages[page], len(x), "page"), :, slot].swapaxes(0, 1)
    return np.pad(seen, [(0, 0), (first, 0), (0, 0)])


def _attend_sequence(op: graph.AttentionOp, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
    (heads, queries, size), (key_heads, keys, _) = q.shape, k.shape
    k, v = (np.repeat(x.astype(np.float64), heads // key_heads, axis=0) for x in (k, v))
    scale = op.get("scale")
    scores = q.astype(np.float64) @ k.swapaxes(1, 2) * (max(size, 1) ** -0.5 if scale is None else scale)
    if mask is not None:
        fill = -np.inf if op.get("fill") is None else op.get("fill")
        if mask.dtype == bool:
            scores = np.where(mask, scores, fill)
        else:  # Rounded, since a mask such as -1e9 swallows the scores of a row that it hides whole.
            scores = (scores + mask.astype(np.float64)).astype(op.type.dtype.accumulator.numpy)
            if op.rounds is not None:
                scores = np.where(abs(mask) < op.LARGE_BIAS, scores, scores.astype(mask.dtype))
            scores = scores.astype(np.float64)
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    is_seen = ((behind >= 0) | (op.causal is None)) & (abs(behind) < (op.get("window") or np.inf))
    scores = np.where(is_seen, scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    gives_zeros = {None: total == 0, "none": False, "nan": ~np.isfinite(total) | (total == 0)}[op.get("guard")]
    return np.where(gives_zeros, 0, weights / total) @ v
