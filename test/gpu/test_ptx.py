"""The library's elementwise and row kernels as ptxas sees them."""

import re

import pytest

from fusile import DType, Graph, TensorType, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from nvidia_tools import assemble


def ptx_of(function, dtype, *shapes, target="sm_80"):
    graph = Graph("test", function, [TensorType(dtype, shape) for shape in shapes])
    return compile_source(import_source(graph), NAMED_TARGETS[target])[1].ptx


def global_accesses(ptx):
    return re.findall(r"(?:ld|st)\.global\S*", ptx)


@pytest.mark.parametrize("dtype", [DType.float32, DType.bfloat16, DType.float64])
def test_an_elementwise_thread_moves_16_bytes_at_a_time(dtype):
    accesses = global_accesses(ptx_of(lambda x, bias: ops.relu(x + bias), dtype, ["n", 64], [64]))
    assert len(accesses) == 3 and all(re.search(r"\.(v4\.b32|v2\.b64)$", access) for access in accesses)


@pytest.mark.parametrize(("length", "vectors"), [(1024, 8), (4096, 4)])
def test_softmax_reads_a_row_once_and_reduces_it_with_shuffles(length, vectors):
    ptx = ptx_of(ops.softmax, DType.float32, ["n", length])
    assert sorted(global_accesses(ptx)) == ["ld.global.nc.v4.b32"] * vectors + ["st.global.v4.b32"] * vectors
    assert "shfl.sync" in ptx


@pytest.mark.parametrize(
    "target", ["sm_80", *(pytest.param(x, marks=pytest.mark.long) for x in ("sm_86", "sm_89", "sm_90"))]
)
def test_the_kernels_assemble_without_spills(target):
    def forward(x, wide):
        rows = [ops.layer_norm(x + 1, x[0], x[0]), ops.softmax(x), ops.softmax(wide), x.argmax(1), x.sum(0)]
        return *rows, ops.gelu(x.astype(DType.bfloat16)).T, x[x.argmax(0)]

    assembled = assemble(ptx_of(forward, DType.float32, ["n", "m"], ["n", 8192], target=target), target)
    assert assembled.spilled_bytes == 0


@pytest.mark.long
def test_a_kernel_can_take_hundreds_of_tensors():
    assemble(ptx_of(lambda *xs: ops.concat(xs), DType.int64, *[[1]] * 560), "sm_80")
