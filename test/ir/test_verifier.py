"""The verifier skips what it has seen, and must still find each kind of change."""

import pytest
from xdsl.dialects import arith, builtin, math
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import DiagnosticException

from fusile import DType, Graph, TensorType, ops
from fusile.ir import graph
from fusile.ir.attributes import TensorAttr
from fusile.ir.verifier import Verifier


def first(module, kind):
    return next(op for op in module.walk() if isinstance(op, kind))


def move_to_the_front(op):
    block = op.parent
    block.insert_op_before(block.detach_op(op), block.first_op)


def retype(value, new_type):
    Rewriter.replace_value_with_new_type(value, new_type)


CHANGES = {
    "a property": lambda module: first(module, graph.ReduceOp).set("axis", 5),
    "an unknown property": lambda module: first(module, math.ExpOp).properties.update(odd=builtin.UnitAttr()),
    "the operands": lambda module: setattr(first(module, arith.AddfOp), "operands", []),
    "a scalar's type": lambda module: retype(first(module, math.ExpOp).result, builtin.f64),
    "an input's type": lambda module: retype(
        graph.function_of(module).block.args[0], TensorAttr(TensorType(DType.float32, [5, 3]))
    ),
    "the order": lambda module: move_to_the_front(first(module, graph.ReduceOp)),
    "an op that is gone": lambda module: first(module, graph.YieldOp).detach(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_found_after_the_module_was_verified(change):
    module = Graph("g", lambda x: ops.sum(ops.exp(x) + x, axis=1), [TensorType(DType.float32, [2, 3])])._module
    verifier = Verifier()
    verifier(module), verifier(module)
    CHANGES[change](module)
    with pytest.raises(DiagnosticException):
        verifier(module)
