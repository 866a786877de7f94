"""Fourier transforms against NumPy's, and spectrograms against ONNX Runtime's."""

import numpy as np
import pytest

from fusile import DType, FusileError
from support import assert_same, interpreted, load, outputs, random_array


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize(
    ("given", "length"), [(1, 1), (8, 5), (6, 12), (37, 37), (400, 400), (1517, 1517), (4000, 4096)]
)
def test_every_transform_at_prime_and_composite_lengths(model_of, given, length):
    body = f"""real = Slice(x, $[0], $[1], $[2])
        a = DFT(x, ${length}, $0)                  b = DFT<inverse=1>(x, ${length}, $0)
        c = DFT<onesided=1>(real, ${length}, $0)   d = DFT<onesided=1, inverse=1>(x, ${length}, $0)"""
    x = random_array((given, 2, 2), DType.float64)
    z = x[..., 0] + 1j * x[..., 1]
    expected = [
        as_pairs(f(signal, length, 0)) for f, signal in [(np.fft.fft, z), (np.fft.ifft, z), (np.fft.rfft, z.real)]
    ]
    expected.append(np.fft.irfft(z, length, 0)[..., None])
    for actual, wanted in zip(interpreted(model_of(f"double[{given},2,2] x", body, 20), x), expected, strict=True):
        assert_same(actual, wanted, atol=1e-10)


@pytest.mark.long
def test_a_symbolic_length(model_of):
    model = load(model_of("float[n,t,1] x", "y = DFT<onesided=1>(x)", 17))
    for shape in [(1, 1, 1), (2, 45, 1), (0, 4, 1)]:
        x = random_array(shape)
        assert_same(*outputs(model, x), as_pairs(np.fft.rfft(x[..., 0])), atol=1e-5)


def test_a_real_signal_may_lack_its_last_axis(model_of, matches_runtime):
    model = model_of("float[n,t] x", "y = STFT(x, $5, window)", window=np.float32(np.hanning(20)))
    matches_runtime(model, {"x": random_array((2, 47))}, tolerance=1e-4, interpret=True)


@pytest.mark.long
def test_a_mel_spectrogram_of_any_duration(model_of, matches_runtime):
    body = """frames = STFT(x, $24, window)  power = ReduceSumSquare<keepdims=0>(frames, $[3])
        filters = MelWeightMatrix($12, $64, $16000, $50.0, $7600.0)  y = MatMul(power, filters)"""
    model = model_of("float[n,t,1] x", body, window=np.float32(np.hanning(64)))
    feeds = [{"x": random_array(shape)} for shape in [(2, 300, 1), (1, 64, 1)]]
    with pytest.raises(FusileError, match="a frame of 64 samples is longer than the signal's 63"):
        matches_runtime(model, *feeds, tolerance=1e-4).execute(random_array((1, 63, 1)))
