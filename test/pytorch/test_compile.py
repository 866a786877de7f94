"""`torch.compile(backend="fusile")`."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import support
from fusile import CPU, FusileError, InferenceSession
from fusile.engine.torch import weights
from pytorch_support import randn


def compiled(function, **options):
    return torch.compile(function, backend="fusile", options={"device": support.DEVICE}, **options)


@pytest.fixture
def models(monkeypatch):
    """Each model that is loaded."""
    loaded, load = [], InferenceSession.load
    monkeypatch.setattr(InferenceSession, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    return loaded


@torch.no_grad()
def test_dynamic_shapes_and_strided_inputs(models):
    module = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.AvgPool1d(2)).eval()
    function = compiled(module, dynamic=True)
    for x in (randn(3, 2, 9), randn(5, 2, 12)):
        assert_close(function(x), module(x))
    assert len(models) == 1 and len(models[0].input_names) == 1
    assert_close(function(x := randn(14, 2, 6).permute(2, 1, 0)[::2]), module(x))


def test_graph_breaks_and_number_arguments(models):
    def function(x, count, factor):
        y = x.sin() * factor + count
        if y.sum() > 0:
            return y.repeat(count), y.shape[0] * count
        return -y, None

    ours = compiled(function, dynamic=True)
    for arguments in ((randn(4), 3, 0.5), (randn(5), 4, 0.5), (randn(4), -3, 0.5), (randn(4), 3, 0.25)):
        assert_close(ours(*arguments), function(*arguments))
    assert len(models) >= 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_have_the_strides_and_the_aliases_of_eager_mode(dynamic):
    def function(x, state):
        state[1:].add_(x[0])
        y = x.t() * 2
        return y, y[1:, 0], x[1:].t(), state[0], x.permute(1, 0)[:, None].exp().expand(-1, 2, -1)

    results = []
    for each in (function, compiled(function, dynamic=dynamic)):
        x, state = randn(5, 4)[1:], randn(3, 8)[:, ::2]
        results.append([*each(x, state), state])
        for changed in (results[-1][0], x, state):
            changed += 1
    assert_close(results[1], results[0], check_stride=True)


@torch.no_grad()
def test_weights_are_packed_and_never_stale(models):
    module, other, x = nn.Linear(8, 16), nn.Linear(8, 16), randn(2, 8)
    function = compiled(module)
    changes = [
        lambda: None,
        lambda: module.load_state_dict(other.state_dict()),
        lambda: module.weight.data.mul_(2),
        lambda: setattr(module, "bias", nn.Parameter(randn(16))),
        lambda: setattr(module.weight, "data", randn(16, 8)),
    ]
    for change in changes:
        change()
        assert_close(function(x), module(x))
        assert_close(function(x), module(x))
    assert len(models) == len(changes)
    assert all(len(model.input_names) == 1 for model in models)
    assert CPU() != support.DEVICE or "packed at compile time" in models[-1].explain()
    for _ in range(2):
        assert_close(compiled(other)(x), other(x))
        assert_close(function(x), module(x))
    assert len(models) == len(changes) + 1


@torch.no_grad()
def test_weights_that_numpy_shares_and_weights_that_keep_changing(models):
    module, x, array = nn.Linear(4, 4), randn(2, 4), randn(5, 4).numpy()
    module.weight = nn.Parameter(torch.from_numpy(array)[1:].t())
    function = compiled(module)
    for step in range(7):
        array[1:] = np.roll(array[1:], step % 2)
        module.bias.add_(1)
        assert_close(function(x), module(x))
    array[-1, -1] = 9
    assert_close(function(x), module(x))
    assert [len(model.input_names) for model in models] == [1, 1, 1, 1, 2, 2, 3]


@torch.no_grad()
def test_weights_are_read_again_only_after_something_could_write_them(models, monkeypatch):
    module, digests, digest = nn.Linear(4, 4), [], weights._digest
    monkeypatch.setattr(weights, "_digest", lambda tensor: digests.append(tensor) or digest(tensor))
    function = compiled(module)
    for _ in range(3):
        assert_close(function(randn(4)), module(randn(4)))
    module.bias.add_(0)
    function(randn(4))
    assert (len(digests), len(models)) == (3, 1)


def test_inference_mode_and_updated_buffers(models):
    with torch.inference_mode():
        ours, theirs = nn.BatchNorm1d(3).train(), nn.BatchNorm1d(3).train()
        function = compiled(ours)
        for rows in range(3):
            ours.weight.add_(1), theirs.weight.add_(1)
            assert_close(function(randn(4, 3) + rows), theirs(randn(4, 3) + rows))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_model_goes_with_its_weights(models):
    with torch.no_grad():
        for _ in range(3):
            compiled(nn.Linear(2, 2))(randn(2))
            gc.collect()
    alive = [*map(weakref.ref, models)]
    models.clear()
    gc.collect()
    assert [each() is not None for each in alive] == [False, False, True]


def test_gradients_are_refused_rather_than_wrong():
    layer = nn.Linear(4, 4)

    def function(x, total):
        with torch.no_grad():
            plain = layer(x)
        total += layer.bias
        return layer(x), plain

    x, total = randn(2, 4).requires_grad_(), torch.zeros(4)
    result, plain = compiled(function)(x, total)
    assert_close(result, layer(x))
    assert torch.is_grad_enabled() and not plain.requires_grad
    for tensor, source in ((result.add_(1), x), (total, layer.bias)):
        with pytest.raises(FusileError, match="is for inference"):
            torch.autograd.grad(tensor.sum(), source)


@torch.no_grad()
def test_the_fast_paths_of_attention_layers():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x, padding = randn(2, 3, 8), torch.tensor([[False, False, True], [False, False, False]])

    def function(x):
        attended = layer.self_attn(x, x, x, attn_mask=torch.ones(3, 3).triu(1).bool())
        return layer(x, src_key_padding_mask=padding), attended, layer.self_attn(x, x.sin(), x, need_weights=False)[0]

    assert_close(compiled(function, fullgraph=True)(x), function(x))


def test_branches_and_sizes_from_data():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, lambda x: x * 2, (x,)), x[x > 0], x.argmax().item() + 1

    ours = compiled(function, fullgraph=True)
    for x in (randn(6), -randn(6)):
        assert_close(ours(x), function(x))


def test_mistakes():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"aten.lgamma \(first at test_compile.py"):
        compiled(lambda x: torch.lgamma(x))(randn(3))
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="no option 'threads'"):
        torch.compile(lambda x: x + 1, backend="fusile", options={"threads": 1})(randn(3))
