"""The fused graph as plain data: the launches, the source ops in each, and what passes between them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from ...ir import graph
from ...ir.attributes import BufferAttr, type_of
from ...ir.expr import format_shape
from ...ir.locations import describe
from ...ir.types import TensorType
from ...passes.graph.fusion.dataflow import is_free
from .source_ops import SourceOp, members, source_ops

_PLACES = {"then": "the first arm of", "otherwise": "the second arm of", "step": "the loop of", "callee": "the call of"}


@dataclass(frozen=True, eq=False)
class Launch:
    number: int
    kernel: str
    kind: str  # "anchor", "rows" or "elements".
    loop: str  # Empty if the loops are an anchor's own.
    ops: list[SourceOp]
    constants: list[TensorType]
    within: tuple[str, ...]  # The branches, loops and calls around it, outermost first.
    reads: list[Tensor] = field(default_factory=list)
    writes: list[Tensor] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Argument:
    role: str  # "input", "buffer" or "output".
    name: str
    type: TensorType

    def __str__(self) -> str:
        return f"{self.role} {self.name!r}"


Node = Launch | Argument


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in memory. Each write to a buffer makes a new one."""

    type: TensorType
    origin: Node
    buffer: Argument | None = None
    users: list[Node] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.type} in {self.buffer}" if self.buffer not in (None, self.origin) else str(self.type)


@dataclass(frozen=True)
class Refusal:
    producer: str
    consumer: str
    reason: str

    def __str__(self) -> str:
        return f"{self.producer} is not fused with {self.consumer}"


@dataclass(frozen=True, eq=False)
class Edge:
    source: Node
    target: Node
    tensors: list[Tensor] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)


# For each value, the tensors that it may be. A branch's result may be either arm's, and a constant is none.
Held = dict[SSAValue, list[Tensor]]


