"""Convolution in NumPy, which the kernels are held to."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusile.codegen.machine import host_target


class WideRegisters(type(host_target())):
    vector_bytes, vector_registers = 64, 32


def reference(x, weights, strides=1, padding=0, dilations=1, groups=1, dtype=np.float64):
    rank = x.ndim - 2
    strides, dilations = (np.broadcast_to(each, rank) for each in (strides, dilations))
    pads = [np.broadcast_to(each, 2) for each in ([padding] * rank if isinstance(padding, int) else padding)]
    padded = np.pad(x.astype(dtype), [(0, 0), (0, 0), *pads])
    spans = (np.array(weights.shape[2:]) - 1) * dilations + 1
    windows = sliding_window_view(padded, spans, axis=tuple(range(2, x.ndim)))
    windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
    axes = [1, *range(-rank, 0)], range(1, x.ndim)
    parts = zip(np.split(windows, groups, 1), np.split(weights.astype(dtype), groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(a, b, axes) for a, b in parts], -1), -1, 1)


def check(actual, x, weights, precision=1e-6, **options):
    expected = reference(x, weights, **options)
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= precision * reference(abs(x), abs(weights), **options)).all()
