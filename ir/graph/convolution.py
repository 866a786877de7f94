"""Convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import MAX_TENSOR_BYTES
from ..attributes import LiteralAttr, TensorAttr, type_of
from ..expr import Dim, floordiv, product
from ..types import TensorType
from ..winograd import TAPS, TILE_SIZES, Winograd
from .anchors import ProductOp


def conv_type(
    x: TensorType,
    weights: TensorType,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[Sequence[int]],
    groups: int,
) -> TensorType:
    """What a convolution gives."""
    axes = x.rank - 2
    if axes < 1 or weights.rank != x.rank or weights.dtype is not x.dtype or x.dtype is DType.bool:
        raise FusileError(f"expected numbers of one dtype and one rank, at least 3, but got {x} and {weights}")
    pairs_fit = isinstance(padding, tuple) and len(padding) == axes and all(_are_counts(p, 2, 0) for p in padding)
    if not (pairs_fit and _are_counts(strides, axes, 1) and _are_counts(dilations, axes, 1)):
        raise FusileError(f"each of the {axes} spatial axes needs a positive stride and dilation, and a pair of pads")
    if not _are_counts((groups,), 1, 1) or floordiv(weights.shape[0], groups) * groups != weights.shape[0]:
        raise FusileError(f"the filters of {weights} do not make {groups} equal groups")
    if x.shape[1] != weights.shape[1] * groups:
        raise FusileError(f"{groups} groups of the filters {weights} do not take the channels of {x}")
    slides = zip(x.shape[2:], weights.shape[2:], strides, dilations, padding, strict=True)
    space = [floordiv(size + sum(pads) - (taps - 1) * gap - 1, step) + 1 for size, taps, step, gap, pads in slides]
    return TensorType(x.dtype, [x.shape[0], weights.shape[0], *space])


def _are_counts(numbers: object, length: int, least: int) -> bool:
    if not isinstance(numbers, tuple) or len(numbers) != length:
        return False
    return all(type(number) is int and least <= number < MAX_TENSOR_BYTES for number in numbers)


@irdl_op_definition
class ConvOp(ProductOp):
    """Slide filters `[o, c / groups, *window]` over `[n, c, *space]`, which is padded with zeros, to `[n, o, ...]`.

    `winograd` holds the same filters, transformed for Winograd's method. It changes only the kernel.
    """

    name = "graph.conv"
    SYNTAX: ClassVar = (
        "% , % winograd?% strides $strides dilations $dilations padding $padding groups $groups kernel?$kernel :"
    )
    source = operand_def(TensorAttr)
    weights = operand_def(TensorAttr)
    winograd = opt_operand_def(TensorAttr)
    strides = prop_def(LiteralAttr)
    dilations = prop_def(LiteralAttr)
    padding = prop_def(LiteralAttr)
    groups = prop_def(LiteralAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "conv" if self.winograd is None else "winograd_conv"

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        return tuple((name, self.get(name)) for name in ("strides", "dilations", "padding", "groups"))

    @property
    def depth(self) -> Dim:
        return product(type_of(self.weights).shape[1:])

    @property
    def suits_winograd(self) -> bool:
        is_dense = self.strides.data == self.dilations.data == (1, 1) and self.groups.data == 1
        return is_dense and self.type.dtype is DType.float32 and type_of(self.weights).shape[2:] == (TAPS, TAPS)

    def verify_(self) -> None:
        try:
            expected = conv_type(*map(type_of, self.operands[:2]), **dict(self.op_parameters))  # type: ignore[arg-type]
        except FusileError as error:
            self.require(False, str(error))
        else:
            fits = (self.type.dtype, self.type.shape) == (expected.dtype, expected.shape)
            self.require(fits, f"expected a result of type {expected}")
        if self.winograd is not None:
            self.require(
                self.suits_winograd, "Winograd's method takes 3x3 f32 filters, with no stride, dilation or groups"
            )
            outputs, inputs, _, _ = type_of(self.weights).shape
            shapes = [(Winograd(size).span ** 2, inputs, outputs) for size in TILE_SIZES]
            given = type_of(self.winograd)
            fits = given.dtype is DType.float32 and given.shape in shapes and all(type(n) is int for n in given.shape)
            self.require(fits, f"{given} cannot be the transform of the filters {type_of(self.weights)}")
