"""PyTorch's ways to attend run the attention kernel, and so store no scores."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from fusile.frontend.torch.tensors import array_of
from pytorch_support import AUTO, Function, assert_matches, export, randn
from support import assert_same, load, outputs

LENGTH = {2: AUTO}


def operands(queries, keys, key_heads=4, dtype=torch.float32):
    shapes = [(2, 4, queries, 16), (2, key_heads, keys, 16), (2, key_heads, keys, 8)]
    return [randn(*shape, dtype=dtype) for shape in shapes]


def keeps(queries, keys):
    """It hides all keys from query 1."""
    return (randn(queries, keys) > 0) & (torch.arange(queries)[:, None] != 1)


def load_without_scores(source):
    model = load(source, verify=False)
    assert any("attention" in kernel.ops for kernel in model.kernels)
    return model


def check(module, *input_sets, dynamic, prepare=lambda program: program):
    module = module if isinstance(module, Function) else Function(module)
    with torch.no_grad():
        model = load_without_scores(prepare(export(module, *input_sets[0], dynamic=dynamic)))
        for inputs in input_sets:
            assert_matches(outputs(model, *map(array_of, inputs)), module(*inputs))
    return model


@pytest.mark.parametrize(
    "prepare", [lambda program: program, lambda program: program.run_decompositions()], ids=["whole", "decomposed"]
)
def test_a_query_that_sees_no_key_gives_zeros(prepare):
    cases = ([*operands(*sizes), keeps(*sizes)] for sizes in [(20, 70), (2, 9)])
    check(sdpa, *cases, dynamic=[LENGTH] * 3 + [{0: AUTO, 1: AUTO}], prepare=prepare)


def test_a_causal_mask_starts_at_the_first_key_with_shared_heads():
    cases = (operands(*sizes, key_heads=2) for sizes in [(20, 30), (30, 20), (2, 9)])
    check(lambda *x: sdpa(*x, is_causal=True, enable_gqa=True, scale=0.4), *cases, dynamic=[LENGTH] * 3)


def test_causal_layers_store_no_mask():
    def layers(x):
        return sdpa(sdpa(x, x, x, is_causal=True), x, x, is_causal=True)

    model = check(layers, [randn(2, 4, 70, 16)], [randn(2, 4, 3, 16)], dynamic=[LENGTH])
    assert len(model.kernels) == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_with_a_bias(dtype):
    check(sdpa, [*operands(20, 70, dtype=dtype), randn(20, 70, dtype=dtype)], dynamic=None)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_floats_spelled_out(dtype):
    def attend(q, k, v, mask):
        return torch.softmax(q @ k.mT * 0.25 + mask, -1, torch.float32).to(dtype) @ v

    mask = torch.where(keeps(20, 70), 0, torch.finfo(dtype).min).to(dtype)
    check(attend, [*operands(20, 70, dtype=dtype), mask], dynamic=None)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_is_one_attention_between_two_products(need_weights):
    def forward(layer, x, padding):
        return layer(x, x, x, key_padding_mask=padding, need_weights=need_weights)[0]

    module = Function(forward, torch.nn.MultiheadAttention(32, 4, batch_first=True))
    cases = ([randn(2, length, 32), torch.arange(length) >= torch.tensor([[2], [length]])] for length in (40, 3))
    assert len(check(module, *cases, dynamic=[{1: AUTO}] * 2).kernels) == 3


@pytest.mark.parametrize("opset", [18, 23])
def test_exports_to_onnx(opset):
    inputs = [*operands(20, 30), keeps(20, 30)]
    model = torch.onnx.export(export(sdpa, *inputs), opset_version=opset, verbose=False).model_proto
    feed = {given.name: x.numpy() for given, x in zip(model.graph.input, inputs, strict=True)}
    # Opset 18 hides keys by the lowest float, so there query 1 gets the mean of the values.
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]
    expected = expected if opset == 18 else np.asarray(sdpa(*inputs))
    assert_same(outputs(load_without_scores(model), feed)[0], expected, 1e-5, 1e-5)
