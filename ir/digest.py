"""An exact digest of IR, with its weights and source locations. Printed IR would be slower, and loses NaN bits."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import linecache
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Attribute, Data, Operation, ParametrizedAttribute, SSAValue

from ..base.deferred import Deferred, digest_of
from .expr import Expr


class NoDigest(Exception):
    """Something was met whose meaning is not known to lie in its fields."""


def ir_digest(roots: Iterable[Operation], *, locations: bool = True) -> str:
    digest, spelling = hashlib.sha256(), Spelling()
    numbers: dict[SSAValue, int] = {}

    def defined(values: Iterable[SSAValue]) -> list[tuple[int, str]]:
        return [(numbers.setdefault(value, len(numbers)), spelling.of(value.type)) for value in values]

    for root in roots:
        for op in root.walk():
            operands = [numbers.setdefault(operand, len(numbers)) for operand in op.operands]
            regions = [[(defined(block.args), len(block.ops)) for block in region.blocks] for region in op.regions]
            details = [spelling.of(each) for each in (op.properties, op.attributes, op.location if locations else None)]
            digest.update(ascii((op.name, operands, defined(op.results), regions, details)).encode())
    return digest.hexdigest()


class Spelling:
    """Text that differs whenever two values do."""

    def __init__(self) -> None:
        self._attributes: dict[int, tuple[str, Attribute]] = {}  # By id, since equal constants may differ in data.

    def of(self, value: Any) -> str:
        if isinstance(value, Attribute):
            if id(value) not in self._attributes:
                self._attributes[id(value)] = f"{value.name}<{self._contents(value)}>", value
            return self._attributes[id(value)][0]
        match value:
            case float():
                return f"f{struct.pack('d', value).hex()}"
            case None | int() | str() | bytes() | enum.Enum():
                return repr(value)
            case Expr():
                return f"e{value.key!r}"
            case tuple() | list():
                return f"({','.join(map(self.of, value))})"
            case frozenset():
                return f"{{{','.join(sorted(map(self.of, value)))}}}"
            case np.ndarray() | np.generic():
                return digest_of(np.asarray(value))
            case Deferred():
                value.check_files()
                return value.key
            case Mapping():
                return f"m{self.of([*value.items()])}"
        if not dataclasses.is_dataclass(value):
            raise NoDigest
        return type(value).__qualname__ + self.of([getattr(value, field.name) for field in dataclasses.fields(value)])

    def _contents(self, attribute: Attribute) -> str:
        if isinstance(attribute, FileLineColLoc):  # Checked mode's messages quote the line.
            return self.of((attribute.parameters, linecache.getline(attribute.filename.data, attribute.line.data)))
        if isinstance(attribute, ParametrizedAttribute):
            return self.of(attribute.parameters)
        if isinstance(attribute, Data):
            return self.of(attribute.data)
        raise NoDigest
