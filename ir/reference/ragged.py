"""What the state-space ops and `graph.grouped_matmul` mean: one sequence or group at a time, in float64."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...base.arrays import Array
from ...base.errors import FusileError
from .. import graph, scalar_numpy
from ..locations import describe


def multiply_groups(op: graph.GraphOp, x: Array, weights: Array, offsets: Array) -> Array:
    wide = np.float64 if op.type.dtype.is_float else op.type.dtype.numpy
    result = np.zeros((len(x), weights.shape[2]), wide)
    for rows, matrix in zip(_parts(op, offsets, len(x)), weights, strict=True):
        result[rows] = x[rows].astype(wide) @ matrix.astype(wide)
    return scalar_numpy.cast(result, op.type.dtype)


def run_state_space(op: graph.SelectiveScanOp | graph.CausalConvOp, operands: Sequence[Array]) -> list[Array]:
    x, *factors, states = (each.astype(np.float64) for each in operands[: -1 if op.offsets else None])
    result = np.zeros_like(x)
    for number, rows in enumerate(_parts(op, operands[-1], len(x)) if op.offsets else range(len(x))):
        if isinstance(op, graph.SelectiveScanOp):
            delta, a, b, c = factors
            result[rows], states[number] = _scan(x[rows], delta[rows], a, b[rows], c[rows], states[number])
        else:
            result[rows], states[number] = _convolve(x[rows], factors[0], states[number])
    return [scalar_numpy.cast(each, op.type.dtype) for each in (result, states)]


def _parts(op: graph.GraphOp, offsets: Array, rows: int) -> list[slice]:
    if offsets[0] != 0 or offsets[-1] != rows or (offsets[1:] < offsets[:-1]).any():
        rule = f"offsets must rise from 0 to the number of rows, {rows}"
        raise FusileError(f"{describe(op)}: {rule}, but it is {offsets.tolist()}")
    return [slice(int(start), int(end)) for start, end in pairwise(offsets)]


def _scan(x: Array, delta: Array, a: Array, b: Array, c: Array, state: Array) -> tuple[Array, Array]:
    result = np.zeros_like(x)
    for time in range(len(x)):
        state = np.exp(delta[time] * a) * state + b[time, :, None] * (delta[time] * x[time])
        result[time] = c[time] @ state
    return result, state


def _convolve(x: Array, taps: Array, state: Array) -> tuple[Array, Array]:
    whole, result = np.concatenate([state, x]), np.zeros_like(x)
    for start, tap in enumerate(taps):
        result += tap * whole[start : start + len(x)]
    return result, whole[len(x) :]
