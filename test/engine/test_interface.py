"""The public interface, as a user meets it."""

import copy
import os
import pickle
import threading

import numpy as np
import onnx
import pytest
from xdsl.passes import ModulePass

from fusile import (
    CPU,
    Accelerator,
    BufferType,
    DType,
    FusileError,
    Graph,
    InferenceSession,
    Tensor,
    TensorType,
    accelerator_count,
    dim,
    ops,
)
from fusile.base.errors import InternalError
from fusile.passes import default_pipeline
from fusile.passes.graph.cse import Cse
from fusile.tools import opt
from support import assert_same, outputs, random_array

F32 = DType.float32


def test_sine():
    graph = Graph("sine", forward=lambda x: ops.sin(x), input_types=[TensorType(DType.float32, shape=[2, 3])])
    device = CPU() if accelerator_count() == 0 else Accelerator()
    model = InferenceSession(devices=[device]).load(graph)
    x = Tensor.from_numpy(np.ones((2, 3), np.float32)).to(device)
    assert_same(model.execute(x)[0].to(CPU()).to_numpy(), np.sin(np.ones((2, 3), np.float32)), rtol=2e-7)


def test_mlp_serves_every_batch_and_survives_its_ir(tmp_path):
    w1, b1, w2 = random_array((784, 40)) / 28, random_array((40,)), random_array((40, 10))
    with Graph("mlp", input_types=[TensorType(DType.float32, ["batch", 784])]) as graph:
        (x,) = graph.inputs
        hidden = ops.gelu(x @ ops.constant(w1) + ops.constant(b1), approximate="tanh")
        graph.output(ops.softmax(hidden @ ops.constant(w2), axis=-1))
    graph.save(tmp_path / "mlp.mlir")
    for model in map(InferenceSession().load, (graph, tmp_path / "mlp.mlir")):
        for batch in (0, 1, 37):
            x = random_array((batch, 784))
            h = x.astype(np.float64) @ w1 + b1
            weights = np.exp(0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) @ w2)
            assert_same(*outputs(model, x), (weights / weights.sum(-1, keepdims=True)).astype(np.float32), atol=5e-6)
    (tmp_path / "mlp.safetensors").unlink()
    with pytest.raises(FusileError, match=r"has no data.*safetensors"):
        InferenceSession().load(tmp_path / "mlp.mlir")


@pytest.fixture(scope="module")
def lookup():
    types = [TensorType(F32, ["n", 4], "table"), TensorType(DType.int64, ["k"], "ids"), TensorType(F32, ["k"], "gain")]
    return InferenceSession().load(Graph("lookup", lambda table, ids, gain: table[ids] * gain[:, None], types))


TABLE, IDS, GAIN = random_array((5, 4)), np.array([4, -5, 2]), random_array((3,))
EXPECTED = TABLE[IDS] * GAIN[:, None]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((TABLE, IDS), r"takes 3 inputs \['table', 'ids', 'gain'\], but got 2"),
        ((TABLE, IDS, GAIN, GAIN), "but got 4"),
        (({"table": TABLE, "ids": IDS},), "missing input 'gain'"),
        (({"table": TABLE, "ids": IDS, "gian": GAIN},), "no input 'gian'; did you mean 'gain'"),
        ((TABLE.astype(np.float64), IDS, GAIN), "'table' must be float32, but it is float64"),
        ((TABLE.astype(np.complex64), IDS, GAIN), "'table'.*complex64.*not a supported dtype"),
        ((TABLE.tolist(), IDS, GAIN), "'table'.*but got list"),
        ((TABLE[0], IDS, GAIN), r"'table' must have rank 2, as in \[n, 4\], but it has rank 1"),
        ((np.zeros((1,) * 11, np.float32), IDS, GAIN), "but it has rank 11"),
        ((TABLE[:, :3], IDS, GAIN), r"'table' must have shape \[n, 4\], but its axis 1 has size 3"),
        ((TABLE, IDS, GAIN[:2]), "'gain'.*has size 2, and k is 3 from axis 0 of 'ids'"),
        ((TABLE, IDS + 1, GAIN), r"test_interface.py:\d+: getitem: index 5 is out of range for an axis of size 5"),
        ((TABLE, IDS - 1, GAIN), "index -6 is out of range"),
        ((TABLE, IDS * 0 + 2**62, GAIN), f"index {2**62} is out of range"),
        ((TABLE[:0], IDS, GAIN), "cannot index an axis of size 0"),
    ],
)
def test_a_bad_call_names_its_cause_and_the_model_still_works(lookup, inputs, message):
    with pytest.raises(FusileError, match=message):
        lookup.execute(*inputs)
    assert_same(*outputs(lookup, {"gain": GAIN, "ids": IDS, "table": TABLE}), EXPECTED)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: Tensor.from_numpy(np.asfortranarray(array)),
        unaligned,
        read_only,
        OnlyDLPack,
    ],
)
def test_any_memory_layout_gives_the_right_answer(lookup, disguise):
    assert_same(*outputs(lookup, *map(disguise, (TABLE, IDS, GAIN))), EXPECTED)


