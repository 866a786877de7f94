"""A graph under construction."""

from __future__ import annotations

import inspect
import itertools
import os
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Self, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...base.errors import FusileError, error_at_caller
from ...base.limits import MAX_RANK, MAX_UNFOLDED_OPS
from ...ir import graph
from ...ir.attributes import BufferAttr, TensorAttr
from ...ir.constants import Constant
from ...ir.expr import Expr, Symbol, symbols_of
from ...ir.locations import Location, located
from ...ir.module import module_text, save_module
from ...ir.shape_values import ShapeValues
from ...ir.symbols import solve_symbols
from ...ir.types import BufferType, TensorType
from .value import BufferValue, TensorValue

if TYPE_CHECKING:
    from ..lang.op import Op

OpT = TypeVar("OpT", bound=Operation)

_current: ContextVar[Graph | None] = ContextVar("graph", default=None)


def current_graph() -> Graph:
    found = _current.get()
    if found is None:
        raise FusileError("there is no graph to add this to; call it inside `with Graph(...)` or a `forward` function")
    return found


def is_building() -> bool:
    return _current.get() is not None


def block_of(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


class Graph:
    """A function of tensors. Give it a `forward` function, or build it in a `with` block that calls `output`."""

    def __init__(
        self, name: str, forward: Callable[..., Any] | None = None, input_types: Sequence[TensorType] = ()
    ) -> None:
        try:
            names = _input_names(name, input_types)
        except FusileError as error:
            raise error_at_caller(f"Graph: {error}") from None
        self.name = name
        attributes = [
            (BufferAttr if isinstance(declared, BufferType) else TensorAttr)(TensorType(declared.dtype, declared.shape))
            for declared in input_types
        ]
        self._function = graph.FuncOp.make(body=Block(arg_types=attributes), title=name, inputs=names, outputs=())
        self._module = ModuleOp([self._function])
        self._blocks = [self._function.block]  # And then those of the bodies that are being traced.
        self._symbols = dict.fromkeys(symbols_of(*(size for declared in input_types for size in declared.shape)))
        self._names = {symbol.name for symbol in self._symbols}  # Of all symbols and bodies, in scope or not.
        self._subgraphs: dict[object, Any] = {}
        self._shape_values = ShapeValues()
        self._custom_ops: dict[str, Op] = {}
        self._op_numbers = itertools.count()
        self._weight_names: set[str] = set()
        self._weights: dict[str, Constant] = {}  # Those from files, by their keys.
        self._facts: dict[object, Any] = {}  # What the current block has asserted, and the sizes that it has bound.
        self._location: Location | None = None
        self._imported = False  # In an imported model, sizes with different names may agree at run time.
        self._tokens: list[Token[Graph | None]] = []
        self.inputs: tuple[Any, ...] = tuple(
            (BufferValue if isinstance(argument.type, BufferAttr) else TensorValue)(self, argument)
            for argument in self._function.block.args
        )
        if forward is not None:
            with self:
                results = _call_forward(forward, self.inputs)
                if not self._is_finished:
                    self.output(
                        *(results if isinstance(results, tuple | list) else () if results is None else [results])
                    )

    @staticmethod
    def _for_import(name: str, input_types: Sequence[TensorType]) -> Graph:
        _input_names(name, input_types)  # So that an error names no line of the caller's.
        imported = Graph(name, input_types=input_types)
        imported._imported = True
        return imported

    def __enter__(self) -> Self:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._tokens.pop())

    def __str__(self) -> str:
        return module_text(self._module)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}>"

    def output(self, *values: Any, names: Sequence[str] | None = None) -> None:
        """Finish the graph. The outputs are called `output0`, `output1` and so on, unless `names` is given."""
        from .operation import run_operation
        from .primitives import as_tensor

        def finish() -> None:
            if len(self._blocks) > 1:
                raise FusileError("a branch, a loop or a subgraph cannot finish the graph; return its values")
            titles = tuple(f"output{number}" for number in range(len(values))) if names is None else tuple(names)
            if len(titles) != len(values) or not all(isinstance(title, str) for title in titles):
                raise FusileError(f"expected {len(values)} names, but got {names!r}")
            if len(set(titles)) != len(titles) and not self._imported:
                raise FusileError(f"two outputs have the same name in {names!r}")
            if any(isinstance(value, list | tuple) for value in values):
                raise FusileError("each output is an argument of its own, not in a list; write graph.output(*values)")
            tensors = [as_tensor(value) for value in values]
            for title, tensor in zip(titles, tensors, strict=True):
                _check_rank(f"output {title!r}", tensor.type)
            self._add(graph.OutputOp.make([tensor._ssa for tensor in tensors]))
            self._function.set("outputs", titles)
            graph.remove_unused_bodies(self._module)

        with self:
            run_operation("output", finish)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the IR to `path`. Large constants go in a `.safetensors` file beside it."""
        save_module(self._finished_module(), path)

    @property
    def _is_finished(self) -> bool:
        return isinstance(self._function.block.last_op, graph.OutputOp)

    def _finished_module(self) -> ModuleOp:
        if not self._is_finished:
            raise error_at_caller(f"the graph {self.name!r} has no outputs yet; call graph.output(...) first")
        return self._module

    @contextmanager
    def _all_or_nothing(self) -> Generator[None, None, None]:
        """A function that fails leaves nothing behind, least of all a check that would fail at run time."""
        block = self._blocks[-1]
        last, counts = block.last_op, (len(self._facts), len(self._symbols))
        try:
            yield
        except BaseException:
            while (op := block.last_op) is not None and op is not last:
                block.erase_op(op)
            for known, count in zip((self._facts, self._symbols), counts, strict=True):
                while len(known) > count:
                    known.popitem()
            raise

    def _new_name(self, stem: str) -> str:
        name = next(name for n in itertools.count(len(self._names)) if (name := f"{stem}{n}") not in self._names)
        self._names.add(name)
        return name

    def _new_symbol(self, stem: str) -> Expr:
        """For an op of the current block to bind."""
        self._symbols[symbol := Symbol(self._new_name(stem))] = None
        return symbol.expr

    def _sees(self, value: SSAValue) -> bool:
        return block_of(value) in self._blocks

    def _add(self, op: OpT) -> OpT:
        if self._is_finished:
            raise FusileError(f"the graph {self.name!r} is finished: nothing can follow graph.output(...)")
        if self._location is not None:
            located(op, self._location)
        if not all(map(self._sees, op.operands)):
            raise FusileError("this value was made inside a branch, a loop or a subgraph; return it from there")
        if next(self._op_numbers) >= MAX_UNFOLDED_OPS:
            raise FusileError(f"a graph can have at most {MAX_UNFOLDED_OPS:,} ops; use a loop for what repeats")
        self._blocks[-1].add_op(op)
        return op


def _call_forward(forward: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    if not callable(forward):
        raise error_at_caller("Graph: forward must be a function; pass the types as input_types=[...]")
    try:
        inspect.signature(forward).bind(*inputs)
    except TypeError as error:
        raise error_at_caller(f"Graph: forward cannot take the {len(inputs)} inputs: {error}") from None
    except ValueError:
        pass  # A built-in without a signature.
    return forward(*inputs)


def _check_rank(what: str, declared: TensorType) -> None:
    if declared.rank > MAX_RANK:
        raise FusileError(f"{what} has rank {declared.rank}, but a model's inputs and outputs have at most {MAX_RANK}")


def _input_names(name: object, input_types: Sequence[TensorType]) -> tuple[str, ...]:
    if not isinstance(name, str):
        raise FusileError(f"the first argument is the graph's name, not {name!r}")
    if not isinstance(input_types, list | tuple) or not all(isinstance(each, TensorType) for each in input_types):
        raise FusileError("input_types must be a list of TensorType and BufferType")
    names = tuple(declared.name or f"input{number}" for number, declared in enumerate(input_types))
    counts = Counter(names)
    for title, declared in zip(names, input_types, strict=True):
        _check_rank(f"input {title!r}", declared)
        if counts[title] > 1:
            raise FusileError(f"two inputs are named {title!r}")
    solve_symbols([declared.shape for declared in input_types])
    return names
