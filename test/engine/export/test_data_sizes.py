"""Exported outputs whose sizes come from data."""

import platform
from pathlib import Path

import numpy as np
import pytest
from exporting import output_of

from fusile import DType, FusileError, Graph, InferenceSession, TensorType, ops
from fusile.frontend.graph.control import loop
from fusile.frontend.graph.sizes import size_from
from fusile.ir import graph as graph_ir
from fusile.ir.data_sizes import UpperBounds
from fusile.ir.expr import Symbol, evaluate
from fusile.runtime.tensor import Tensor
from support import interpreted, outputs

RELEASED = Path(__file__).with_name("released")
TYPES = [TensorType(DType.int32, ["n"]), TensorType(DType.int64, [])]


def test_the_library_gives_a_bound_and_then_the_size(tmp_path):
    def forward(x, k):
        _, (rows,) = loop(lambda i: (k > i + 1, [], [x * 2]), [], at_most=4)
        return rows, x[: size_from(k)], x + 1

    InferenceSession().load(Graph("sized", forward, TYPES)).export(tmp_path / "libsized.so")
    model, x = InferenceSession().load(tmp_path / "libsized.so"), np.arange(3, dtype=np.int32)
    assert model._library.description.format == 2
    bounds = model._idle[0].bind([Tensor.from_numpy(x), Tensor.from_numpy(np.array(1))])
    assert [shape for _, shape in bounds] == [(4, 3), (3,), (3,)]
    for k, rows in ((2, 2), (0, 1), (9, 4)):
        assert [y.tolist() for y in outputs(model, x, np.array(k))] == [[[0, 2, 4]] * rows, [0, 1, 2][:k], [1, 2, 3]]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the released library is for x86-64")
def test_the_released_format_2_from_c_and_python(tmp_path):
    (tmp_path / "main.c").write_text("""
        #include "v2.h"
        int main(void) {
            int64_t x[] = {5, 2}, k = 1, chosen[4], grown[6], sums[4];
            int32_t calls = 0;
            fusile_tensor in[] = {{x, FUSILE_INT64, 1, {2}}, {&k, FUSILE_INT64, 0}, {&calls, FUSILE_INT32, 1, {1}}};
            fusile_tensor out[] = {{chosen}, {grown}, {sums}};
            v2_model *m;
            if (v2_create(&m, NULL) || v2_output_shapes(m, in, out)) return 1;
            if (out[0].shape[0] != 4 || out[1].shape[0] != 6 || out[2].shape[0] != 4 || v2_run(m, in, out)) return 2;
            if (out[0].shape[0] != 1 || out[1].shape[0] != 4 || out[2].shape[0] != 2 || sums[1] != 12) return 3;
            if (!v2_run(m, in, out)) return 4; /* The descriptors no longer promise enough memory. */
            v2_destroy(m);
        }""")
    output_of("cc", f"-I{RELEASED}", "main.c", RELEASED / "libv2.so", cwd=tmp_path)
    output_of("./a.out", cwd=tmp_path)
    inputs = np.array([5, 2]), np.array(1), Tensor.from_numpy(np.zeros(1, np.int32))
    found = outputs(InferenceSession().load(RELEASED / "libv2.so"), *inputs)
    assert [y.tolist() for y in found] == [[5], [5, 2, 5, 6], [7, 12]]


def test_an_output_without_a_bound_is_refused(tmp_path):
    model = InferenceSession().load(Graph("endless", lambda x, k: ops.arange(size_from(k)), TYPES))
    with pytest.raises(FusileError, match=r"output 'output0' has shape \[size1\], .* no upper bound"):
        model.export(tmp_path / "libendless.so")
    assert not list(tmp_path.iterdir())


def test_bounds_hold_and_are_reached():
    def forward(x, k):
        n = x.shape[0]
        size = size_from(k, n)
        sizes = [n - size, size * size, (size + 1) // 2, size % 3, 2 * size + 1]
        grown, _ = loop(lambda i, y: (True, [ops.concat([y, x])], []), [x], at_most=size)
        shrunk = ops.while_loop(lambda y: y.sum() > k, lambda y: y[1:], x)
        chosen = ops.cond(k > 2, lambda: x[:2], lambda: ops.tile(x, 2))
        return *(ops.zeros([each]) for each in sizes), *grown, shrunk, chosen

    graph = Graph("bounds", forward, TYPES)
    bounds = UpperBounds(function := graph_ir.function_of(graph._module))
    most = [evaluate(bounds(value.type.data.shape[0]), {Symbol("n"): 5}) for value in function.returned]
    seen = [[len(y) for y in interpreted(graph, np.ones(5, np.int32), np.array(k))] for k in range(6)]
    assert most == np.max(seen, axis=0).tolist()