def test_outputs_belong_to_the_caller():
    model = InferenceSession().load(Graph("same", lambda x: (x, x), [TensorType(F32, [3])]))
    first, second = model.execute(GAIN)
    later = model.execute(GAIN * 2)
    del model, later
    np.from_dlpack(first)[...] = 0
    assert_same(first.to_numpy(), np.zeros(3, np.float32))
    assert_same(second.to_numpy(), GAIN)
    assert GAIN.all()


def test_an_algebraic_input_size_is_solved_and_checked():
    graph = Graph("odd", lambda x: ops.zeros([dim("n")]), [TensorType(F32, [dim("n") * 2 + 3], "x")])
    model = InferenceSession().load(graph)
    assert model.execute(random_array((9,)))[0].shape == (3,)
    for size in (1, 4):
        with pytest.raises(FusileError, match=rf"must have shape \[n \* 2 \+ 3\], but its axis 0 has size {size}"):
            model.execute(random_array((size,)))


def test_sizes_beyond_memory_are_errors():
    model = InferenceSession().load(
        Graph("outer", lambda x: ops.zeros([dim("n"), dim("n")]), [TensorType(F32, ["n", 0])])
    )
    with pytest.raises(FusileError, match="out of memory: output 'output0' needs"):
        model.execute(np.zeros((2**28, 0), np.float32))
    with pytest.raises(FusileError, match="too large to address"):
        model.execute(np.zeros((2**40, 0), np.float32))
    assert model.execute(np.zeros((2, 0), np.float32))[0].shape == (2, 2)


def test_a_buffer_must_be_a_dense_writable_tensor_and_may_alias_an_input():
    def forward(buffer, x):
        buffer[...] = x[::-1]

    model = InferenceSession().load(Graph("flip", forward, [BufferType(F32, ["n"], "state"), TensorType(F32, ["n"])]))
    state = np.arange(100, dtype=np.float32)
    for wrong in (state, Tensor.from_numpy(state[::-1]), Tensor.from_numpy(read_only(state))):
        with pytest.raises(FusileError, match="'state' is updated in place"):
            model.execute(wrong, state)
    assert model.execute(Tensor.from_numpy(state), state) == []
    assert_same(state, np.arange(100, dtype=np.float32)[::-1])


