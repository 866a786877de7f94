"""The IR's syntax for expressions, shapes, layouts and index maps."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..base.dtypes import DType
from . import expr
from .expr import Dim, Symbol, Var
from .index_map import IndexMap, parameter
from .layout import Layout, Nested, format_nested

# Stands for a vector's lane number in the coordinates of a vector access.
LANE = Var("lane")

_FUNCTIONS = {"min": expr.minimum, "max": expr.maximum, "broadcast": expr.broadcast}
_PARAMETER = re.compile(r"d(0|[1-9][0-9]*)")
_RESERVED = re.compile(r"d[0-9]+|lane|min|max|broadcast|floordiv|mod|true|false")
_BARE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

DTYPE_SPELLINGS = {
    DType.bool: "i1",
    DType.bfloat16: "bf16",
    **{dtype: f"f{dtype.bits}" for dtype in (DType.float16, DType.float32, DType.float64)},
    **{dtype: f"{'u' if dtype.is_unsigned else ''}i{dtype.bits}" for dtype in DType if dtype.is_integer},
}
_DTYPES = {spelling: dtype for dtype, spelling in DTYPE_SPELLINGS.items()}

VariableParser = Callable[[], Dim | None]


def parse_dtype(parser: AttrParser) -> DType:
    return _DTYPES[parser.parse_keyword_in(list(_DTYPES))]


def quoted(text: str) -> str:
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def parse_optional_string(parser: AttrParser) -> str | None:
    # xDSL's lexer calls a literal with escaped bytes above 127 a bytes literal.
    text = parser.parse_optional_str_literal()
    if text is None and (raw := parser.parse_optional_bytes_literal()) is not None:
        return raw.decode(errors="replace")
    return text


def parse_string(parser: AttrParser) -> str:
    return parser.expect(lambda: parse_optional_string(parser), "expected a string")


def dim_text(dim: Dim, name_of_variable: Callable[[Var], str] = lambda var: var.name) -> str:
    def name_of(leaf: Symbol | Var) -> str:
        if isinstance(leaf, Var):
            return name_of_variable(leaf)
        return leaf.name if _BARE.fullmatch(leaf.name) and not _RESERVED.fullmatch(leaf.name) else quoted(leaf.name)

    return expr.format_dim(dim, name_of, ("floordiv", "mod"))


def shape_text(shape: Sequence[Dim]) -> str:
    return f"[{', '.join(map(dim_text, shape))}]"


def parse_dim(parser: AttrParser, parse_variable: VariableParser = lambda: None) -> Dim:
    def primary() -> Dim:
        if parser.parse_optional_punctuation("-"):
            return -primary()
        if parser.parse_optional_punctuation("("):
            inner = total()
            parser.parse_punctuation(")")
            return inner
        if (number := parser.parse_optional_integer(allow_boolean=False, allow_negative=False)) is not None:
            return number
        if (found := parse_variable()) is not None:
            return found
        if (name := parse_optional_string(parser)) is not None:
            return expr.symbol(name)
        name = parser.expect(parser.parse_optional_identifier, "expected an integer expression")
        if name in _FUNCTIONS:
            arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, total)
            return _FUNCTIONS[name](*arguments) if arguments else parser.raise_error(f"{name} needs arguments")
        if match := _PARAMETER.fullmatch(name):
            return parameter(int(match[1])).expr
        return LANE.expr if name == "lane" else expr.symbol(name)

    def term() -> Dim:
        value = primary()
        while True:
            if parser.parse_optional_punctuation("*"):
                value = value * primary()
            elif parser.parse_optional_keyword("floordiv"):
                value = expr.floordiv(value, primary())
            elif parser.parse_optional_keyword("mod"):
                value = expr.mod(value, primary())
            else:
                return value

    def total() -> Dim:
        value = term()
        while sign := parser.parse_optional_punctuation("+") or parser.parse_optional_punctuation("-"):
            value = value + term() if sign == "+" else value - term()
        return value

    if not _fits_64_bits(dim := total()):
        parser.raise_error("a number in this expression does not fit in 64 bits")
    return dim


def _fits_64_bits(dim: Dim) -> bool:
    if isinstance(dim, int):
        return -(2**63) <= dim < 2**63
    arguments = [argument for atom in dim.atoms if isinstance(atom, expr.Call) for argument in atom.arguments]
    return all(map(_fits_64_bits, [*(factor for _, factor in dim.terms), *arguments]))


def parse_size(parser: AttrParser) -> Dim:
    """An expression of symbols alone."""
    size = parse_dim(parser)
    if expr.variables_of(size):
        parser.raise_error(f"a size cannot depend on a coordinate; put quotes around a symbol's name in '{size}'")
    return size


def parse_shape(parser: AttrParser) -> tuple[Dim, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_size(parser)))


def layout_text(layout: Layout) -> str:
    return f"{format_nested(layout.shape, dim_text)} : {format_nested(layout.stride, dim_text)}"


def parse_layout(parser: AttrParser) -> Layout:
    def nested() -> Nested:
        items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, nested)
        return parse_size(parser) if items is None else tuple(items)

    shape = nested()
    parser.parse_punctuation(":")
    return Layout(shape, nested())


def print_index_map(printer: Printer, index_map: IndexMap) -> None:
    parameters = ", ".join(parameter(axis).name for axis in range(index_map.rank))
    printer.print_string(f"({parameters}) -> ({', '.join(map(dim_text, index_map.results))})")


def parse_index_map(parser: AttrParser) -> IndexMap:
    names = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_identifier)
    if names != [parameter(axis).name for axis in range(len(names))]:
        parser.raise_error("an index map's parameters must be d0, d1, ... in order")
    parser.parse_punctuation("->")
    results = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_dim(parser))
    for var in expr.variables_of(*results):
        if var.name not in names and var != LANE:
            parser.raise_error(f"{var.name} is not one of the index map's parameters")
    return IndexMap(len(names), tuple(results))
