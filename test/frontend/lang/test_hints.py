"""Hints reach the machine code, and never change a result."""

import re

import pytest

from fusile import lang
from fusile.base.target import named_target
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from support import assert_same, graph_of, load, outputs, random_array


@lang.op("doubled_with_hints", shape=lambda x: x)
def doubled(out: lang.Output, x: lang.Input):
    for i in lang.unrolled_range(x.shape[0], by=4):
        x.prefetch(i + 1_000_000)  # Far outside the tensor.
        out[i] = x[i] * 2


@pytest.mark.parametrize(("before", "has_prefetch"), [(lambda x: x, True), (lambda x: x[::-1], True), (abs, False)])
def test_prefetch_and_unrolling(before, has_prefetch):
    """A prefetch follows a fused view. It is dropped with the memory that it names, when a map takes its place."""
    graph = graph_of(lambda x: doubled(before(x)), random_array((1,)), shapes=[["n"]])
    model = load(graph)
    for x in (random_array((size,)) for size in (0, 3, 4, 13)):
        assert_same(*outputs(model, x), before(x) * 2)
    assembly = compile_source(import_source(graph), named_target("x86-64-v3"))[1].assembly()
    assert ("prefetcht" in assembly) == has_prefetch
    assert len(re.findall(r"\tv(?:add|mul)ss\t", assembly)) >= 4
