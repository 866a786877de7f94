"""Give a 3x3 convolution its constant filters in Winograd's form, with which it needs fewer multiplications.

    %w = graph.constant : [64, 32, 3, 3]             %u = graph.constant : [36, 32, 64]
    %y = graph.conv %x, %w                   ==>     %y = graph.conv %x, %w winograd %u

It takes `float32` on a CPU, with no stride, dilation or groups, and changes the rounding. Tiles of 4x4 save more than
those of 2x2, but their filters are 4 times as large as the plain ones, not 1.8 times. So the choice is the shortest
time: that of the multiplications or of reading the filters from memory, whichever is longer, and of the transforms.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...base.deferred import derive
from ...base.dtypes import DType
from ...base.target import Target
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.constants import static_shape
from ...ir.expr import ceildiv, estimate
from ...ir.provider import provider_of
from ...ir.types import TensorType
from ...ir.winograd import TAPS, TILE_SIZES, Winograd
from .editing import ConstantMaker, insert_before

# Times are counted in multiplications. Reading one weight from memory takes about this many vectors of them.
_READ = 1.25
# Transforming one element of a tile, of the input or of the output, takes about this many.
_TRANSFORM = 8
# A smaller gain is not worth the memory and the rounding.
_MOST_SHARE = 0.8


@dataclass(frozen=True)
class UseWinograd(ModulePass):
    name = "use-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        convs = [inner for each in graph.functions_of(op) for inner in each.block.ops if _can_use_winograd(inner)]
        if not convs or (target := provider_of(ctx).target).is_gpu:
            return
        maker = ConstantMaker(op)
        for conv in convs:
            assert isinstance(conv, graph.ConvOp)
            if method := _fastest(conv, target):
                conv.operands = [*conv.operands, insert_before(conv, _transformed(conv, method, maker))]


def _can_use_winograd(op: object) -> bool:
    if not isinstance(op, graph.ConvOp) or not op.suits_winograd or op.winograd is not None or op.kernel is not None:
        return False
    filters = op.weights.owner
    return isinstance(filters, graph.ConstantOp) and filters.data.data.array is not None and filters.type.size != 0


def _fastest(conv: graph.ConvOp, target: Target) -> Winograd | None:
    batch, _, height, width = conv.type.shape
    images = batch if isinstance(batch, int) else 1  # What pays for one image also pays for more.
    outputs, inputs, _, _ = static_shape(type_of(conv.weights))
    lanes = target.lanes(DType.float32.itemsize)
    inputs_in_vectors, outputs_in_vectors = (int(ceildiv(channels, lanes)) * lanes for channels in (inputs, outputs))

    def count_tiles(size: int) -> int:
        return images * estimate(ceildiv(height, size) * ceildiv(width, size))

    def products(size: int) -> float:
        return (size + TAPS - 1) ** 2 * inputs * outputs_in_vectors * max(count_tiles(size), _READ * lanes)

    def time(size: int) -> float:
        elements = (size + TAPS - 1) ** 2 * count_tiles(size) * (inputs_in_vectors + outputs_in_vectors)
        return products(size) + _TRANSFORM * elements

    best = min(TILE_SIZES, key=time)
    return Winograd(best) if time(best) < _MOST_SHARE * products(1) else None


def _transformed(conv: graph.ConvOp, method: Winograd, maker: ConstantMaker) -> graph.ConstantOp:
    filters = conv.weights.owner
    assert isinstance(filters, graph.ConstantOp)
    elements = filters.data.data.deferred_elements(filters.type)
    shape = (method.span**2, elements.shape[1], elements.shape[0])
    recipe = "winograd", method.filter_transform.tolist()
    storage = derive(recipe, elements.dtype, shape, method.transform_filters, [elements])
    return maker.make(storage, TensorType(DType.float32, shape), "winograd")
