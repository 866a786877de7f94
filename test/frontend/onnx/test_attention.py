"""The operators that have both a converter and a definition must agree with the definition."""

import numpy as np
import pytest

from fusile import DType, FusileError
from fusile.engine.sources import import_source
from fusile.frontend.onnx.node import OPERATORS
from support import assert_same, interpreted, load, outputs, random_array

INPUTS = "float[b,4,s,8] q, float[b,2,s,8] k, float[b,2,s,6] v, {}[s,m] mask, float[b,2,p,8] pk, float[b,2,p,6] pv"


def arrays(mask_type, batch, length, past, covered):
    shapes = [(4, length, 8), (2, length, 8), (2, length, 6), (2, past, 8), (2, past, 6)]
    q, k, v, *cache = (random_array((batch, *shape), seed=seed) for seed, shape in enumerate(shapes))
    return [q, k, v, random_array((length, covered), DType.bool if mask_type == "bool" else DType.float32), *cache]


@pytest.mark.parametrize(
    ("mask_type", "attributes"),
    [("bool", "is_causal=1, qk_matmul_output_mode=3"), ("float", "softcap=2.0, scale=0.5, left_window_size=1")],
)
def test_attention_serves_prefill_and_decoding(model_of, monkeypatch, mask_type, attributes):
    body = f"y, keys, values, scores = Attention<{attributes}>(q, k, v, mask, pk, pv)"
    model = model_of(INPUTS.format(mask_type), body, 25)
    compiled = load(model)
    monkeypatch.delitem(OPERATORS, "Attention")
    for sizes in [(2, 5, 0, 5), (1, 1, 9, 10), (3, 2, 4, 3), (2, 3, 1, 1), (0, 2, 2, 4)]:
        inputs = arrays(mask_type, *sizes)
        for actual, expected in zip(outputs(compiled, *inputs), interpreted(model, *inputs), strict=True):
            assert_same(actual, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("taps", [1, 4, 40])
def test_a_causal_convolution_continues_from_its_state(model_of, taps):
    weights, bias, x = random_array((3, 1, taps)), random_array(3), random_array((2, 3, 9))
    body = "y, next = CausalConvWithState<dilation=2>(x, w, bias, state)"
    model = model_of(f"float[2,3,n] x, float[2,3,{2 * taps - 2}] state", body, 29, w=weights, bias=bias)
    state, pieces = np.zeros((2, 3, 2 * taps - 2), np.float32), []
    padded = np.concatenate([state, x], axis=2)
    for piece in np.split(x, [1, 3], axis=2):
        y, state = interpreted(model, piece, state)
        pieces.append(y)
    expected = sum(padded[:, :, 2 * tap :][:, :, :9] * weights[:, :, tap] for tap in range(taps)) + bias[:, None]
    assert_same(np.concatenate(pieces, axis=2), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Attention(flat, flat, flat)", "need a positive q_num_heads"),
        ("y = Attention(q, flat, flat)", "must all have 3 axes or all have 4"),
        ("y = Attention(k, q, q)", "2 query heads cannot share 3"),
        ('y = Attention(q, q, q, "", q)', "past_key and past_value go together"),
        ("y = Attention(q, q, q, flat)", "the mask covers 8 keys, but there are only 5"),
    ],
)
def test_bad_attention_is_refused(model_of, body, message):
    with pytest.raises(FusileError, match=f"Attention 'y': .*{message}"):
        import_source(model_of("float[1,3,5,8] q, float[1,2,5,8] k, float[1,5,8] flat", body, 25))