class Flow:
    """Read from a function whose fusions have been outlined. It keeps none of the IR.

    A body's launches appear wherever it runs. What a loop's iteration passes to the next is left out.
    """

    def __init__(self, function: graph.FuncOp | None) -> None:
        self.nodes: list[Node] = []  # Each comes after all that it depends on.
        self.into: dict[Node, dict[Node, Edge]] = defaultdict(dict)
        self.out_of: dict[Node, dict[Node, Edge]] = defaultdict(dict)
        self._numbers = itertools.count(1)
        if function is not None:
            self._add_nodes(function)

    @property
    def launches(self) -> list[Launch]:
        return [node for node in self.nodes if isinstance(node, Launch)]

    @property
    def edges(self) -> list[Edge]:
        return [edge for node in self.nodes for edge in self.out_of[node].values()]

    def by_reason(self) -> dict[str, list[tuple[Edge, Refusal]]]:
        found: dict[str, list[tuple[Edge, Refusal]]] = defaultdict(list)
        for edge in self.edges:
            for refusal in edge.refusals:
                found[refusal.reason].append((edge, refusal))
        return found

    def _add_nodes(self, function: graph.FuncOp) -> None:
        held: Held = {}
        for name, value in zip(function.inputs.data, function.block.args, strict=True):
            self.nodes.append(argument := Argument("buffer" if _is_buffer(value) else "input", name, type_of(value)))
            held[value] = [Tensor(argument.type, argument, argument if _is_buffer(value) else None)]
        self._add_launches(function, held, ())
        for name, value in zip(function.outputs.data, function.returned, strict=True):
            self.nodes.append(output := Argument("output", name, type_of(value)))
            for tensor in held.get(value, ()):
                self._connect(tensor, output)

    def _add_launches(self, function: graph.Function, held: Held, within: tuple[str, ...]) -> None:
        fusions = [op for op in function.block.ops if isinstance(op, graph.FusionOp)]
        working = {describe(op) for fusion in fusions for op in members(fusion) if not is_free(op)}
        launches: list[Launch] = []
        for op in function.block.ops:
            if isinstance(op, graph.ReadOp):
                held[op.result] = held[op.buffer]
            elif isinstance(op, graph.FusionOp):
                launches.append(self._add_launch(op, source_ops(op, working), held, within))
            elif isinstance(op, graph.ControlOp):
                self._add_bodies(op, held, within)
        self._add_refusals(function, dict(enumerate(launches, 1)))

    def _add_bodies(self, op: graph.ControlOp, held: Held, within: tuple[str, ...]) -> None:
        after: Held = defaultdict(list)
        for name, body in zip(op.BODIES, op.bodies, strict=True):
            inside: Held = {own: held.get(x, []) for own, x in zip(body.block.args, op.operands, strict=True)}
            self._add_launches(body, inside, (*within, f"{_PLACES[name]} {describe(op)}"))
            buffers = [pair for pair in zip(op.operands, body.block.args, strict=True) if _is_buffer(pair[0])]
            for outer, inner in (*zip(op.results, body.returned, strict=True), *buffers):
                after[outer] += [tensor for tensor in inside.get(inner, ()) if tensor not in after[outer]]
        held.update(after)

    def _add_launch(self, fusion: graph.FusionOp, ops: list[SourceOp], held: Held, within: tuple[str, ...]) -> Launch:
        constants = [type_of(x) for x in fusion.operands if not held.get(x)]
        launch = Launch(next(self._numbers), fusion.get("kernel"), *_loop(fusion), ops, constants, within)
        self.nodes.append(launch)
        for tensor in dict.fromkeys(tensor for x in fusion.operands for tensor in held.get(x, ())):
            self._connect(tensor, launch)
        overwritten = fusion.write and fusion.operands[fusion.block.args.index(fusion.write.buffer)]
        read = (tensor for x in fusion.operands if x is not overwritten for tensor in held.get(x, ()))
        launch.reads.extend(dict.fromkeys(read))
        for value in (*fusion.results, *filter(_is_buffer, fusion.operands)):
            held[value] = [Tensor(type_of(value), launch, held[value][0].buffer if value in held else None)]
            launch.writes.extend(held[value])
        return launch

    def _connect(self, tensor: Tensor, target: Node) -> None:
        source = tensor.origin
        edge = self.out_of[source][target] = self.into[target].setdefault(source, Edge(source, target))
        edge.tensors.append(tensor)
        tensor.users.append(target)
        if tensor.buffer and isinstance(source, Launch) and isinstance(target, Launch) and not edge.refusals:
            # No value joins the two, so fusion never saw them as neighbours.
            reason = "one must finish writing a buffer before the other uses it"
            edge.refusals.append(Refusal(source.ops[-1].located, target.ops[0].located, reason))

    def _add_refusals(self, function: graph.Function, launches: dict[int, Launch]) -> None:
        remarks = function.get("remarks")
        for remark in remarks if isinstance(remarks, tuple) else ():
            match remark:  # IR that was written by hand may remark on anything.
                case (int(first), int(second), str(producer), str(consumer), str(reason)):
                    source, target = launches.get(first), launches.get(second)
                    if source and target and source in self.into[target]:
                        refusal = Refusal(_with_note(producer, source), _with_note(consumer, target), reason)
                        self.into[target][source].refusals.append(refusal)


def _is_buffer(value: SSAValue) -> bool:
    return isinstance(value.type, BufferAttr)


def _loop(fusion: graph.FusionOp) -> tuple[str, str]:
    if fusion.anchor is not None:
        return "anchor", ""
    shape = format_shape(fusion.get("over"))
    if fusion.row is not None:
        return "rows", f"over the rows along axis {fusion.get('row')} of {shape}"
    return "elements", f"over the elements of {shape}"


def _with_note(described: str, launch: Launch) -> str:
    return next((op.located for op in launch.ops if op.located == f"{described} ({op.note})"), described)
