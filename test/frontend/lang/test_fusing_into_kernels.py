"""`exp`, a user's op, then `* 2 + bias` is one kernel, however the op's loops are written."""

import numpy as np
import pytest

from fusile import lang, ops
from support import assert_same, graph_of, load, outputs, random_array


def by_foreach(out, x):
    lang.foreach(out, lambda index: x[index] + 1)


def by_plain_loops(out, x):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] + 1


def by_one_task_for_each_element(out, x):
    for position in lang.parallel_range(x.size):
        at = lang.unravel(position, x.shape)
        out[at] = x[at] + 1


def by_clipped_tiles(out, x):
    rows, columns = x.shape
    for top in lang.parallel_range(0, rows, 48):
        for left in range(0, columns, 512):
            for i in range(top, min(top + 48, rows)):
                for j in lang.vector_range(left, min(left + 512, columns)):
                    out[i, j] = x[i, j] + 1


def by_guarded_tiles_through_a_local(out, x):
    rows, columns = x.shape
    across = lang.ceildiv(columns, 256)
    for task in lang.parallel_range(lang.ceildiv(rows, 24) * across):
        top, left = task // across * 24, task % across * 256
        tile = lang.local(x.dtype, [24, 256])
        for i in range(24):
            for j in range(256):
                tile[i, j] = x[top + i, left + j] if top + i < rows and left + j < columns else 0
        for j in range(256):
            for i in range(24):
                if top + i < rows and left + j < columns:
                    out[top + i, left + j] = tile[i, j] + 1


def by_masked_vectors(out, x):
    for i in lang.parallel_range(x.shape[0]):
        for start in range(0, x.shape[1], 32):
            for part in lang.static_range(0, 32, 8):
                if (j := start + part + lang.lanes(8)) < x.shape[1]:
                    out[i, j] = x[i, j] + 1


def by_while_loops(out, x):
    for i in lang.parallel_range(x.shape[0]):
        j = 0
        while j < x.shape[1]:
            out[i, j] = x[i, j] + 1
            j += 1


@pytest.mark.parametrize("shape", [["rows", "columns"], [130, 301]], ids=["symbolic", "static"])
@pytest.mark.parametrize("loops", [each for name, each in list(globals().items()) if name.startswith("by_")])
def test_one_kernel(loops, shape):
    @lang.op("add_one", shape=lambda x: x)
    def add_one(out: lang.Output, x: lang.Input):
        loops(out, x)

    x, bias = random_array((130, 301)), random_array(301, seed=1)
    model = load(graph_of(lambda x, bias: add_one(ops.exp(x)) * 2 + bias, x, bias, shapes=[shape, shape[1:]]))
    assert len(model.kernels) == 1, model.explain()
    assert_same(outputs(model, x, bias)[0], np.float32((np.exp(np.float64(x)) + 1) * 2 + bias), rtol=1e-6, atol=1e-6)


def test_a_costly_prologue_stays_out_of_a_kernel_that_reads_each_element_many_times():
    @lang.op("distances", shape=lambda x: x)
    def distances(out: lang.Output, x: lang.Input):
        for i in lang.parallel_range(x.shape[0]):
            total = 0
            for j in range(x.shape[0]):
                total += abs(x[i] - x[j])
            out[i] = total

    x = random_array(200)
    model = load(graph_of(lambda x: distances(ops.exp(x)), x))
    assert len(model.kernels) == 2 and "several times" in model.explain()
    assert_same(outputs(model, x)[0], np.float32(abs(np.exp(np.float64(x))[:, None] - np.exp(x)).sum(1)), rtol=1e-5)
