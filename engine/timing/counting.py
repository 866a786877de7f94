"""Count each fusion's arithmetic and memory traffic from its shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import scalar_of, type_of
from ...ir.constants import static_shape
from ...ir.expr import Atom, Call, Dim, Expr, Symbol, ceildiv, leaves, minimum, product
from ...ir.index_map import parameter
from ...ir.scalar_table import primitive_of
from ...ir.symbols import solve_symbols
from ...ir.types import TensorType
from ...ir.winograd import Winograd
from ...passes.graph.weights import Weights
from ..artifact import Work

# In characters. Each slice of symbolic sizes can double a count's expression, so past this a tensor counts in full.
_LONGEST_COUNT = 2000


def work_in(module: ModuleOp) -> list[Work]:
    """For each kernel of a model whose fusions have been outlined."""
    formulas, weights = _Formulas(graph.function_of(module)), Weights(module)
    ops = [op for function in graph.functions_of(module) for op in function.block.ops]
    fusions = {op.get("kernel"): op for op in ops if isinstance(op, graph.FusionOp)}
    return [_work(name, fusion, formulas, weights) for name, fusion in fusions.items()]


def _work(name: str, fusion: graph.FusionOp, formulas: _Formulas, weights: Weights) -> Work:
    used, anchor = _elements_used(fusion), fusion.anchor
    read = {
        x: used[inner] * type_of(x).dtype.itemsize for x, inner in zip(fusion.operands, fusion.block.args, strict=True)
    }
    written = [type_of(x) for x in (*fusion.sinks, *graph.updated_by(anchor))]
    if isinstance(anchor, graph.CacheAppendOp):
        written = [TensorType(type_of(anchor.cache).dtype, (2, *type_of(anchor.keys).shape))]
    if isinstance(anchor, graph.ProductOp):
        shapes = [type_of(factor).shape for factor in anchor.operands[:2]]
    else:
        shapes = [fusion.get("over") if anchor is None else [*map(type_of, anchor.results), *written][0].shape]
    return Work(
        kernel=name,
        shapes=" @ ".join(" ".join(map(formulas, shape)) for shape in shapes),
        flops=formulas(sum(_flops(op, used) for op in fusion.block.ops)),
        bytes=formulas(sum(read.values()) + sum(x.size * x.dtype.itemsize for x in written)),
        constant_bytes=formulas(sum(size for x, size in read.items() if weights.is_constant(x))),
        arithmetic=_arithmetic(fusion).name,
        custom_op=anchor.op_name if isinstance(anchor, graph.CallOp) else "",
    )


def _elements_used(fusion: graph.FusionOp) -> dict[SSAValue, Dim]:
    """How many of each value's elements the kernel needs. A slice or a gather needs only what it picks."""
    used: dict[SSAValue, Dim] = defaultdict(int)
    for op in reversed(list(fusion.block.ops)):
        for value, count in _needs(op, used):
            size = type_of(value).size
            is_whole = size in (count, used[value]) or len(str(count)) > _LONGEST_COUNT
            used[value] = size if is_whole else minimum(size, used[value] + count)
    return used


def _needs(op: Operation, used: dict[SSAValue, Dim]) -> Iterable[tuple[SSAValue, Dim]]:
    match op:
        case graph.ViewOp():
            return [(op.source, minimum(used[op.result], _positions_told_apart(op)))]
        case graph.MapOp() | graph.GatherOp() | graph.ConcatOp():
            return [(operand, used[op.result]) for operand in op.operands]
        case graph.ConvOp() if op.winograd is not None:
            return [(x, type_of(x).size) for x in (op.source, op.winograd)]
        case graph.AttentionOp():
            rows = [(x, op.least_work[1] * type_of(x).shape[-1]) for x in (op.keys, op.values)]
            return [*rows, *((x, type_of(x).size) for x in (op.queries, *op.extras))]
        case graph.GroupedMatmulOp() | graph.DecodedMatmulOp() if op.offsets is not None:
            x, matrices, _ = op.operands  # No more matrices are read than there are rows.
            (groups, *matrix), rows = type_of(matrices).shape, op.type.shape[0]
            return [(x, type_of(x).size), (matrices, minimum(groups, rows) * product(matrix))]
        case graph.CacheSlotsOp():
            return [(x, type_of(x).size) for x in op.operands[1:]]
        case graph.CacheAppendOp():
            return [(x, type_of(x).size) for x in op.operands if x is not op.cache]
        case graph.WriteOp():
            return [(op.value, type_of(op.value).size)]
    return [(operand, type_of(operand).size) for operand in op.operands]


