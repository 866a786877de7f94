"""The ops that read quantized weights, which are tensors of bytes in one of `base.encodings`."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ...base.encodings import Encoding
from ...base.errors import FusileError
from ..attributes import LiteralAttr, TensorAttr, type_of
from ..expr import Dim
from ..types import TensorType
from .anchors import AnchorOp, ProductOp


def decoded_type(blocks: TensorType, encoding: Encoding) -> TensorType:
    if blocks.dtype is not DType.uint8 or blocks.rank == 0 or not isinstance(blocks.shape[-1], int):
        raise FusileError(f"the blocks must be uint8, in rows of a fixed length, but they are {blocks}")
    return TensorType(DType.float32, [*blocks.shape[:-1], encoding.elements_in(blocks.shape[-1])])


class EncodedOp(AnchorOp):
    """An anchor with an operand that holds blocks."""

    encoding = prop_def(LiteralAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return self.name.removeprefix("graph.")

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        return (("encoding", self.encoding.data),)

    def verified_weights(self, blocks: SSAValue) -> TensorType:
        try:
            return decoded_type(type_of(blocks), Encoding.named(self.encoding.data))
        except FusileError as error:
            self.require(False, str(error))
            raise


@irdl_op_definition
class DecodeOp(EncodedOp):
    """The numbers that each row of blocks stands for."""

    name = "graph.decode"
    SYNTAX: ClassVar = "% from $encoding kernel?$kernel :"
    blocks = operand_def(TensorAttr)

    def verify_(self) -> None:
        expected = self.verified_weights(self.blocks)
        fits = (self.type.dtype, self.type.shape) == (expected.dtype, expected.shape)
        self.require(fits, f"expected a result of type {expected}")


@irdl_op_definition
class DecodedMatmulOp(EncodedOp, ProductOp):
    """`[..., m, k]` times the transpose of the `[n, k]` that the blocks stand for.

    With offsets, they stand for `[groups, n, k]`, and the rows are shared out as in `graph.grouped_matmul`.
    """

    name = "graph.decoded_matmul"
    SYNTAX: ClassVar = "% , % from $encoding offsets?% kernel?$kernel :"
    lhs = operand_def(TensorAttr)
    blocks = operand_def(TensorAttr)
    offsets = opt_operand_def(TensorAttr)

    @property
    def op_name(self) -> str:
        return "decoded_matmul" if self.offsets is None else "decoded_grouped_matmul"

    @property
    def depth(self) -> Dim:
        return type_of(self.lhs).shape[-1]

    def verify_(self) -> None:
        lhs, weights = type_of(self.lhs), self.verified_weights(self.blocks)
        self.require(lhs.dtype is self.type.dtype is DType.float32, "takes and gives f32")
        fits = lhs.rank >= 2 == weights.rank if self.offsets is None else (lhs.rank, weights.rank) == (2, 3)
        fits = fits and lhs.shape[-1] == weights.shape[-1] and self.type.shape == (*lhs.shape[:-1], weights.shape[-2])
        self.require(fits, f"{lhs} times the transpose of {weights} is not {self.type}")
        if self.offsets is not None:
            offsets = type_of(self.offsets)
            fits = offsets.dtype in (DType.int32, DType.int64) and offsets.shape == (weights.shape[0] + 1,)
            self.require(fits, "needs one more i32 or i64 offset than there are matrices")
