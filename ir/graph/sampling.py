"""Drawing tokens."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import TensorAttr, type_of
from .anchors import AnchorOp


@irdl_op_definition
class SampleOp(AnchorOp):
    """For each row of logits, a position that is drawn from their softmax. Each row has its own key and settings.

    Only the `top_k` largest count, unless that is 0, and of those only the largest that make up `top_p` of the
    probability. Equal logits are kept or dropped together. A temperature of 0 gives the first of the largest.
    """

    name = "graph.sample"
    SYNTAX: ClassVar = "% key % temperature % top_k % top_p % kernel?$kernel :"
    logits = operand_def(TensorAttr)
    key = operand_def(TensorAttr)
    temperature = operand_def(TensorAttr)
    top_k = operand_def(TensorAttr)
    top_p = operand_def(TensorAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "sample"

    def verify_(self) -> None:
        logits, *settings = map(type_of, self.operands)
        self.require(logits.rank == 2 and logits.dtype.is_float, "takes rows of floats")
        self.require(
            all(x.shape == logits.shape[:1] for x in (*settings, self.type)), "has one of all else for each row"
        )
        dtypes = [DType.uint64, DType.float32, DType.int64, DType.float32, DType.int64]
        self.require([x.dtype for x in (*settings, self.type)] == dtypes, "takes ui64, f32, i64 and f32, and gives i64")