def test_input_shapes_pins_symbols():
    graph = Graph("tail", lambda x, y: x[1:] + y, [TensorType(F32, ["n", "m"], "x"), TensorType(F32, ["m"], "y")])
    model = InferenceSession().load(graph, input_shapes={"x": (5, 4)})
    assert_same(*outputs(model, TABLE, TABLE[0]), TABLE[1:] + TABLE[0])
    with pytest.raises(FusileError, match=r"'x' must have shape \[5, 4\]"):
        model.execute(TABLE[:4], TABLE[0])
    for shapes, message in [
        ({"z": (1,)}, "no such input"),
        ({"x": (5,)}, "cannot be"),
        ({"x": (5, 4), "y": (3,)}, "cannot be"),
    ]:
        with pytest.raises(FusileError, match=message):
            InferenceSession().load(graph, input_shapes=shapes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InferenceSession(devices=[CPU(), CPU()]), "one device"),
        (lambda: InferenceSession(num_threads=0), "num_threads"),
        (lambda: InferenceSession().load(3), "cannot load a int"),
        (lambda: InferenceSession().load("missing.onnx"), "no such file"),
        (lambda: InferenceSession().load(Graph("open")), "no outputs yet"),
        (lambda: default_pipeline().insert_before("form-fusion", Cse()), "did you mean 'form-fusions'"),
        (lambda: Accelerator(accelerator_count()), "no accelerator"),
    ],
)
def test_misuse_is_a_clear_error(call, message):
    with pytest.raises(FusileError, match=message):
        call()


def test_a_users_pass_runs_where_it_is_put():
    seen = []

    class Spy(ModulePass):
        name = "spy"

        def apply(self, ctx, op):
            seen.append({inner.name for inner in op.walk()} & {"graph.map", "graph.fusion"})

    pipeline = default_pipeline().insert_before("form-fusions", Spy()).insert_after("form-fusions", Spy())
    InferenceSession().load(Graph("exp", ops.exp, [TensorType(F32, [3])]), pipeline=pipeline)
    assert seen == [{"graph.map"}, {"graph.map", "graph.fusion"}]


def test_an_internal_failure_saves_the_ir_and_gives_a_command_that_runs(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with (
        monkeypatch.context() as patch,
        pytest.raises(InternalError, match="'cse' failed: ZeroDivisionError") as caught,
    ):
        patch.setattr(Cse, "apply", lambda *_: 1 / 0)
        InferenceSession().load(Graph("exp", ops.exp, [TensorType(F32, [3])]))
    assert opt.main(str(caught.value).partition("fusile-opt ")[2].split()) == 0
    assert "math.exp" in capsys.readouterr().out


@pytest.fixture(scope="module")
def busy():
    """A model that keeps the pool busy, its input, and the result from one thread."""
    weights = random_array((96, 96))
    graph = Graph("busy", lambda x: ops.sum(ops.softmax(x @ weights), axis=0), [TensorType(F32, ["n", 96])])
    x = random_array((700, 96))
    return InferenceSession(num_threads=3).load(graph), x, *outputs(InferenceSession(num_threads=1).load(graph), x)


def test_many_threads_can_call_one_model(busy):
    model, x, expected = busy
    results = []
    callers = [
        threading.Thread(target=lambda: results.extend(outputs(model, x)[0] for _ in range(40))) for _ in range(6)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert len(results) == 240
    assert all(np.array_equal(result, expected) for result in results)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers(busy):
    model, x, expected = busy
    model.execute(x)
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(outputs(model, x)[0], expected) and len(os.listdir("/proc/self/task")) == 3 else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_millions_of_elements_broadcast_or_fail_at_run_time():
    text = '<ir_version: 8, opset_import: ["" : 18]> g (float[?] a, float[?] b) => (float[?] y) { y = Add(a, b) }'
    model, x = InferenceSession().load(onnx.parser.parse_model(text)), random_array((2**22 + 1,))
    assert_same(*outputs(model, x, x), x + x)
    assert_same(*outputs(model, x[:1], x), x[:1] + x)
    with pytest.raises(FusileError, match="do not broadcast"):
        model.execute(x, x[: 2**21 + 1])


def test_a_model_is_its_own_copy_and_refuses_to_be_pickled(lookup):
    assert copy.deepcopy({"model": lookup})["model"] is lookup
    with pytest.raises(FusileError, match="cannot be pickled"):
        pickle.dumps(lookup)
