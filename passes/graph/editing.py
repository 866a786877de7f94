"""Small edits that several graph passes make."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...base.arrays import Array
from ...base.deferred import Deferred
from ...ir import graph
from ...ir.attributes import TensorAttr, scalar_type, type_of
from ...ir.builder import Builder, Scalar
from ...ir.constants import Constant
from ...ir.expr import Dim
from ...ir.index_map import Coordinates, IndexMap, Shape
from ...ir.locations import inherit
from ...ir.module import constant_names
from ...ir.types import TensorType


def insert_before(place: Operation, new: Operation, origin: Operation | None = None) -> SSAValue:
    """Insert an op with the location of `origin`, or else of `place`, and give its first result."""
    assert place.parent is not None
    place.parent.insert_op_before(inherit(new, origin or place), place)
    return new.results[0]


def new_map(
    inputs: Sequence[SSAValue], result: TensorType, fill: Callable[[Builder, list[Scalar]], Scalar]
) -> graph.MapOp:
    dtypes = [type_of(tensor).dtype for tensor in inputs]
    block = Block(arg_types=[*map(scalar_type, dtypes)])
    builder = Builder(block)
    element = fill(builder, list(map(builder.scalar, block.args, dtypes)))
    block.add_op(graph.YieldOp.make([element.ssa]))
    return graph.MapOp.make(inputs, [TensorAttr.new(result)], block)


def new_copy(source: SSAValue) -> graph.MapOp:
    return new_map([source], type_of(source), lambda _, elements: elements[0])


def view_before(
    place: Operation, source: SSAValue, shape: Shape, to_source: Callable[[Coordinates], Sequence[Dim]]
) -> SSAValue:
    """Insert a view, whose function takes its coordinates to the source's."""
    result = TensorAttr.new(TensorType(type_of(source).dtype, shape))
    return insert_before(place, graph.ViewOp.make([source], [result], map=IndexMap.over(shape, to_source)))


def through_views(value: SSAValue) -> SSAValue:
    """The tensor whose elements a value shows."""
    while isinstance(view := value.owner, graph.ViewOp):
        value = view.source
    return value


class ConstantMaker:
    """Makes constants under names that the module has not used."""

    def __init__(self, module: ModuleOp) -> None:
        self._names = constant_names(module)
        self._deferred: dict[str, Constant] = {}

    def make(self, storage: Array | Deferred, result: TensorType, stem: str) -> graph.ConstantOp:
        """What is made from the same weights in the same way is the same constant."""
        if not isinstance(storage, Deferred):
            data = Constant.of(storage, self._unused_name(stem))
        elif (data := self._deferred.get(storage.key)) is None:
            data = self._deferred[storage.key] = Constant.of(storage, self._unused_name(stem))
        return graph.ConstantOp.make([], [TensorAttr.new(result)], data=data)

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            name = f"{stem}.{len(self._names)}" if name == stem else f"{name}'"
        self._names.add(name)
        return name
