"""An op's code, and the checks that it makes as it runs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.ranks import Call, Word
from ..attributes import LiteralAttr, MapsAttr, RefAttr, describe_scalar, scalar_type, type_of
from ..expr import Symbol, symbol, symbols_of
from ..syntax import Op
from .gpu import SharedOp
from .indices import INDEX, IndexedOp
from .loops import runs_in_task
from .memory import PrivateOp

# How many threads run the model. A kernel may divide its work by it, but must not let it change the result.
THREADS = symbol("#threads")


@irdl_op_definition
class FuncOp(Op):
    """One op's code. It runs on the calling thread, and each parallel loop in it is a launch.

    `names` are the author's for the arguments. `blocks` has `[argument, axis, size]` for each that is best stored in
    blocks, where size 0 is the whole axis. `checks` has a message for each `kernel.check`, and `showing` takes the
    offending value to what the message's `{}`s show. `CALLER` in a message stands for the graph's op and its line.
    """

    name = "kernel.func"
    SYNTAX: ClassVar = "$title {} names?$names blocks?$blocks checks?$checks showing?$showing"
    CALLER: ClassVar = "<op>"
    title = prop_def(LiteralAttr)
    names = opt_prop_def(LiteralAttr)
    blocks = opt_prop_def(LiteralAttr)
    checks = opt_prop_def(LiteralAttr)
    showing = opt_prop_def(MapsAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def symbols(self) -> list[Symbol]:
        """The symbols that the code reads."""
        return symbols_read_by(list(self.walk()))

    @property
    def calls(self) -> set[Call]:
        """Those that it makes between ranks."""
        return {Call[op.call.data.upper()] for op in self.walk() if isinstance(op, CommunicateOp)}

    def verify_(self) -> None:
        self.require(all(isinstance(argument, RefAttr) for argument in self.block.arg_types), "takes references only")
        self.require(len(self.get("checks") or ()) == len(self.get("showing") or ()), "needs a map for each check")


@irdl_op_definition
class CommunicateOp(Op):
    """A call between ranks, which only the calling thread can make. `words` names each operand, as in `base.ranks`."""

    name = "kernel.communicate"
    SYNTAX: ClassVar = "$call %... words $words"
    call = prop_def(LiteralAttr)
    values = var_operand_def(INDEX)
    words = prop_def(LiteralAttr)

    def verify_(self) -> None:
        words = self.words.data
        self.require(isinstance(self.call.data, str) and self.call.data.upper() in Call.__members__, "no such call")
        fits = isinstance(words, tuple) and all(type(word) is int and 0 < word < Word.ZERO for word in words)
        self.require(fits and len(words) == len(self.values), "needs a word for each operand")
        self.require(not runs_in_task(self), "cannot be in a parallel loop or a grid")


@irdl_op_definition
class CheckOp(Op):
    """Where `failed` holds, record the check's number and the offending value in the status word, and go on."""

    name = "kernel.check"
    SYNTAX: ClassVar = "$number fails if % with %"
    number = prop_def(LiteralAttr)
    failed = operand_def()
    value = operand_def()

    def verify_(self) -> None:
        _, lanes = describe_scalar(self.value.type) or (None, 1)
        expected = (scalar_type(DType.bool, lanes), scalar_type(DType.int64, lanes))
        self.require(self.operand_types == expected, "takes a condition and an i64")


@irdl_op_definition
class HasFailedOp(Op):
    """Whether a check has failed on any thread, after which a loop should not wait for data that may never come."""

    name = "kernel.has_failed"
    SYNTAX: ClassVar = ":"
    result = result_def(scalar_type(DType.bool))


@irdl_op_definition
class PrintOp(Op):
    """Write to standard output, as C's `printf` does. The operands are i64s and f64s."""

    name = "kernel.print"
    SYNTAX: ClassVar = "$pattern %..."
    pattern = prop_def(LiteralAttr)
    values = var_operand_def()

    def verify_(self) -> None:
        conversions = re.findall(r"%(?:%|[-+ #0-9.]*(lld|llu|llx|[efg])|(?s:(.|$)))", str(self.pattern.data))
        wanted = [DType.int64 if known.startswith("ll") else DType.float64 for known, _ in conversions if known]
        fits = not any(other for _, other in conversions) and self.operand_types == tuple(map(scalar_type, wanted))
        self.require(isinstance(self.pattern.data, str) and fits, "the pattern does not fit the operands")


def symbols_read_by(ops: Sequence[Operation]) -> list[Symbol]:
    dims = [dim for op in ops if isinstance(op, IndexedOp) for dim in op.index.results]
    dims += [type_of(op.rows).shape[1] for op in ops if isinstance(op, PrivateOp)]
    dims += [type_of(op.result).storage_size for op in ops if isinstance(op, SharedOp)]
    return symbols_of(*dims)


def kernels_of(module: ModuleOp) -> dict[str, FuncOp]:
    return {op.title.data: op for op in module.ops if isinstance(op, FuncOp)}


def kernel_named(module: ModuleOp, title: object) -> FuncOp:
    found = kernels_of(module).get(title)  # type: ignore[arg-type]
    if found is None:
        raise FusileError(
            f"there is no kernel {title!r}" if title else "an op has no kernel; an earlier pass is missing"
        )
    return found


def unused_title(module: ModuleOp, stem: str) -> str:
    """A name for a new kernel, made of what any assembler accepts."""
    taken, stem = kernels_of(module), re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_") or "kernel"
    return next(title for n in itertools.count() if (title := f"{stem}_{n}" if n else stem) not in taken)
