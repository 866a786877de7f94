"""The base of Fusile's ops, which prints and parses each one from a line that shows its syntax.

| Token | Stands for |
|---|---|
| `%` | the next operand |
| `%...` | all remaining operands, with commas |
| `$name` | a property |
| `[$name]` | an index map whose parameters are the next operands, printed in place: `[%i * 8 + lane, %j]` |
| `word?$name`, `word?%` | an optional property or operand, after its keyword |
| `name?` | a flag |
| `:` | the result types, if there are results |
| `{}` | the region, after its arguments |

Any other token is literal. Operands print without types, so text that parses also respects dominance.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from io import StringIO
from itertools import chain
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import BaseAttr, IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from . import text
from .attributes import Field
from .expr import Dim, Var
from .index_map import IndexMap, parameter

FLAG = UnitAttr()


class Op(IRDLOperation):
    SYNTAX: ClassVar[str]

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        body: Block | None = None,
        **properties: Any,
    ) -> Self:
        """Build the op from plain Python properties. None and False leave a property or a flag out."""
        fields = _fields(cls)
        return cls.create(
            operands=operands,
            result_types=result_types,
            regions=() if body is None else (Region(body),),
            properties={
                name: fields[name].new(value) if name in fields else FLAG
                for name, value in properties.items()
                if value is not None and (name in fields or value)
            },
        )

    def get(self, name: str) -> Any:
        """A property's Python value, or None if it is absent."""
        attribute = self.properties.get(name)
        return attribute.data if isinstance(attribute, Field) else None

    def set(self, name: str, value: Any) -> None:
        self.properties[name] = _fields(type(self))[name].new(value)

    @property
    def block(self) -> Block:
        return self.regions[0].block

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        """As xDSL's, which hands each op up through three generators for every level of nesting."""
        pending: list[tuple[Operation | None, Iterator[Operation]]] = [(None, iter((self,)))]
        while pending:
            for op in pending[-1][1]:
                if not (region_first and op.regions):
                    yield op
                if op.regions:
                    pending.append((op, _ops_in(op, reverse)))
                    break
            else:
                if (finished := pending.pop()[0]) is not None and region_first:
                    yield finished

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise VerifyException(f"{self.name}: {message}")

    def print(self, printer: Printer) -> None:
        operands = list(self.operands)
        for token in self.SYNTAX.split():
            keyword, optional, token = token.rpartition("?")
            if optional:
                if not (operands if token == "%" else (token[1:] or keyword) in self.properties):
                    continue
                printer.print_string(f" {keyword}")
            if token:
                self._print_token(printer, token, operands)
        printer.print_op_attributes(self.attributes, print_keyword=True)

    def _print_token(self, printer: Printer, token: str, operands: list[SSAValue]) -> None:
        if token.startswith("[$"):
            index_map: IndexMap = self.get(token[2:-1])
            names = {parameter(axis): _name(printer, operands.pop(0)) for axis in range(index_map.rank)}
            coordinates = [text.dim_text(dim, lambda var: names.get(var, var.name)) for dim in index_map.results]
            attached = len(self.operands) > len(operands) + index_map.rank and "flat" not in self.properties
            printer.print_string(f"{'' if attached else ' '}[{', '.join(coordinates)}]")
            return
        if (token == "%..." and not operands) or (token == ":" and not self.results):
            return
        printer.print_string("" if token == "," else " ")
        if token == "%":
            printer.print_operand(operands.pop(0))
        elif token == "%...":
            printer.print_list(operands, printer.print_operand)
        elif token.startswith("$"):
            field = self.properties[token[1:]]
            assert isinstance(field, Field)
            field.print_bare(printer)
        elif token == ":":
            printer.print_string(": ")
            printer.print_list(self.result_types, printer.print_attribute)
        elif token == "{}":
            with printer.in_parens():
                printer.print_list(self.block.args, printer.print_block_argument)
            printer.print_string(" ")
            printer.print_region(self.regions[0], print_entry_block_args=False, print_empty_block=False)
        else:
            printer.print_string(token)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        fields = _fields(cls)
        operands: list[SSAValue] = []
        properties: dict[str, Attribute] = {}
        result_types: list[Attribute] = []
        regions: list[Region] = []
        for token in cls.SYNTAX.split():
            keyword, optional, token = token.rpartition("?")
            if optional and not parser.parse_optional_keyword(keyword):
                continue
            if not token:
                properties[keyword] = FLAG
            elif token == "%":
                operands.append(_parse_operand(parser))
            elif token == "%...":
                operands += _parse_operands(parser)
            elif token.startswith("[$"):
                properties[token[2:-1]] = fields[token[2:-1]].new(_parse_inline_map(parser, operands))
            elif token.startswith("$"):
                field = fields[token[1:]]
                properties[token[1:]] = field.new(field.parse_bare(parser))
            elif token == ":":
                if parser.parse_optional_punctuation(":"):
                    result_types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            elif token == "{}":
                arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: _parse_argument(parser))
                regions.append(parser.parse_region(arguments))
            else:
                parser.parse_characters(token)
        extra = parser.parse_optional_attr_dict_with_keyword()
        attributes = {} if extra is None else dict(extra.data)
        return cls.create(
            operands=operands, result_types=result_types, properties=properties, attributes=attributes, regions=regions
        )


def _ops_in(op: Operation, reverse: bool) -> Iterator[Operation]:
    order: Any = reversed if reverse else iter
    return chain.from_iterable(order(block.ops) for region in order(op.regions) for block in order(region.blocks))


@cache
def _fields(op_class: type[Op]) -> dict[str, type[Field]]:
    constraints = {name: field.constr for name, field in op_class.get_irdl_definition().properties.items()}
    return {
        name: constraint.attr
        for name, constraint in constraints.items()
        if isinstance(constraint, BaseAttr) and issubclass(constraint.attr, Field)
    }


def _name(printer: Printer, value: SSAValue) -> str:
    """The name that the printer gives a value, without printing it."""
    stream, column = printer.stream, printer._current_column
    printer.stream = StringIO()
    name = printer.print_ssa_value(value)
    printer.stream, printer._current_column = stream, column
    return f"%{name}"


def _parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    parser.parse_optional_location()
    return argument


def _parse_optional_operand(parser: Parser) -> SSAValue | None:
    operand = parser.parse_optional_unresolved_operand()
    if operand is None:
        return None
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"%{operand.operand_name} is used where it is not defined", operand.span)
    return values[operand.index]


def _parse_operand(parser: Parser) -> SSAValue:
    return parser.expect(lambda: _parse_optional_operand(parser), "expected an operand")


def _parse_operands(parser: Parser) -> list[SSAValue]:
    found = parser.parse_optional_undelimited_comma_separated_list(
        lambda: _parse_optional_operand(parser), lambda: _parse_operand(parser)
    )
    return found or []


def _parse_inline_map(parser: Parser, operands: list[SSAValue]) -> IndexMap:
    parameters: dict[SSAValue, Var] = {}

    def variable() -> Dim | None:
        value = _parse_optional_operand(parser)
        return None if value is None else parameters.setdefault(value, parameter(len(parameters))).expr

    results = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: text.parse_dim(parser, variable))
    operands.extend(parameters)
    return IndexMap(len(parameters), tuple(results))


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op