def _positions_told_apart(view: graph.ViewOp) -> Dim:
    """Along an axis that its map ignores, a view repeats the same elements."""
    mentioned = leaves(*view.map.data.results)
    return product(size for axis, size in enumerate(view.type.shape) if parameter(axis) in mentioned)


def _flops(op: Operation, used: dict[SSAValue, Dim]) -> Dim:
    match op:
        case graph.ConvOp() if op.winograd is not None:
            filters, (images, _, *space) = type_of(op.winograd), op.type.shape
            tile = Winograd.with_points(static_shape(filters)[0]).size
            return 2 * filters.size * images * product(ceildiv(size, tile) for size in space)
        case graph.ProductOp() if op.type.dtype.is_float:
            return 2 * op.type.size * op.depth
        case graph.AttentionOp():
            return 2 * op.least_work[0] * (type_of(op.keys).shape[-1] + type_of(op.values).shape[-1])
        case graph.MapOp():
            return sum(map(_scalar_flops, op.block.ops)) * used[op.result]
        case graph.SelectiveScanOp():
            return 7 * op.type.size * type_of(op.state).shape[1]  # A decay, an update and a product for each element.
        case graph.CausalConvOp():
            return 2 * op.type.size * type_of(op.taps).shape[0]
        case graph.ScanOp() if op.type.dtype.is_float:
            return op.type.size
        case graph.ScatterOp() if op.type.dtype.is_float and op.combine is not None:
            return type_of(op.updates).size
        case graph.ReduceOp():
            return sum(map(_scalar_flops, op.block.ops)) * type_of(op.inputs[0]).size
    return 0


def _scalar_flops(op: Operation) -> int:
    found = primitive_of(op)
    if found is None or isinstance(op, arith.CmpfOp) or not scalar_of(op.results[0])[0].is_float:
        return 0
    return 2 if found[0].name == "fma" else 1


def _arithmetic(fusion: graph.FusionOp) -> DType:
    if isinstance(anchor := fusion.anchor, graph.ProductOp) and anchor.type.dtype.is_float:
        return anchor.type.dtype
    dtypes = {type_of(result).dtype for op in fusion.block.ops for result in op.results}
    return DType.float64 if DType.float64 in dtypes and DType.float32 not in dtypes else DType.float32


class _Formulas:
    """Writes an expression of the symbols as a formula of the inputs' sizes."""

    def __init__(self, function: graph.FuncOp) -> None:
        self._known: dict[Atom, str] = {}
        for step in solve_symbols([type_of(argument).shape for argument in function.block.args]):
            size = Symbol(f"#input{step.input}.{step.axis}")
            self._known[size] = f"{step.input}.{step.axis}"
            self._known[step.symbol] = self(step.value(size.expr))

    def __call__(self, dim: Dim) -> str:
        if not isinstance(dim, Expr):
            return str(dim)
        terms = [_joined("product", [str(factor), *map(self._atom, atoms)]) for atoms, factor in dim.terms]
        return _joined("sum", terms)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Call):
            return _joined(atom.function, [*map(self, atom.arguments)])
        return self._known.get(atom, "?")


def _joined(function: str, operands: list[str]) -> str:
    return " ".join([operands[0], *(f"{operand} {function}" for operand in operands[1:])])
