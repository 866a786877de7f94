"""`lang.require`: an op's own checks of its data."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import kernel
from ...ir.builder import Scalar
from ...ir.expr import variables_of
from ...ir.index_map import IndexMap, parameter
from .state import builder, current


def require(condition: Any, message: str, *shown: Any) -> Any:
    """Make the model fail with this message unless the condition holds, and give the condition.

    Each `{}` shows an integer. One may come from data or a loop, and the others must follow from shapes. The kernel
    goes on after a failure, and on a GPU so do later kernels, so skip or clamp what would be a stray access.
    """
    into, checks = builder(), current().checks
    if checks is None:
        raise FusileError("lang.require only works in a lang.op, whose model can report the failure")
    if not isinstance(message, str) or message.count("{}") != len(shown):
        raise FusileError(f"require takes a message with a {{}} for each of its {len(shown)} values, not {message!r}")
    holds = into.truth(condition)
    if holds is True:
        return True
    dims = [into.expression(value) for value in shown]
    varying = list(dict.fromkeys(dim for dim in dims if variables_of(dim)))
    if len(varying) > 1:
        raise FusileError("require can show only one value that comes from data or a loop; the others must be sizes")
    showing = IndexMap(1, tuple(parameter(0).expr if dim in varying else dim for dim in dims))
    number = checks.setdefault((f"{kernel.FuncOp.CALLER}: {message}", showing), len(checks))
    failed = ~holds if isinstance(holds, Scalar) else into.cast(True, DType.bool)
    into.check(number, failed, into.cast(into.index(varying[0]) if varying else 0, DType.int64))
    return holds
