"""A large model is compiled in parts, on several threads."""

import threading

import pytest

from fusile import DType, FusileError, Graph, InferenceSession, TensorType, ops
from fusile.base.errors import InternalError
from fusile.codegen import llvm_driver
from fusile.codegen import module as code_generation
from fusile.codegen.machine import host_target
from fusile.engine.compiler import compile_source
from fusile.engine.loading import build_artifact
from fusile.engine.sources import import_source
from support import assert_same, interpreted, outputs, random_array


def forward(x):
    return ops.exp(x), ops.sum(x, 0), ops.softmax(x[1:])


GRAPH = Graph("g", forward, [TensorType(DType.float32, ["n", 5])])


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(code_generation, "_PART_SIZE", 1)


def object_files(threads):
    return build_artifact(import_source(GRAPH), host_target(), threads).object_files


def test_a_small_model_is_one_part():
    graph = Graph("g", lambda x: (-x, ops.sum(x)), [TensorType(DType.float32, [5])])
    assert len(compile_source(import_source(graph), host_target())[1].parts) == 1


def test_the_code_is_the_same_for_any_number_of_threads(small_parts):
    alone = object_files(1)
    assert len(alone) >= 3 and object_files(4) == alone


def test_the_parts_run_from_a_compile_the_cache_and_a_library(small_parts, tmp_path):
    session, x = InferenceSession(num_threads=2), random_array((9, 5))
    compiled = session.load(GRAPH)
    compiled.export(tmp_path / "libparts.so")
    for model in (compiled, session.load(GRAPH), session.load(tmp_path / "libparts.so")):
        for actual, expected in zip(outputs(model, x), interpreted(GRAPH, x), strict=True):
            assert_same(actual, expected, rtol=1e-5, atol=1e-6)


def test_the_parts_are_shown_as_one_module(small_parts):
    text = compile_source(import_source(GRAPH), host_target())[1].llvm_ir()
    assert text.count("target triple") == 1
    assert not [line for line in text.splitlines() if line.startswith("declare") and "@kernel." in line]


def test_a_failure_in_llvm_says_how_to_repeat_it_and_leaves_no_thread(small_parts, monkeypatch, tmp_path):
    monkeypatch.setattr(llvm_driver.Optimised, "object_file", lambda _: 1 / 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = threading.active_count()
    with pytest.raises(FusileError, match=r"(?s)code generation failed: ZeroDivisionError.*fusile-opt") as caught:
        object_files(2)
    assert isinstance(caught.value, InternalError) and threading.active_count() == before


def test_a_process_that_can_start_no_thread_still_compiles(small_parts, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert len(object_files(2)) >= 3


def test_llvm_runs_without_llvmlites_lock(monkeypatch):
    wrapper, locked = type(llvm_driver.llvm.ffi.lib.LLVMPY_ParseAssembly), set()
    call = wrapper.__call__
    monkeypatch.setattr(wrapper, "__call__", lambda self, *args: locked.add(self._cfn.__name__) or call(self, *args))
    object_files(2)
    assert "LLVMPY_ParseAssembly" in locked
    assert not locked & {"LLVMPY_RunNewModulePassManager", "LLVMPY_TargetMachineEmitToMemory"}
