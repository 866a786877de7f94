"""The layers of state-space models such as Mamba."""

from __future__ import annotations

from typing import Any

from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import Dim
from .creation import zeros
from .elementwise import FLOAT, astype, check_kind
from .offsets import as_offsets
from .operation import operation
from .primitives import add_op, as_tensor, require, tensor_attr
from .value import TensorValue
from .views import expand_dims, in_shape, matrix_transpose, squeeze


@operation
def selective_scan(
    x: Any, delta: Any, A: Any, B: Any, C: Any, D: Any = None, *, state: Any = None, offsets: Any = None
) -> tuple[TensorValue, TensorValue]:
    """Mamba's recurrence: `h = exp(delta * A) * h + delta * x * B` and `y = h @ C + D * x`, for each channel and token.

    `x` and `delta` are `[batch, length, channels]`, `B` and `C` are `[batch, length, size]`, `A` is `[channels, size]`
    and `D` is `[channels]`. Without the `length` axis it is a single step, or with `offsets` a packed batch. The state
    `h` is `[batch, size, channels]`, and starts from `state` or from zeros. Gives `y` and the final state.
    """
    batch = _Batch(x, offsets)
    rates = batch.weights(A, "A", "size")
    size = rates.shape[0]
    delta, b, c = batch.tokens(delta, batch.channels, "delta"), batch.tokens(B, size, "B"), batch.tokens(C, size, "C")
    y, final = batch.run(graph.SelectiveScanOp, [delta, rates, b, c], state, size)
    return batch.result(y if D is None else y + batch.per_channel(D, "D") * batch.x), final


@operation
def causal_conv(
    x: Any, weights: Any, bias: Any = None, *, state: Any = None, offsets: Any = None
) -> tuple[TensorValue, TensorValue]:
    """Convolve each channel along time with its row of `weights [channels, window]`, whose last tap is the present.

    `x` is `[batch, length, channels]`. Without the `length` axis it is a single step, or with `offsets` a packed batch.
    The state, `[batch, window - 1, channels]`, has the tokens that came before, by default zeros. Gives the result and
    the final state.
    """
    batch = _Batch(x, offsets)
    taps = batch.weights(weights, "weights", "window")
    require(1, "<=", taps.shape[0], "the window cannot be empty")
    y, final = batch.run(graph.CausalConvOp, [taps], state, taps.shape[0] - 1)
    return batch.result(y if bias is None else y + batch.per_channel(bias, "bias")), final


class _Batch:
    """Brings operands to the graph ops' form, in which there are no single steps and no 16-bit floats."""

    def __init__(self, x: Any, offsets: Any) -> None:
        self.given = given = as_tensor(x)
        if given.ndim not in ((2, 3) if offsets is None else (2,)):
            forms = "[batch, length, channels] or [batch, channels]" if offsets is None else "[tokens, channels]"
            raise FusileError(f"x must be {forms}{'' if offsets is None else ' with offsets'}, but it is {given.type}")
        check_kind(given.dtype, FLOAT)
        self.dtype, self.channels = given.dtype.accumulator, given.shape[-1]
        self.is_step = given.ndim == 2 and offsets is None
        self.offsets = [] if offsets is None else [as_offsets(offsets, given.shape[0])]
        self.count = self.offsets[0].size - 1 if self.offsets else given.shape[0]
        self.x = self.tokens(given, self.channels, "x")

    def tokens(self, value: Any, width: Dim, name: str) -> TensorValue:
        tensor = in_shape(self._widened(value, name), (*self.given.shape[:-1], width), name)
        return expand_dims(tensor, 1) if self.is_step else tensor

    def weights(self, value: Any, name: str, columns: str) -> TensorValue:
        """With the channels last, as everything else has them."""
        tensor = self._widened(value, name)
        if tensor.ndim != 2:
            raise FusileError(f"{name} must be [channels, {columns}], but it is {tensor.type}")
        return matrix_transpose(in_shape(tensor, (self.channels, tensor.shape[1]), name))

    def per_channel(self, value: Any, name: str) -> TensorValue:
        return in_shape(self._widened(value, name), (self.channels,), name)

    def run(
        self, op: type[graph.StateSpaceOp], operands: list[TensorValue], state: Any, size: Dim
    ) -> tuple[TensorValue, TensorValue]:
        """The final state has the dtype of the first, so that it can go back into the same buffer."""
        shape = (self.count, size, self.channels)
        first = zeros(shape, dtype=self.dtype) if state is None else as_tensor(state)
        tensors = [self.x, *operands, in_shape(self._widened(first, "state"), shape, "state"), *self.offsets]
        types = [tensor_attr(self.dtype, self.x.shape), tensor_attr(self.dtype, shape)]
        y, final = add_op(op.make([tensor._ssa for tensor in tensors], types))
        return y, astype(final, first.dtype)

    def result(self, y: TensorValue) -> TensorValue:
        return astype(squeeze(y, 1) if self.is_step else y, self.given.dtype)

    def _widened(self, value: Any, name: str) -> TensorValue:
        tensor = as_tensor(value)
        if not tensor.dtype.is_float or tensor.dtype.bits > self.dtype.bits:
            raise FusileError(f"with x in {self.given.dtype}, {name} must be a float up to {self.dtype}: {tensor.type}")
        return astype(tensor, self.dtype)
