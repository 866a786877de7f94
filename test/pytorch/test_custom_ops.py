"""Our ops as PyTorch operators, tensors in both directions, and the manual."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import support
from fusile import DType, FusileError, InferenceSession, Tensor, TensorType, lang, torch_op
from fusile.frontend.lang import registry
from fusile.frontend.torch.tensors import TORCH_DTYPES
from pytorch_support import AUTO, check, export, randn

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_ops", {})


def shifter():
    @lang.op("shift", shape=lambda x, **_: x)
    def shift(out: lang.Output, x: lang.Input, *, by: float = 1.0):
        lang.foreach(out, lambda at: x[at] + by)

    return torch_op(shift)


def test_it_runs_eagerly_and_fuses_when_compiled(monkeypatch):
    shift, x = shifter(), randn(4, 3)
    assert_close([shift(x.t()), torch.ops.fusile.shift(x, by=3)], [x.t() + 1, x + 3])

    def function(x):
        return shift(x.exp(), by=5) * 2

    model = check(function, [x], [randn(7, 3)], dynamic=[{0: AUTO}], compiled=True)
    assert [kernel.ops for kernel in model.kernels] == [("exp", "shift", "mul")]
    loaded, load = [], InferenceSession.load
    monkeypatch.setattr(InferenceSession, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    assert_close(torch.compile(function, backend="fusile", options={"device": support.DEVICE})(x), (x.exp() + 5) * 2)
    assert [len(model.kernels) for model in loaded] == [1]


def test_lists_several_outputs_and_parameters_of_each_kind():
    def shape(xs, dtype, **_):
        return TensorType(dtype, [xs[0].shape[0] // 2]), TensorType(xs[0].dtype, [2 * xs[0].shape[0] + 1])

    @lang.op("pairs", domain="com.example", shape=shape)
    def pairs(
        sums: lang.Output,
        filled: lang.Output,
        xs: list[lang.Input],
        *,
        dtype: DType,
        weights: tuple[int, ...] = (1, 1),
        mode="first",
    ):
        lang.foreach(sums, lambda at: (xs[0][2 * at[0]] * weights[0] + xs[1][2 * at[0]] * weights[1]).astype(dtype))
        lang.foreach(filled, lambda at: xs[0 if mode == "first" else 1][0])

    operator, a, b = torch_op(pairs), randn(6), randn(6) + 1
    assert operator is torch_op(pairs) is torch.ops.fusile.com_example_pairs.default

    def function(a, b):
        return operator([a, b], dtype=torch.float64, weights=(2, 3), mode="second")

    assert_close(function(a, b), ((2 * a + 3 * b)[::2].double(), b[0].expand(13)))
    check(function, [a, b], [randn(9), randn(9)], dynamic=[{0: AUTO}] * 2, compiled=True)


def test_a_file_finds_its_op_in_custom_ops_path(tmp_path):
    torch.export.save(export(shifter(), randn(3)), tmp_path / "model.pt2")
    (tmp_path / "ops.py").write_text(
        "from fusile import lang\n"
        "@lang.op('shift', shape=lambda x, by: x)\n"
        "def shift(out: lang.Output, x: lang.Input, *, by: float = 4.0):\n"
        "    lang.foreach(out, lambda at: x[at] + by)\n"
    )
    registry._ops.clear()
    with pytest.raises(FusileError, match=r"there is no op named 'shift'.*custom_ops_path"):
        InferenceSession().load(tmp_path / "model.pt2")
    model = InferenceSession().load(tmp_path / "model.pt2", custom_ops_path=tmp_path / "ops.py")
    assert_close(torch.from_dlpack(model.execute(randn(3))[0]), randn(3) + 4)


def test_mistakes():
    @lang.op("shapeless")
    def shapeless(out: lang.Output): ...

    with pytest.raises(FusileError, match="no shape function"):
        torch_op(shapeless)
    with pytest.raises(FusileError, match=r"decorated with lang\.op"):
        torch_op(print)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        shifter()(randn(3).requires_grad_()).sum().backward()


@pytest.mark.parametrize("dtype", DType)
def test_tensors_share_their_memory_both_ways(dtype):
    theirs = torch.arange(12).reshape(3, 4).to(TORCH_DTYPES[dtype]).requires_grad_(dtype.is_float)[1:, ::2]
    ours = Tensor.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert (ours.dtype, ours.data_ptr, back.data_ptr()) == (dtype, theirs.data_ptr(), theirs.data_ptr())
    assert_close(back, theirs.detach(), check_stride=True)


def test_the_manual_and_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    runpy.run_path("manual.py")
    capsys.readouterr()
    runpy.run_path(str(ROOT / "examples/pytorch_model.py"), run_name="__main__")
    assert "softcap + relu + add" in capsys.readouterr().out
