"""xDSL's verification, and dominance, which xDSL leaves out."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from . import scalar_ops

_Known = dict[Operation, tuple[object, object]]  # Each op's own parts, and the ops inside it.


def verify(module: ModuleOp) -> None:
    Verifier()(module)


class Verifier:
    """For one module, after each pass, until it fails.

    Verifying costs as much as compiling. So an op is verified again only if it has changed, or an op around it or
    inside it has, or any function's signature.
    """

    def __init__(self) -> None:
        self._signatures: list[object] = []
        self._verified: _Known = {}
        self._scalar_ops: dict[Hashable, object] = {}

    def __call__(self, module: ModuleOp) -> None:
        signatures: list[object] = [_parts(function) for function in module.ops]
        known = self._verified if signatures == self._signatures else {}
        self._signatures, self._verified = signatures, {}
        changed: list[Operation] = []
        self._visit(module, set(), known, changed)
        for op in changed:
            self._verify(op)

    def _visit(self, op: Operation, visible: set[SSAValue], known: _Known, changed: list[Operation]) -> None:
        """Check dominance, and list the ops to verify, each after those inside it."""
        if not visible.issuperset(op.operands):
            raise VerifyException(f"{op.name}: an operand is used where it is not defined")
        parts, inside, count = _parts(op), list[Operation](), len(changed)
        old_parts, old_inside = known.get(op, (None, None))
        is_same = parts == old_parts
        for block in (block for region in op.regions for block in region.blocks):
            scope = set[SSAValue]() if op.has_trait(IsolatedFromAbove) else visible
            scope.update(defined := list[SSAValue](block.args))
            for inner in block.ops:
                self._visit(inner, scope, known if is_same else {}, changed)
                inside.append(inner)
                defined += inner.results
                scope.update(inner.results)
            scope.difference_update(defined)
        self._verified[op] = parts, inside
        if not is_same or inside != old_inside or len(changed) > count:
            changed.append(op)

    def _verify(self, op: Operation) -> None:
        if op.next_op is not None and not op.regions and not op.successors and _is_scalar_op(op):
            self._verify_scalar_op(op)
            return
        for block in (block for region in op.regions for block in region.blocks if block.is_empty):
            block.verify()
        op.verify(verify_nested_ops=False)

    def _verify_scalar_op(self, op: Operation) -> None:
        """It is right or wrong by its types and properties alone, wherever it stands."""
        types = *op.operand_types, *op.result_types
        key = type(op), len(op.results), *map(id, types), *op.properties.items(), *op.attributes.items()
        if key not in self._scalar_ops:
            op.verify()
            self._scalar_ops[key] = types  # While they live, no others get their ids.


def _is_scalar_op(op: Operation) -> bool:
    return op.name.startswith(("arith.", "math.")) or type(op).__module__ == scalar_ops.__name__


def _parts(op: Operation) -> list[object]:
    """All that a pass can change in an op, apart from the ops inside it."""
    parts: list[object] = [op.parent, op.next_op is None, *op.properties.items(), *op.attributes.items()]
    for value in (*op.operands, *op.results):
        parts += value, value.type
    for region in op.regions:
        parts += [region, *((block, *block.args, *block.arg_types) for block in region.blocks)]
    return parts
