"""The graph dialect: immutable tensors with named dimensions, and a few primitives over them."""

from xdsl.ir import Dialect

from ..attributes import BufferAttr, ConstantAttr, LiteralAttr, MapAttr, MapsAttr, ShapeAttr, SizeAttr, TensorAttr
from .anchors import AnchorOp, CallOp, CustomOp, MatmulOp, ProductOp, UpdateOp
from .attention import AttentionOp, attention_type
from .base import GraphOp, IndexOp, YieldOp
from .buffers import ReadOp, WriteOp
from .collectives import CollectiveOp, has_effects
from .control import (
    BindingOp,
    CallBodyOp,
    ControlOp,
    IfOp,
    SizesOp,
    WhileOp,
    bodies_of,
    remove_unused_bodies,
    trip_count,
)
from .convolution import ConvOp, conv_type
from .function import AssertOp, BodyOp, ConstantOp, DefaultOp, FuncOp, Function, OutputOp, function_of, functions_of
from .fusion import FusionOp
from .grouped import GroupedMatmulOp
from .kv_cache import CacheAppendOp, CacheSlotsOp
from .ordering import ArgsortOp, OrderingOp, ScanOp, ScatterOp, SearchOp
from .primitives import ConcatOp, GatherOp, MapOp, ReduceOp, RelayoutOp, ViewOp
from .quantized import DecodedMatmulOp, DecodeOp, EncodedOp, decoded_type
from .queries import producer, symbols_in, updated_by, users
from .sampling import SampleOp
from .state_space import CausalConvOp, SelectiveScanOp, StateSpaceOp

__all__ = [
    "AnchorOp",
    "ArgsortOp",
    "AssertOp",
    "AttentionOp",
    "BindingOp",
    "BodyOp",
    "CacheAppendOp",
    "CacheSlotsOp",
    "CallBodyOp",
    "CallOp",
    "CausalConvOp",
    "CollectiveOp",
    "ConcatOp",
    "ConstantOp",
    "ControlOp",
    "ConvOp",
    "CustomOp",
    "DecodeOp",
    "DecodedMatmulOp",
    "DefaultOp",
    "EncodedOp",
    "FuncOp",
    "Function",
    "FusionOp",
    "GatherOp",
    "Graph",
    "GraphOp",
    "GroupedMatmulOp",
    "IfOp",
    "IndexOp",
    "MapOp",
    "MatmulOp",
    "OrderingOp",
    "OutputOp",
    "ProductOp",
    "ReadOp",
    "ReduceOp",
    "RelayoutOp",
    "SampleOp",
    "ScanOp",
    "ScatterOp",
    "SearchOp",
    "SelectiveScanOp",
    "SizesOp",
    "StateSpaceOp",
    "UpdateOp",
    "ViewOp",
    "WhileOp",
    "WriteOp",
    "YieldOp",
    "attention_type",
    "bodies_of",
    "conv_type",
    "decoded_type",
    "function_of",
    "functions_of",
    "has_effects",
    "producer",
    "remove_unused_bodies",
    "symbols_in",
    "trip_count",
    "updated_by",
    "users",
]

Graph = Dialect(
    "graph",
    [
        FuncOp, OutputOp, YieldOp, ConstantOp, DefaultOp, AssertOp, MapOp, IndexOp, ReduceOp, ViewOp, GatherOp,
        ConcatOp, RelayoutOp, MatmulOp, ConvOp, CustomOp, UpdateOp, CollectiveOp,
        ReadOp, WriteOp, FusionOp,
        DecodeOp, DecodedMatmulOp,
        AttentionOp, BodyOp, SizesOp, CallBodyOp, IfOp, WhileOp,
        ScanOp, ScatterOp, ArgsortOp, SearchOp,
        GroupedMatmulOp, SelectiveScanOp, CausalConvOp,
        CacheSlotsOp, CacheAppendOp, SampleOp,
    ],
    [TensorAttr, BufferAttr, SizeAttr, ShapeAttr, MapAttr, MapsAttr, LiteralAttr, ConstantAttr],
)  # fmt: skip
