"""xDSL's verification, and dominance, which xDSL leaves out."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import VerifyException

from . import scalar_ops


def verify(module: ModuleOp) -> None:
    Verifier()(module)


class Verifier:
    """For one module, after each pass. Verifying costs as much as compiling, so it skips what it has seen before."""

    def __init__(self) -> None:
        self._signatures: list[object] = []
        self._functions: dict[Operation, list[object]] = {}
        self._scalar_ops: dict[Hashable, object] = {}

    def __call__(self, module: ModuleOp) -> None:
        _verify_dominance(module.body.block, set())
        signatures = [part for function in module.ops for part in _parts(function)]
        known = self._functions if signatures == self._signatures else {}  # One function may launch another.
        functions = {function: [part for op in function.walk() for part in _parts(op)] for function in module.ops}
        for function, parts in functions.items():
            if known.get(function) != parts:
                self._verify(function)
        module.verify(verify_nested_ops=False)
        self._signatures, self._functions = signatures, functions

    def _verify(self, op: Operation) -> None:
        if op.next_op is not None and not op.regions and not op.successors and _is_scalar_op(op):
            self._verify_scalar_op(op)
            return
        for block in (block for region in op.regions for block in region.blocks):
            if block.is_empty:
                block.verify()
            for inner in block.ops:
                self._verify(inner)
        op.verify(verify_nested_ops=False)

    def _verify_scalar_op(self, op: Operation) -> None:
        """It is right or wrong by its types and properties alone, wherever it stands."""
        types = op.operand_types, op.result_types
        key = type(op), len(op.results), *map(id, types[0] + types[1]), *op.properties.items(), *op.attributes.items()
        if key not in self._scalar_ops:
            op.verify()
            self._scalar_ops[key] = types  # While they live, no others get their ids.


def _is_scalar_op(op: Operation) -> bool:
    return op.name.startswith(("arith.", "math.")) or type(op).__module__ == scalar_ops.__name__


def _parts(op: Operation) -> list[object]:
    """All that a pass can change in an op, apart from the ops inside it."""
    parts: list[object] = [op, op.parent, *op.operands, *op.results, *op.result_types, *op.successors]
    parts += [*op.properties.items(), *op.attributes.items()]
    for region in op.regions:
        parts += [region, *((block, *block.args, *block.arg_types) for block in region.blocks)]
    return parts


def _verify_dominance(block: Block, visible: set[SSAValue]) -> None:
    defined: list[SSAValue] = list(block.args)
    visible.update(defined)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            raise VerifyException(f"{op.name}: an operand is used where it is not defined")
        for region in op.regions:
            for inner in region.blocks:
                _verify_dominance(inner, set() if op.has_trait(IsolatedFromAbove) else visible)
        defined.extend(op.results)
        visible.update(op.results)
    visible.difference_update(defined)
