"""The ops on quantized weights."""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang
from .cpu import multiply_groups_on_cpu, multiply_on_cpu
from .formats import Format
from .gpu import multiply_groups_on_gpu, multiply_on_gpu

# In every encoding, this many neighbours have their codes in neighbouring bytes, and share their scales.
_RUN = 16


@lang.op("quantization.decode")
def decode(out: lang.Output, blocks: lang.Input, *, encoding: str) -> None:
    stored = Format.named(encoding)

    def decode_element(index: tuple[Any, ...]) -> None:
        *row, run, place = index
        out[*row, run * _RUN + place] = stored.element(blocks, tuple(row), run * _RUN + place)

    lang.foreach((*out.shape[:-1], out.shape[-1] // _RUN, _RUN), decode_element)


@lang.op("quantization.decoded_matmul")
def decoded_matmul(out: lang.Output, x: lang.Input, blocks: lang.Input, *, encoding: str) -> None:
    """`x` times the transpose of the matrix that the blocks stand for."""
    multiply = multiply_on_gpu if lang.target().is_gpu else multiply_on_cpu
    multiply(out, x, blocks, Format.named(encoding))


@lang.op("quantization.decoded_grouped_matmul")
def decoded_grouped_matmul(
    out: lang.Output, x: lang.Input, blocks: lang.Input, offsets: lang.Input, *, encoding: str
) -> None:
    """The same for each group of rows, with a matrix of its own."""
    multiply = multiply_groups_on_gpu if lang.target().is_gpu else multiply_groups_on_cpu
    multiply(out, x, blocks, offsets, Format.named(encoding))
