"""Giving a tensor another layout, once for all the ops of a function that want it so."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...ir import graph
from ...ir.attributes import TensorAttr, type_of
from ...ir.constants import packed
from ...ir.structure import erase
from ...ir.types import TensorType
from .editing import ConstantMaker, insert_before
from .tied_weights import Table, Tie, store_once, table_of


class Layouts:
    """A constant is packed, and any other tensor gets a `graph.relayout`. Ask in the ops' order, then `finish`."""

    def __init__(self, module: ModuleOp) -> None:
        self._module, self._maker = module, ConstantMaker(module)
        self._made: dict[tuple[SSAValue, TensorType], SSAValue] = {}
        self._packed: dict[tuple[Table, TensorType], graph.ConstantOp] = {}
        self._ties: list[Tie] = []

    def give(self, user: Operation, number: int, wanted: TensorType) -> None:
        """Make one operand of an op a tensor of this type."""
        tensor = user.operands[number]
        if type_of(tensor) == wanted:
            return
        if (tensor, wanted) not in self._made:
            self._made[tensor, wanted] = insert_before(user, self._in_layout(tensor, wanted))
        user.operands[number] = self._made[tensor, wanted]
        if tensor.first_use is None and isinstance(tensor.owner, graph.ConstantOp):
            erase(tensor.owner)

    def finish(self) -> None:
        """After this, the asking may start from the top again."""
        self._made.clear()
        store_once(self._module, self._ties)

    def _in_layout(self, tensor: SSAValue, wanted: TensorType) -> Operation:
        source = tensor.owner
        if not isinstance(source, graph.ConstantOp) or source.data.data.array is None or wanted.layout is None:
            return graph.RelayoutOp.make([tensor], [TensorAttr.new(wanted)])
        data = source.data.data
        if data.name is None or (key := (table_of(source), wanted)) not in self._packed:
            storage = packed(data.deferred_elements(source.type), wanted.layout)
            op = self._maker.make(storage, wanted, f"{data.name or 'constant'}.packed")
            self._packed[table_of(source), wanted] = op.clone()
            self._ties.append(Tie(table_of(source), table_of(op), range(wanted.rank)))
            return op
        return self._packed[key].clone()
