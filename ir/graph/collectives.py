"""What the ranks of a job do together."""

from __future__ import annotations

from typing import Any, ClassVar

from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, opt_operand_def, opt_prop_def, prop_def, result_def

from ...base.dtypes import DType
from ...base.ranks import REDUCTIONS
from ..attributes import LiteralAttr, TensorAttr, type_of
from .anchors import AnchorOp
from .queries import updated_by


@irdl_op_definition
class CollectiveOp(AnchorOp):
    """A call that other ranks take part in. It is an effect: none is dropped or merged, and they keep their order.

    | Kind | Takes | Gives |
    |---|---|---|
    | `all_reduce` | `s` | `s`: the `reduction` of all ranks' |
    | `reduce_scatter` | `[ranks, *s]` | `s`: this rank's part of that |
    | `all_gather` | `s` | `[ranks, *s]` |
    | `all_to_all` | `[ranks, *s]` | `[ranks, *s]`: the part that each rank has for this one |
    | `broadcast` | `s` | `s`: that of rank `peer` |
    | `send` | `s`, for rank `peer` | `[0]` |
    | `recv` | Nothing | `s`, from rank `peer` |
    """

    name = "graph.collective"
    SYNTAX: ClassVar = "$kind %... among $ranks peer?$peer reduction?$reduction kernel?$kernel :"
    kind = prop_def(LiteralAttr)
    source = opt_operand_def(TensorAttr)
    ranks = prop_def(LiteralAttr)
    peer = opt_prop_def(LiteralAttr)
    reduction = opt_prop_def(LiteralAttr)
    result = result_def(TensorAttr)

    @property
    def op_name(self) -> str:
        return self.kind.data

    @property
    def op_parameters(self) -> tuple[tuple[str, Any], ...]:
        return tuple((name, self.get(name)) for name in ("kind", "ranks", "peer", "reduction"))

    def verify_(self) -> None:
        kind, ranks, peer, types = self.kind.data, self.ranks.data, self.get("peer"), [*map(type_of, self.operands)]
        given = [x.shape for x in types]
        self.require(type(ranks) is int and ranks > 0, "needs a positive number of ranks")
        shapes = {
            "all_reduce": given,
            "broadcast": given,
            "all_gather": [(ranks, *shape) for shape in given],
            "all_to_all": [shape for shape in given if shape[:1] == (ranks,)],
            "reduce_scatter": [shape[1:] for shape in given if shape[:1] == (ranks,)],
            "send": [(0,)],
            "recv": [self.type.shape],
        }
        self.require(isinstance(kind, str) and kind in shapes, f"the kinds are {', '.join(shapes)}")
        self.require(len(given) == (kind != "recv"), "only recv has no operand")
        dtypes = {type_of(x).dtype for x in (*self.operands, *self.results)}
        self.require(shapes[kind] == [self.type.shape] and len(dtypes) == 1, "types do not fit")
        has_peer = kind in ("broadcast", "send", "recv")
        self.require(type(peer) is int and 0 <= peer < ranks if has_peer else peer is None, "its peer does not fit")
        allowed = REDUCTIONS[2 * (DType.bool in dtypes) :] if kind in ("all_reduce", "reduce_scatter") else (None,)
        self.require(self.get("reduction") in allowed, "its reduction does not fit")


def has_effects(op: Operation) -> bool:
    """Whether an op does more than give its results."""
    return isinstance(op, CollectiveOp) or bool(updated_by(op))
