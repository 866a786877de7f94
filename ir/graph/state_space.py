"""The layers of state-space models, which carry a state along each sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import TensorAttr, type_of
from ..expr import Dim, format_shape
from .anchors import AnchorOp


class StateSpaceOp(AnchorOp):
    """It takes `x [batch, length, channels]` and a `state [batch, size, channels]`, and gives one of each.

    With `offsets [batch + 1]`, `x` is `[tokens, channels]`, and a sequence has the rows between two offsets. It is an
    error unless those rise from 0 to `tokens`.
    """

    result = result_def(TensorAttr)
    final = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return self.name.removeprefix("graph.")

    def require_batch(self, x: SSAValue, state: SSAValue, offsets: SSAValue | None) -> None:
        self.require(self.type.dtype in (DType.float32, DType.float64), "computes in f32 or f64")
        ranks = type_of(x).rank, type_of(state).rank
        self.require(
            ranks == (3 if offsets is None else 2, 3), "needs a state of rank 3, and x of 3, or 2 with offsets"
        )
        batch, _, channels = type_of(state).shape
        self.require_like(x, (*((batch,) if offsets is None else ()), type_of(x).shape[-2], channels))
        self.require_like(self.result, type_of(x).shape)
        self.require_like(state, type_of(self.final).shape)
        self.require_like(self.final, type_of(state).shape)
        if offsets is not None:
            fits = type_of(offsets).dtype in (DType.int32, DType.int64) and type_of(offsets).shape == (batch + 1,)
            self.require(fits, "needs one more i32 or i64 offset than there are states")

    def require_like(self, value: SSAValue, shape: Sequence[Dim]) -> None:
        fits = (type_of(value).dtype, type_of(value).shape) == (self.type.dtype, tuple(shape))
        self.require(fits, f"expected {self.type.dtype}{format_shape(shape)}, but got {type_of(value)}")


@irdl_op_definition
class SelectiveScanOp(StateSpaceOp):
    """For each token, `state = exp(delta * a) * state + b[:, None] * delta * x`, and the result is `c @ state`.

    `x` and `delta` are `[batch, length, channels]`, `b` and `c` are `[batch, length, size]`, `a` is `[size, channels]`
    and the state is `[batch, size, channels]`. With offsets, one axis of packed tokens replaces `batch, length`.
    """

    name = "graph.selective_scan"
    SYNTAX: ClassVar = "% , % , % , % , % from % offsets?% kernel?$kernel :"
    x = operand_def(TensorAttr)
    delta = operand_def(TensorAttr)
    a = operand_def(TensorAttr)
    b = operand_def(TensorAttr)
    c = operand_def(TensorAttr)
    state = operand_def(TensorAttr)
    offsets = opt_operand_def(TensorAttr)

    def verify_(self) -> None:
        self.require_batch(self.x, self.state, self.offsets)
        _, size, channels = type_of(self.state).shape
        self.require_like(self.delta, self.type.shape)
        self.require_like(self.a, (size, channels))
        self.require_like(self.b, (*self.type.shape[:-1], size))
        self.require_like(self.c, (*self.type.shape[:-1], size))


@irdl_op_definition
class CausalConvOp(StateSpaceOp):
    """For each token, the sum of `taps [window, channels]` times the `window` tokens that end with it.

    `x` is `[batch, length, channels]`, or with offsets `[tokens, channels]`. The state has the tokens that came
    before, as `[batch, window - 1, channels]`.
    """

    name = "graph.causal_conv"
    SYNTAX: ClassVar = "% , % from % offsets?% kernel?$kernel :"
    x = operand_def(TensorAttr)
    taps = operand_def(TensorAttr)
    state = operand_def(TensorAttr)
    offsets = opt_operand_def(TensorAttr)

    def verify_(self) -> None:
        self.require_batch(self.x, self.state, self.offsets)
        _, before, channels = type_of(self.state).shape
        self.require_like(self.taps, (before + 1, channels))
