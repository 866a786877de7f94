"""Complex tensors inside a program, Fourier transforms, and random numbers."""

import numpy as np
import pytest
import torch
from torch import fft

from fusile import FusileError
from pytorch_support import AUTO, check, export, randn
from support import interpreted, load, outputs

TURNS = torch.polar(torch.ones(6), torch.arange(6.0))


def test_complex_arithmetic():
    def function(x):
        z, w = torch.view_as_complex(x.reshape(-1, 6, 2)), torch.complex(x[:, :6].cos(), x[:1, 6:])
        results = [z * TURNS, z / w, 2j - z.conj() * x[:, 6:], torch.exp(1j * x), torch.cat([z, x], 1).sum(0)]
        return [*map(torch.view_as_real, results), (z * 1e30).abs() / 1e30, z.angle(), z.T[[2, 0]].real, w.conj().imag]

    check(function, [randn(3, 12)], [randn(1, 12)], dynamic=[{0: AUTO}])


@pytest.mark.long
def test_fourier_transforms():
    def function(x):
        frames = torch.stft(x, 40, 8, window=torch.hann_window(40), return_complex=True)
        spectra = [frames, fft.fft2(x, norm="ortho"), fft.ifft(fft.rfft(x, dim=0), n=7)]
        again = torch.istft(frames * 1j, 40, 8, window=torch.hann_window(40))
        return [*map(torch.view_as_real, spectra), again, fft.irfft2(fft.rfft2(x) * 1j), fft.irfft(frames, n=9, dim=1)]

    check(function, [randn(4, 50)], [randn(5, 37)], dynamic=[{0: AUTO, 1: AUTO}], tolerance=1e-4)


def test_overlapping_frames_add_up():
    check(lambda x: torch.ops.aten.unfold_backward(x, [2, 11, 3], 1, 4, 2), [randn(2, 4, 3, 4)])


def test_what_complex_numbers_cannot_do():
    with pytest.raises(FusileError, match=r"aten\.sin\.default is not supported for complex numbers"):
        load(export(lambda x: (x * 1j).sin().real, randn(3)))
    with pytest.raises(FusileError, match="a complex tensor cannot be a result"):
        load(export(lambda x: x * 1j, randn(3)))


def test_draws_have_the_moments_of_pytorchs():
    def function(x):
        weights = torch.tensor([0.1, 0.0, 0.6, 0.3])
        continuous = [torch.rand_like(x), torch.randn(x.shape), torch.normal(x, 2.0), x.clone().uniform_(-1, 3)]
        coins = [x.bernoulli(), x.clone().bernoulli_(0.9), x.clone().normal_(1, 0.5)]
        classes = [weights.multinomial(len(x), replacement=True), weights.expand(len(x), 4).multinomial(2)[:, 1]]
        return continuous + coins + classes

    x = torch.full((20_000,), 0.25)
    draws = interpreted(export(function, x), x.numpy(), np.array(3))
    for ours, theirs in zip(draws, (each.numpy() for each in function(x)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.04 * theirs.std())
    assert np.abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.03


def test_only_an_exported_program_takes_a_seed():
    x, model = randn(5), load(export(torch.rand_like, randn(5)))
    default, zero, one = (outputs(model, x, *seed)[0] for seed in ([], [np.array(0)], [np.array(1)]))
    assert (default == zero).all() and (zero != one).all()
    with pytest.raises(Exception, match="Only an exported program may draw random numbers"):
        torch.compile(lambda x: x + torch.rand_like(x), backend="fusile")(x)
