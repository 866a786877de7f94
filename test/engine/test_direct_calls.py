"""A model with buffers goes straight to native code, unless its arguments need a copy or are a mistake."""

import numpy as np
import pytest

from fusile import BufferType, DType, FusileError, Graph, Model, Tensor, TensorType
from support import load

pytestmark = pytest.mark.cpu_only


@pytest.fixture(scope="module")
def model():
    def forward(x, first, second):
        first[...] = 0
        second += 1
        return x + first.sum()

    types = [TensorType(DType.int32, ["n", 2]), BufferType(DType.int32, ["m"], "a"), BufferType(DType.int32, [2], "b")]
    return load(Graph("test", forward, types))


def test_neighbours_in_memory_take_the_direct_path(model, monkeypatch):
    monkeypatch.delattr(Model, "_execute")
    memory = np.arange(8, dtype=np.int32)
    (result,) = model.execute(memory[2:6].reshape(2, 2), Tensor(memory[:2]), Tensor(memory[6:]))
    assert (result.to_numpy().tolist(), memory.tolist()) == ([[2, 3], [4, 5]], [0, 0, 2, 3, 4, 5, 7, 8])
    model.execute({"input0": memory[1:1].reshape(0, 2), "a": Tensor(memory[:2]), "b": Tensor(memory[6:])})
    assert memory[6:].tolist() == [8, 9]


def test_numpy_scalars_take_it_too(monkeypatch):
    doubling = load(Graph("test", lambda x: x * 2, [TensorType(DType.float32, [])]))
    monkeypatch.delattr(Model, "_execute")
    assert doubling.execute(np.float32(1.5))[0].to_numpy() == 3


@pytest.mark.parametrize("start", [0, 5])
def test_an_input_that_overlaps_a_buffer_by_one_element_keeps_its_value(model, start):
    memory = np.arange(1, 10, dtype=np.int32)
    x = memory[start : start + 4].reshape(2, 2)
    expected = x.tolist()
    assert model.execute(x, Tensor(memory[3:6]), Tensor(np.zeros(2, np.int32)))[0].to_numpy().tolist() == expected


def test_unfit_buffers_are_refused(model):
    x, memory, frozen = np.zeros((1, 2), np.int32), np.ones(4, np.int32), np.ones(2, np.int32)
    frozen.flags.writeable = False
    for message, first in [
        ("the buffers 'a' and 'b' share memory", Tensor(memory[:3])),
        ("must be a dense, writable Tensor, but it is a ndarray", memory[:2]),
        ("strided, unaligned or read-only", Tensor(frozen)),
        ("strided, unaligned or read-only", Tensor(np.ones(4, np.int32)[::2])),
    ]:
        with pytest.raises(FusileError, match=message):
            model.execute(x, first, Tensor(memory[2:]))
    assert memory.all() and frozen.all()
