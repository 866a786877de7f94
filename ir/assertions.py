"""A run-time check on sizes, which the graph and the host dialects both have."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import prop_def

from .attributes import LiteralAttr, ShapeAttr, SizeAttr
from .syntax import Op


class AssertionOp(Op):
    """Fails with the message unless the relation holds. Each `{}` in the message takes one of `values`."""

    SYNTAX: ClassVar = "$lhs $relation $rhs else $message $values"
    lhs = prop_def(SizeAttr)
    relation = prop_def(LiteralAttr)
    rhs = prop_def(SizeAttr)
    message = prop_def(LiteralAttr)
    values = prop_def(ShapeAttr)

    def verify_(self) -> None:
        message = self.message.data
        self.require(self.relation.data in ("==", "<="), 'the relation must be "==" or "<="')
        has_places = isinstance(message, str) and message.count("{}") >= len(self.values.data)
        self.require(has_places, "needs a {} for each value")
