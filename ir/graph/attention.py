"""Attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, result_def, traits_def, var_operand_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import MAX_TENSOR_BYTES
from ..attributes import LiteralAttr, TensorAttr, type_of
from ..expr import Dim, floordiv, format_shape, maximum, minimum, mod, product
from ..types import TensorType
from .anchors import AnchorOp


def attention_type(
    q: TensorType,
    k: TensorType,
    v: TensorType,
    *extras: TensorType,
    given: Sequence[str] = (),
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    fill: float | None = None,
    guard: str | None = None,
    rounds: bool = False,
) -> TensorType:
    """What attention gives. `given` names the extra operands."""
    known = AttentionOp.EXTRAS
    if not isinstance(given, tuple) or given != tuple(n for n in known if n in given) or len(given) != len(extras):
        raise FusileError(f"each extra operand needs one of the names {', '.join(known)}, in that order")
    if window is not None and not (type(window) is int and 1 <= window < MAX_TENSOR_BYTES):
        raise FusileError(f"the window must be a positive number of keys, not {window!r}")
    if scale is not None and not (type(scale) is float and math.isfinite(scale)):
        raise FusileError(f"the scale must be a finite float, not {scale!r}")
    if guard not in (None, "none", "nan"):
        raise FusileError(f'the guard must be "none" or "nan", not {guard!r}')
    named = dict(zip(given, extras, strict=True))
    if fill is not None and not (
        type(fill) is float and fill < 0 and "mask" in named and named["mask"].dtype is DType.bool
    ):
        raise FusileError(f"a fill must be a negative float and needs a mask of bools, but it is {fill!r}")
    if rounds and not ("mask" in named and named["mask"].dtype.is_float):
        raise FusileError("only a mask of floats can round the scores")
    _check_heads(q, k, v, named)
    _check_sequences(q, k, named)
    return TensorType(q.dtype, (*q.shape[:-1], v.shape[-1]))


def _check_heads(q: TensorType, k: TensorType, v: TensorType, named: dict[str, TensorType]) -> None:
    if not all(x.dtype.is_float and x.dtype.bits <= q.dtype.accumulator.bits for x in (q, k, v)):
        raise FusileError(f"expected floats, with float64 keys or values only for float64 queries: {q}, {k} and {v}")
    query_rank, key_rank = 4 - ("offsets" in named), 4 - ("key_offsets" in named) + ("layer" in named)
    if (q.rank, k.rank, v.rank) != (query_rank, key_rank, key_rank):
        raise FusileError(f"expected queries of rank {query_rank}, and keys and values of {key_rank}: {q}, {k} and {v}")
    if k.shape[:-1] != v.shape[:-1] or q.shape[-1] != k.shape[-1]:
        raise FusileError(f"keys must have the queries' last size and the values' other sizes: {q}, {k} and {v}")
    heads, key_heads = q.shape[1], k.shape[1 + ("layer" in named)]
    if isinstance(heads, int) and isinstance(key_heads, int) and (mod(heads, key_heads) if key_heads else heads):
        raise FusileError(f"{heads} query heads cannot share {key_heads} key heads equally")


def _check_sequences(q: TensorType, k: TensorType, named: dict[str, TensorType]) -> None:
    def require(name: str, shape: Sequence[Dim]) -> None:
        if name in named and named[name].shape != tuple(shape):
            raise FusileError(f"{name} must have the shape {format_shape(shape)}, but it is {named[name]}")

    for name, rank in (("offsets", 1), ("key_offsets", 1), ("lengths", 1), ("pages", 2), ("layer", 0)):
        if name in named and (named[name].rank != rank or named[name].dtype not in (DType.int32, DType.int64)):
            raise FusileError(f"{name} must be int32 or int64 and have rank {rank}, but it is {named[name]}")
    batch = named["offsets"].shape[0] - 1 if "offsets" in named else q.shape[0]
    require("key_offsets", [batch + 1])
    require("lengths", [batch])
    if "key_offsets" in named:
        if named.keys() != {"offsets", "key_offsets"}:
            raise FusileError("packed keys need packed queries, and take no mask, lengths, pages or layer")
    elif "pages" in named:
        require("pages", [batch, named["pages"].shape[1]])
        if "lengths" not in named:
            raise FusileError("pages need lengths")
    elif "offsets" not in named and k.shape[-4] != batch:
        raise FusileError(f"the queries {q} and the keys {k} are for different batches")
    if "mask" in named:
        if "offsets" in named or "pages" in named:
            raise FusileError("packed queries and pages take no mask")
        own = named["mask"].shape
        rows = [minimum(size, 1) if own[n : n + 1] == (minimum(size, 1),) else size for n, size in enumerate(q.shape)]
        require("mask", (q.shape[0], *rows[1:3], k.shape[-2]))
        if not (named["mask"].dtype.is_float or named["mask"].dtype is DType.bool):
            raise FusileError(f"a mask holds bools or floats, but it is {named['mask']}")


@irdl_op_definition
class AttentionOp(AnchorOp):
    """`softmax(scale * q @ k.T + mask) @ v` for each sequence and head. A query that sees no key gives zeros.

    `q` is `[batch, heads, length, size]`. `k` and `v` are `[pages, key heads, page size, size]`, where sequence `b` has
    page `b`, and neighbouring heads share a key head. `given` names the further operands:

    | Operand | Meaning |
    |---|---|
    | `mask [batch, heads, length, page size]` | Added to the scores, or as bools, which keys to keep |
    | `offsets [batch + 1]` | `q` is `[tokens, heads, size]`, and a sequence has the rows between two offsets |
    | `key_offsets [batch + 1]` | Likewise for `k` and `v` |
    | `lengths [batch]` | How many keys each sequence has. What lies beyond them is never read |
    | `pages [batch, n]` | The pages that hold each sequence's keys, in order |
    | `layer []` | `k` and `v` have another axis in front, which this indexes. It is data, so layers share a kernel |

    A sequence's last query has the position of its last key. With `causal` a query sees no later key, and with
    `window` only those fewer than that many positions away. The scale is `1 / sqrt(size)` by default.

    The rest serves `recognize-attention`, which must keep what its source says. A mask that is the same for all heads
    or all queries may have at most one. `fill` is the score of a key that bools do not keep, by default -inf. With
    `guard "none"` a query whose scores are all -inf gives NaN, and with `guard "nan"` one that has a NaN gives zeros.
    With `rounds`, a sum with a mask of 8 or more in size is rounded to the mask's dtype, which may swallow the score.
    """

    name = "graph.attention"
    SYNTAX: ClassVar = (
        "%... given?$given causal? window?$window scale?$scale fill?$fill guard?$guard rounds? kernel?$kernel :"
    )
    EXTRAS: ClassVar = ("mask", "offsets", "key_offsets", "lengths", "pages", "layer")
    LARGE_BIAS: ClassVar = 8  # Below it, rounding the sum would be no different from rounding a score.
    queries = operand_def(TensorAttr)
    keys = operand_def(TensorAttr)
    values = operand_def(TensorAttr)
    extras = var_operand_def(TensorAttr)
    given = opt_prop_def(LiteralAttr)
    causal = opt_prop_def(UnitAttr)
    window = opt_prop_def(LiteralAttr)
    scale = opt_prop_def(LiteralAttr)
    fill = opt_prop_def(LiteralAttr)
    guard = opt_prop_def(LiteralAttr)
    rounds = opt_prop_def(UnitAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "attention"

    @property
    def op_parameters(self) -> tuple[tuple[str, Any], ...]:
        given, causal = self.get("given") or (), self.causal is not None
        options = ((name, self.get(name)) for name in ("window", "scale", "fill", "guard"))
        return ("given", given), ("causal", causal), *options, ("rounds", self.rounds is not None)

    @property
    def least_work(self) -> tuple[Dim, Dim]:
        """How many scores it needs at least, and how many keys. Where lengths come from data, shapes tell little."""
        (*rows, _), (*held, _) = type_of(self.queries).shape, type_of(self.keys).shape
        if set(self.get("given") or ()) - {"mask"}:
            return product(rows), 0
        queries, keys, window = rows[-1], held[-1], self.get("window")
        reach = keys if window is None else minimum(keys, window)
        # Under a causal mask, each of the queries before position `reach - 1` sees one key fewer than the next.
        seeing = minimum(queries, keys) if self.causal or window else queries
        short = maximum(reach - 1 - (keys - seeing), 0) if self.causal or window else 0
        return product(rows[:-1]) * (seeing * reach - floordiv(short * (short + 1), 2)), product(
            [*held[:-1], minimum(keys, queries + reach - 1)]
        )

    def verify_(self) -> None:
        try:
            expected = attention_type(*map(type_of, self.operands), **dict(self.op_parameters))
        except FusileError as error:
            self.require(False, str(error))
        else:
            fits = (self.type.dtype, self.type.shape) == (expected.dtype, expected.shape)
            self.require(fits, f"expected a result of type {expected}")
