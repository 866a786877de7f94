"""Compiling is linear in the size of the graph. These count work; `benchmarks/scaling.py` times it."""

import cProfile
import gc
import itertools
import pstats
import runpy
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, ops
from fusile.codegen import program
from fusile.codegen.machine import host_target
from fusile.engine.compiler import compile_source
from fusile.engine.loading import build_artifact
from fusile.engine.sources import import_source
from fusile.ir.expr import symbol
from fusile.passes.graph.fold_constants import FoldConstants
from fusile.passes.graph.fusion.order import Order
from fusile.passes.host import plan_memory
from support import assert_same, graph_of, interpreted, load, outputs, random_array, run

chains = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "chains.py"))
KINDS, from_dsl, as_onnx = list(chains["CHAINS"]), chains["from_dsl"], chains["as_onnx"]


def calls_to_compile(make, kind, nodes):
    with cProfile.Profile() as profile:
        build_artifact(import_source(make(kind, nodes)), host_target(), 2)
    return pstats.Stats(profile).total_calls


@pytest.mark.long
@pytest.mark.parametrize(("kind", "make"), [*((kind, as_onnx) for kind in KINDS), ("inputs", from_dsl)])
def test_each_further_node_takes_as_many_calls(kind, make):
    calls_to_compile(make, kind, 12)  # Imports.
    nodes = 1100 if kind == "outputs" else 400  # With fewer, a hundred of the outputs share one launch.
    assert calls_to_compile(make, kind, 4 * nodes) <= 4.2 * calls_to_compile(make, kind, nodes)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_long_chains_give_the_right_answer(kind):
    inputs = [random_array((4, 16), seed=seed) for seed, _ in enumerate(chains["input_shapes"](kind, 300))]
    expected = interpreted(from_dsl(kind, 300), *inputs)
    for actual, wanted in zip(outputs(load(as_onnx(kind, 300)), *inputs), expected, strict=True):
        assert_same(actual, wanted, rtol=1e-3, atol=1e-4)


@pytest.fixture
def lowered():
    """Gives the LLVM module with a graph's host program, without compiling that."""
    return lambda graph: compile_source(import_source(graph), host_target())[1].parts[-1]


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(None) or function(*arguments))
    return calls


def test_the_check_for_cycles_stays_nearby(lowered, monkeypatch):
    calls = calls_of(monkeypatch, Order, "_neighbours")
    lowered(from_dsl("residual", 30))
    few = len(calls)
    lowered(from_dsl("residual", 120))
    assert len(calls) - few <= 4.4 * few


def test_planning_does_not_look_at_every_free_slot(lowered, monkeypatch):
    def twice(x):
        for _ in range(2):
            x = sum(reversed([*itertools.accumulate([x] * 21, ops.matmul)]))  # All the products are alive together.
        return x

    calls = calls_of(monkeypatch, plan_memory, "estimate")
    lowered(graph_of(twice, random_array((1, 1))))
    assert 20 < len(calls) < 4 * 2 * 20


def test_a_long_host_program_is_cut_into_pieces(lowered, monkeypatch):
    def longest(count):
        graph = Graph("g", lambda *inputs: [-x for x in inputs], [TensorType(DType.float32, ["n", 4])] * count)
        return max(len(function.blocks) for function in lowered(graph).functions)

    monkeypatch.setattr(program, "_OPS_IN_A_PIECE", 15)
    assert longest(60) == longest(30)


def test_pieces_share_sizes_memory_and_errors(monkeypatch):
    monkeypatch.setattr(program, "_OPS_IN_A_PIECE", 2)
    x, indices = random_array((7, 3)), np.array([2, 0])
    shapes = [[2 * symbol("n") + 1, 3], ["m"]]
    model = load(graph_of(lambda x, i: (x[i], x - ops.sum(x)), x, indices, shapes=shapes))
    for actual, expected in zip(outputs(model, x, indices), (x[indices], x - x.sum()), strict=True):
        assert_same(actual, expected, atol=1e-5)
    with pytest.raises(FusileError, match="index 7 is out of range for an axis of size 7"):
        model.execute(x, indices + 5)
    with pytest.raises(FusileError, match="its axis 0 has size 6"):
        model.execute(x[1:], indices)


def test_the_collector_waits_during_a_compile_and_not_after():
    usual, seen = gc.get_threshold(), []
    source = import_source(from_dsl("views", 2))
    compile_source(source, host_target(), before_pass=lambda *_: seen.append(gc.get_threshold()[0]))
    assert min(seen) > 100 * usual[0] and gc.get_threshold() == usual


def test_a_concat_of_very_many_parts():
    x = random_array((67, 8))
    assert_same(run(lambda x: ops.concat([x[row : row + 1] for row in range(66, -1, -1)]), x, verify=False), x[::-1])


def test_a_chain_of_pads_is_cut_before_its_branches_nest_too_deeply():
    def shifted(x):
        for _ in range(100):
            x = ops.pad(x, [(1, 1)])[1:-1]
        return x

    x = random_array((5,))
    assert_same(run(shifted, x, shapes=[["n"]], verify=False), x)


def test_a_chain_of_symbolic_slices_keeps_a_short_size():
    with Graph("g", input_types=[TensorType(DType.float32, ["n"])]) as graph:
        (x,) = graph.inputs
        for _ in range(300):
            x = x[1:]
    assert str(x.shape[0]) == "max(n - 300, 0)"


def test_folding_does_not_double_a_constant_at_every_step():
    def doubled(x):
        constant = ops.constant(np.ones(2000, np.float32))
        for _ in range(12):
            constant = ops.concat([constant, -constant])
        return constant

    module = import_source(graph_of(doubled, random_array((1,)))).module
    FoldConstants().apply(None, module)
    assert {op.type.size for op in module.walk() if op.name == "graph.constant"} == {2000}
