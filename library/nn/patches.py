"""A convolution as a batch of matrix products, one for each group, which the GPU's matmul kernels compute.

    result[position, output] = sum over k of patches[position, k] * filters[k, output]

`k` counts through the window's taps and the group's input channels. The matrix of patches is never stored.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ..linalg.product import Matrices, Product
from .convolution import Convolution


class PatchProduct(Product):
    def __init__(self, conv: Convolution) -> None:
        super().__init__(conv.out, conv.x, conv.weights, is_packed=False)
        self.conv, self.batches, self.rows = conv, conv.groups, conv.positions
        self.depth, self.columns = conv.depth, conv.outputs

    def matrices(self, batch: Any) -> Matrices:
        return Matrices(
            _Patches(self.conv, batch), _Filters(self.conv, batch), _Result(self.conv, batch), self.sum_type
        )


@dataclass(frozen=True)
class _Matrix:
    conv: Convolution
    group: Any

    @property
    def dtype(self) -> DType:
        return self.conv.out.dtype


class _Patches(_Matrix):
    @property
    def shape(self) -> tuple[Any, Any]:
        return self.conv.positions, self.conv.depth

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        (image, *position), (channel, tap) = self.conv.place(at[0]), self.conv.channel_and_tap(at[1])
        return self.conv.under(image, self.group * self.conv.inputs + channel, position, tap)


class _Filters(_Matrix):
    @property
    def shape(self) -> tuple[Any, Any]:
        return self.conv.depth, self.conv.outputs

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        channel, tap = self.conv.channel_and_tap(at[0])
        return self.conv.weights[(self.group * self.conv.outputs + at[1], channel, *tap)]


class _Result(_Matrix):
    @property
    def shape(self) -> tuple[Any, Any]:
        return self.conv.positions, self.conv.outputs

    def __setitem__(self, at: tuple[Any, Any], value: Any) -> None:
        image, *position = self.conv.place(at[0])
        self.conv.out[(image, self.group * self.conv.outputs + at[1], *position)] = value
