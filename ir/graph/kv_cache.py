"""Adding keys and values to a cache, which is `[layers, 2, page_count, heads, page_size, size]`."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import BufferAttr, TensorAttr, type_of
from ..types import TensorType
from .anchors import AnchorOp


@irdl_op_definition
class CacheSlotsOp(AnchorOp):
    """For each new token of a ragged batch, its page and its slot there; and for each sequence, its new length.

    Sequence `b` has the tokens `offsets[b] : offsets[b + 1]`, after `lengths[b]` earlier ones. Its pages are
    `pages[b]`, or else only page `b`. Of `pool`, only the shape counts: `[page_count, page_size]`. It is an error if
    any of that does not fit, or if a page that gets a token is used twice. What runs on after that finds slots of -1.
    """

    name = "graph.cache_slots"
    SYNTAX: ClassVar = "% offsets % lengths % pages?% kernel?$kernel :"
    pool = operand_def(TensorAttr)
    offsets = operand_def(TensorAttr)
    lengths = operand_def(TensorAttr)
    pages = opt_operand_def(TensorAttr)
    slots = result_def(TensorAttr)
    totals = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "cache_slots"

    def verify_(self) -> None:
        pool, offsets, lengths, *pages = map(type_of, self.operands)
        self.require(pool.rank == 2, "the pool is [page_count, page_size]")
        self.require(all(x.dtype in (DType.int32, DType.int64) for x in (offsets, lengths, *pages)), "takes i32 or i64")
        self.require(lengths.rank == 1 and offsets.shape == (lengths.size + 1,), "needs one more offset than lengths")
        self.require(all(x.rank == 2 and x.shape[0] == lengths.size for x in pages), "needs pages for each sequence")
        self.require((self.type.dtype, self.type.shape[1:]) == (DType.int64, (2,)), "gives two i64 for each token")
        self.require(type_of(self.totals) == TensorType(DType.int64, lengths.shape), "gives an i64 for each sequence")


@irdl_op_definition
class CacheAppendOp(AnchorOp):
    """Store each token's keys and values in one layer of a cache. A token whose slot lies outside it is dropped."""

    name = "graph.cache_append"
    SYNTAX: ClassVar = "% , % into % layer % at % kernel?$kernel"
    keys = operand_def(TensorAttr)
    values = operand_def(TensorAttr)
    cache = operand_def(BufferAttr)
    layer = operand_def(TensorAttr)
    slots = operand_def(TensorAttr)

    @property
    def op_name(self) -> str:
        return "cache_append"

    @property
    def updated(self) -> list[SSAValue]:
        return [self.cache]

    def verify_(self) -> None:
        keys, values, cache, layer, slots = map(type_of, self.operands)
        self.require(cache.rank == 6 and cache.shape[1] == 2, f"{cache} is not a cache")
        self.require((slots.dtype, slots.shape[1:]) == (DType.int64, (2,)), "needs two i64 for each token")
        shape = (slots.shape[0], cache.shape[3], cache.shape[5])
        self.require(all(x.shape == shape and x.dtype.is_float for x in (keys, values)), f"cannot go into {cache}")
        self.require(cache.dtype.is_float and layer.rank == 0 and layer.dtype is DType.int64, "needs floats and an i64")
