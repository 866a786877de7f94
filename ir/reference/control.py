"""Control flow, and sizes that come from data. Both give symbols their values as they run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusileError
from .. import graph
from ..attributes import type_of
from ..data_sizes import UNEVEN_ROWS, assertions_of
from ..locations import describe

if TYPE_CHECKING:
    from xdsl.ir import SSAValue

    from ..interpreter import Interpreter


def run_binding(interpreter: Interpreter, op: graph.BindingOp, operands: Sequence[Array]) -> Sequence[Array]:
    if isinstance(op, graph.WhileOp):
        return _loop(interpreter, op, operands)
    if isinstance(op, graph.ControlOp):
        skips_first = isinstance(op, graph.IfOp) and interpreter.shape([op.condition.data])[0] <= 0
        results = interpreter.run_block(op.bodies[skips_first].block, operands)
        _take_sizes(interpreter, op, op.results, results)
        return results
    assert isinstance(op, graph.SizesOp)
    interpreter.sizes.update(zip(op.bound, map(int, operands[0].flat), strict=True))
    for assertion in assertions_of(op):
        interpreter.run(assertion, [])
    return []


def _take_sizes(
    interpreter: Interpreter, op: graph.ControlOp, values: Sequence[SSAValue], arrays: Sequence[Array]
) -> None:
    given = op.sizes_given([type_of(value).shape for value in values], [array.shape for array in arrays])
    interpreter.sizes.update({symbol: int(size) for symbol, size in given.items()})


def _loop(interpreter: Interpreter, op: graph.WhileOp, operands: Sequence[Array]) -> list[Array]:
    count, limit, condition = op.carried.data, op.get("at_most"), op.condition.data
    carried, rows = list(operands[:count]), list[list[Array]]()
    interpreter.sizes.update(dict.fromkeys(op.bound, 0))
    _take_sizes(interpreter, op, op.results[:count], carried)
    while interpreter.shape([condition])[0] > 0 and (limit is None or len(rows) < interpreter.shape([limit])[0]):
        interpreter.iterations_left -= 1
        if interpreter.iterations_left < 0:
            raise FusileError(f"{describe(op)}: the loop runs for too long")
        results = interpreter.run_block(op.bodies[0].block, [*carried, *operands[count:]])
        (condition,) = interpreter.shape([op.again.data])
        for first, row in zip(rows[0] if rows else (), results[count:], strict=False):
            for sizes in zip(first.shape, row.shape, strict=True):
                if len(set(sizes)) > 1:
                    raise FusileError(f"{describe(op)}: {UNEVEN_ROWS.format(*sizes)}")
        carried = results[:count]
        rows.append(results[count:])
        interpreter.sizes[op.bound[0]] = len(rows)
        _take_sizes(interpreter, op, op.results[:count], carried)
    stacked = op.results[count:]
    if not rows:
        return [*carried, *(np.empty(interpreter.shape(x.shape), x.dtype.numpy) for x in map(type_of, stacked))]
    stacks = [np.stack(column) for column in zip(*rows, strict=True)]
    _take_sizes(interpreter, op, stacked, stacks)
    return [*carried, *stacks]
