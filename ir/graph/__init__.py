"""The graph dialect: immutable tensors with named dimensions, and a few primitives over them."""

from xdsl.ir import Dialect

from ..attributes import BufferAttr, ConstantAttr, LiteralAttr, MapAttr, MapsAttr, ShapeAttr, SizeAttr, TensorAttr
from .anchors import AnchorOp, CallOp, CustomOp, MatmulOp, UpdateOp
from .base import GraphOp, IndexOp, YieldOp
from .buffers import ReadOp, WriteOp
from .function import AssertOp, ConstantOp, DefaultOp, FuncOp, OutputOp, function_of, functions_of
from .fusion import FusionOp
from .primitives import ConcatOp, GatherOp, MapOp, ReduceOp, RelayoutOp, ViewOp
from .queries import producer, symbols_in, updated_by, users

__all__ = [
    "AnchorOp",
    "AssertOp",
    "CallOp",
    "ConcatOp",
    "ConstantOp",
    "CustomOp",
    "DefaultOp",
    "FuncOp",
    "FusionOp",
    "GatherOp",
    "Graph",
    "GraphOp",
    "IndexOp",
    "MapOp",
    "MatmulOp",
    "OutputOp",
    "ReadOp",
    "ReduceOp",
    "RelayoutOp",
    "UpdateOp",
    "ViewOp",
    "WriteOp",
    "YieldOp",
    "function_of",
    "functions_of",
    "producer",
    "symbols_in",
    "updated_by",
    "users",
]

Graph = Dialect(
    "graph",
    [
        FuncOp, OutputOp, YieldOp, ConstantOp, DefaultOp, AssertOp, MapOp, IndexOp, ReduceOp, ViewOp, GatherOp,
        ConcatOp, RelayoutOp, MatmulOp, CustomOp, UpdateOp, ReadOp, WriteOp, FusionOp,
    ],
    [TensorAttr, BufferAttr, SizeAttr, ShapeAttr, MapAttr, MapsAttr, LiteralAttr, ConstantAttr],
)  # fmt: skip
