"""Source locations survive every pass."""

import numpy as np
from xdsl.dialects.builtin import NameLoc

from fusile import BufferType, DType, Graph, TensorType, lang, ops
from fusile.codegen.machine import host_target
from fusile.engine.providers import Provider
from fusile.engine.sources import import_source
from fusile.ir import graph, host, kernel
from fusile.ir.locations import source_name
from fusile.ir.module import new_context
from fusile.passes.pipeline import with_checks


@lang.op("halve_until_small", shape=lambda x: x)
def halve_until_small(out: lang.Output, x: lang.Input) -> None:
    def element(index):
        value = x[index]
        while value > 1:
            value = lang.sqrt(value)
        return value

    lang.foreach(out, element)


def forward(x, ids, state, long):
    hidden = ops.softmax(x[ids] @ ops.constant(np.ones((8, 8), np.float32)) ** 2)
    state[...] = ops.concat([hidden[0], hidden[1]]).astype(DType.float16)
    return halve_until_small(ops.exp(hidden.T)) * 2, x, long.sum(), ops.arange(x.shape[0])


def test_every_op_that_does_work_has_a_source_line_after_every_pass():
    types = [TensorType(DType.float32, ["n", 8]), TensorType(DType.int64, [4]), BufferType(DType.float16, [16])]
    source = import_source(Graph("test", forward, [*types, TensorType(DType.float32, [1 << 20])]))
    context = new_context(Provider(host_target(), source.custom_ops))
    frames = graph.FuncOp | host.ProgramOp | host.InputOp | host.BindOp | host.WorkspaceOp
    for step in with_checks(None):
        step.apply(context, source.module)
        inner = [op for op in source.module.body.walk() if not isinstance(op, frames)]
        assert {op.name for op in inner if not isinstance(op.location, NameLoc)} - {"host.assert"} == set(), step.name

    (root,) = {(source_name(op), op.location.location.line.data) for op in inner if op.name == "math.sqrt"}
    assert root == ("halve_until_small", halve_until_small._function.__code__.co_firstlineno + 5)
    (fused,) = [code for title, code in kernel.kernels_of(source.module).items() if "halve" in title]
    assert {"exp", "halve_until_small", "multiply"} <= {source_name(op) for op in fused.walk()}
