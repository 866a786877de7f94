"""xDSL's parser, less the few ways in which a short text can stand for a vast attribute."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import IntegerType
from xdsl.ir import TypeAttribute
from xdsl.parser import Parser

from ..base.limits import MAX_LOCAL_BYTES

_WIDEST_INTEGER = 1024
_LONGEST_ALIAS = 10_000


class BoundedParser(Parser):
    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        found = super()._parse_optional_integer_or_float_type()
        if isinstance(found, IntegerType) and found.bitwidth > _WIDEST_INTEGER:
            self.raise_error(f"an integer type can have at most {_WIDEST_INTEGER} bits")
        return found

    def _parse_dense_literal_type(self) -> Any:
        """One number fills the whole shape."""
        found = super()._parse_dense_literal_type()
        if found.element_count() > MAX_LOCAL_BYTES:
            self.raise_error("this is too large for a vector; use graph.constant for a tensor")
        return found

    def _parse_alias_def(self) -> None:
        """Each could double the one before."""
        super()._parse_alias_def()
        if len(str(next(reversed(self.attribute_aliases.values())))) > _LONGEST_ALIAS:
            self.raise_error(f"an alias can stand for at most {_LONGEST_ALIAS} characters")
