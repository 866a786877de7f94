"""xDSL attributes and types that hold Fusile's Python values."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..base.dtypes import DType, Number
from ..base.errors import FusileError
from . import text
from .constants import Constant
from .expr import Dim
from .index_map import IndexMap
from .types import InvalidType, TensorType, check_storage_layout


class ShapedAttr(Data[TensorType], TypeAttribute):
    """`<[batch, 784], f32>`, with an optional third entry for the layout."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TensorType:
        with parser.in_angle_brackets():
            try:
                shape = text.parse_shape(parser)
                parser.parse_punctuation(",")
                dtype = text.parse_dtype(parser)
                layout = text.parse_layout(parser) if parser.parse_optional_punctuation(",") else None
                if layout is not None:
                    check_storage_layout(shape, layout)
                return TensorType(dtype, shape, layout=layout)
            except FusileError as error:
                parser.raise_error(error.reason if isinstance(error, InvalidType) else str(error))

    def print_parameter(self, printer: Printer) -> None:
        layout = "" if self.data.layout is None else f", {text.layout_text(self.data.layout)}"
        printer.print_string(f"<{text.shape_text(self.data.shape)}, {text.DTYPE_SPELLINGS[self.data.dtype]}{layout}>")


@irdl_attr_definition
class TensorAttr(ShapedAttr):
    """An immutable tensor."""

    name = "graph.tensor"


@irdl_attr_definition
class BufferAttr(ShapedAttr):
    """An input that the graph may update in place."""

    name = "graph.buffer"


@irdl_attr_definition
class RefAttr(ShapedAttr):
    """Memory that holds a tensor."""

    name = "kernel.ref"


def type_of(value: SSAValue) -> TensorType:
    shaped = value.type
    assert isinstance(shaped, ShapedAttr)
    return shaped.data


class Field(Data[Any]):
    """A property that an op's syntax prints bare, and the generic syntax between angle brackets."""

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Any:
        raise NotImplementedError

    def print_bare(self, printer: Printer) -> None:
        raise NotImplementedError

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return cls.parse_bare(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            self.print_bare(printer)


@irdl_attr_definition
class SizeAttr(Field):
    name = "graph.size"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Dim:
        return text.parse_size(parser)

    def print_bare(self, printer: Printer) -> None:
        printer.print_string(text.dim_text(self.data))


@irdl_attr_definition
class ShapeAttr(Field):
    name = "graph.shape"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[Dim, ...]:
        return text.parse_shape(parser)

    def print_bare(self, printer: Printer) -> None:
        printer.print_string(text.shape_text(self.data))


@irdl_attr_definition
class MapAttr(Field):
    name = "graph.index_map"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> IndexMap:
        return text.parse_index_map(parser)

    def print_bare(self, printer: Printer) -> None:
        text.print_index_map(printer, self.data)


@irdl_attr_definition
class MapsAttr(Field):
    name = "graph.index_maps"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[IndexMap, ...]:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: text.parse_index_map(parser)))

    def print_bare(self, printer: Printer) -> None:
        with printer.in_square_brackets():
            printer.print_list(self.data, lambda index_map: text.print_index_map(printer, index_map))


@irdl_attr_definition
class LiteralAttr(Field):
    """A bool, int, float, string, dtype, or a tuple of those."""

    name = "graph.literal"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Any:
        return _parse_literal(parser)

    def print_bare(self, printer: Printer) -> None:
        printer.print_string(literal_text(self.data))

    # Python's own equality would take 1 for 1.0 and True, and 0.0 for -0.0.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiteralAttr) and literal_text(self.data) == literal_text(other.data)

    def __hash__(self) -> int:
        return hash(literal_text(self.data))


@irdl_attr_definition
class ConstantAttr(Field):
    """Elements in storage order, or the name of an entry in the weights file."""

    name = "graph.data"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Constant:
        if parser.parse_optional_keyword("weights"):
            return Constant(None, text.parse_string(parser))
        dtype = text.parse_dtype(parser)
        numbers = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse_literal(parser))
        if not all(isinstance(number, int | float if dtype.is_float else int) for number in numbers):
            parser.raise_error(f"expected a flat list of {dtype} numbers")
        try:
            return Constant(np.array([dtype.coerce(number) for number in numbers], dtype.numpy))
        except FusileError as error:
            parser.raise_error(str(error))

    def print_bare(self, printer: Printer) -> None:
        constant: Constant = self.data
        if constant.name is not None:
            printer.print_string(f"weights {text.quoted(constant.name)}")
            return
        dtype = DType.of(constant.storage.dtype)
        numbers = tuple(_shortest(element, dtype) for element in constant.storage.reshape(-1))
        printer.print_string(f"{text.DTYPE_SPELLINGS[dtype]} {literal_text(numbers)}")


def _shortest(element: Any, dtype: DType) -> Number:
    """The element as the Python number with the fewest digits that rounds back to it."""
    if not dtype.is_float:
        return element.item()
    short = float(str(element))
    return short if dtype.coerce(short) == float(element) else float(element)


def literal_text(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float() if math.isfinite(value):
            digits, _, exponent = repr(value).partition("e")
            return digits + ("" if "." in digits else ".0") + (f"e{exponent}" if exponent else "")
        case int() | float():
            return repr(value)
        case str():
            return text.quoted(value)
        case DType():
            return text.DTYPE_SPELLINGS[value]
        case tuple():
            return f"[{', '.join(map(literal_text, value))}]"
        case None:
            return "none"
    raise FusileError(f"{value!r} cannot be a compile-time parameter: use a number, string, dtype or tuple of those")


def _parse_literal(parser: AttrParser) -> Any:
    items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse_literal(parser))
    if items is not None:
        return tuple(items)
    if (found := text.parse_optional_string(parser)) is not None:
        return found
    if (found := parser.parse_optional_boolean()) is not None:
        return found
    if parser.parse_optional_keyword("none"):
        return None
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    if special := parser.parse_optional_keyword_in(("inf", "nan")):
        return sign * float(special)
    number = parser.parse_optional_number()
    return text.parse_dtype(parser) if number is None else sign * number


_FLOAT_TYPES = {
    DType.float16: builtin.f16,
    DType.bfloat16: builtin.bf16,
    DType.float32: builtin.f32,
    DType.float64: builtin.f64,
}
_DESCRIPTIONS: dict[int, tuple[DType, int]] = {}  # By the id of a type that `scalar_type` keeps alive.


@cache
def scalar_type(dtype: DType, lanes: int = 1) -> Attribute:
    """The builtin type of a scalar or a vector. Integers are signless, as `arith` wants: ops carry the sign."""
    element = _FLOAT_TYPES.get(dtype) or builtin.IntegerType(dtype.bits)
    made = element if lanes == 1 else builtin.VectorType(element, [lanes])
    _DESCRIPTIONS[id(made)] = (dtype.signless, lanes)
    return made


def describe_scalar(attribute: Attribute) -> tuple[DType, int] | None:
    """The dtype and lane count of a scalar or vector type. Integers come back as signed."""
    if found := _DESCRIPTIONS.get(id(attribute)):
        return found
    lanes = 1
    if isinstance(attribute, builtin.VectorType) and len(shape := attribute.get_shape()) == 1:
        attribute, lanes = attribute.element_type, shape[0]
    return next(((dtype, lanes) for dtype in DType if scalar_type(dtype) == attribute), None)


def scalar_of(value: SSAValue) -> tuple[DType, int]:
    described = describe_scalar(value.type)
    assert described is not None
    return described
