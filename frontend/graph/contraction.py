"""Sums of products over named axes. Operands are contracted two at a time, each pair by one matmul."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.dtypes import promote
from ...base.errors import FusileError
from ...ir.expr import Dim, estimate, product
from . import reductions
from .broadcasting import agree, broadcast_shapes, stretch
from .elementwise import NUMERIC, astype, check_kind
from .operation import operation
from .primitives import as_tensor, make_view, normalize_axes, normalize_axis
from .value import TensorValue
from .views import moveaxis, permute_dims, reshape

# A letter, or a number: the axes of an ellipsis count back from its end.
Label = str | int

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Term:
    tensor: TensorValue
    labels: list[Label]

    @property
    def sizes(self) -> dict[Label, Dim]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def arranged(self, *groups: Sequence[Label]) -> TensorValue:
        """The tensor with one axis for each group of labels."""
        ordered = permute_dims(self.tensor, [self.labels.index(label) for group in groups for label in group])
        return reshape(ordered, [product(self.sizes[label] for label in group) for group in groups])

    def summed_to(self, wanted: Collection[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        total = reductions.sum(self.tensor, axis=axes, dtype=self.tensor.dtype) if axes else self.tensor
        return _Term(total, [label for label in self.labels if label in wanted])


def _on_diagonal(x: TensorValue, labels: Sequence[Label]) -> _Term:
    sizes: dict[Label, Dim] = {}
    for label, size in zip(labels, x.shape, strict=True):
        sizes[label] = agree(sizes.get(label, size), size, f"the axes that {label!r} names in {x.type} differ")
    kept = list(sizes)
    return _Term(make_view(x, list(sizes.values()), lambda at: [at[kept.index(label)] for label in labels]), kept)


def _broadcast(terms: Sequence[_Term]) -> list[_Term]:
    sizes: dict[Label, Dim] = {}
    for label in dict.fromkeys(label for term in terms for label in term.labels):
        try:
            (sizes[label],) = broadcast_shapes([(term.sizes[label],) for term in terms if label in term.labels])
        except FusileError as error:
            raise FusileError(f"for {label if isinstance(label, str) else '...'!r}, {error}") from None
    return [_Term(stretch(term.tensor, tuple(sizes[label] for label in term.labels)), term.labels) for term in terms]


def _contract_pair(a: _Term, b: _Term, wanted: Collection[Label]) -> _Term:
    a, b = a.summed_to({*wanted, *b.labels}), b.summed_to({*wanted, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    batch, depth = ([label for label in shared if (label in wanted) == kept] for kept in (True, False))
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    batch_axes, row_axes = ([[label] for label in labels] for labels in (batch, rows))
    if depth:  # Without a batch the matmul takes any number of row axes, which spares divisions.
        result = a.arranged(*batch_axes, *(row_axes if rows and not batch else [rows]), depth)
        result @= b.arranged(*batch_axes, depth, columns)
    else:
        column_axes = [[label] for label in columns]
        result = a.arranged(*batch_axes, *row_axes, *[[]] * len(columns))
        result *= b.arranged(*batch_axes, *[[]] * len(rows), *column_axes)
    labels, sizes = [*batch, *rows, *columns], a.sizes | b.sizes
    return _Term(reshape(result, [sizes[label] for label in labels]), labels)


def _wanted_after(terms: Sequence[_Term], pair: tuple[int, int], output: Sequence[Label]) -> set[Label]:
    return {*output, *(label for n, term in enumerate(terms) if n not in pair for label in term.labels)}


def _size_after(terms: Sequence[_Term], output: Sequence[Label], pair: tuple[int, int]) -> int:
    sizes, wanted = terms[pair[0]].sizes | terms[pair[1]].sizes, _wanted_after(terms, pair, output)
    return estimate(product(size for label, size in sizes.items() if label in wanted))


def _contract(
    tensors: Sequence[TensorValue], labels: Sequence[Sequence[Label]], output: Sequence[Label]
) -> TensorValue:
    dtype = functools.reduce(promote, [tensor.dtype for tensor in tensors])
    check_kind(dtype, NUMERIC)
    uses = Counter(label for each in (*labels, output) for label in set(each))
    one_step = len(tensors) <= 2 and 1 not in uses.values()  # Then 16-bit floats are rounded only once anyway.
    operands = [astype(tensor, dtype if one_step else dtype.accumulator) for tensor in tensors]
    terms = _broadcast(list(map(_on_diagonal, operands, labels)))
    while len(terms) > 1:  # The pair with the smallest result goes first.
        pair = min(itertools.combinations(range(len(terms)), 2), key=functools.partial(_size_after, terms, output))
        terms[pair[0]] = _contract_pair(terms[pair[0]], terms[pair[1]], _wanted_after(terms, pair, output))
        del terms[pair[1]]
    return astype(terms[0].summed_to(output).arranged(*([label] for label in output)), dtype)


def _parse(subscripts: str) -> tuple[str, bool, str]:
    if (match := _SUBSCRIPTS.fullmatch(subscripts)) is None:
        raise FusileError(f"the subscripts {subscripts!r} must be letters, with at most one '...'")
    return match[1], bool(match[2]), match[3]


def _operand_labels(subscripts: str, x: TensorValue) -> list[Label]:
    first, has_ellipsis, last = _parse(subscripts)
    others = x.ndim - len(first + last)
    if others < 0 or (others and not has_ellipsis):
        raise FusileError(f"the subscripts {subscripts!r} do not fit {x.type}")
    return [*first, *range(-others, 0), *last]


@operation
def einsum(equation: str, /, *operands: Any) -> TensorValue:
    """A sum of products in Einstein's notation, as `numpy.einsum` has it: `einsum("bij,bjk->bik", x, y)`."""
    if not isinstance(equation, str):
        raise FusileError(f"the first argument is the equation, not {equation!r}")
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    if (count := inputs.count(",") + 1) != len(operands):
        raise FusileError(f"{equation!r} names {count} operands, but got {len(operands)}")
    tensors = [as_tensor(operand) for operand in operands]
    labels = list(map(_operand_labels, inputs.split(","), tensors))
    uses = Counter(label for each in labels for label in each)
    once = "".join(sorted(label for label in uses if isinstance(label, str) and uses[label] == 1))
    first, has_ellipsis, last = _parse(result) if arrow else ("", True, once)
    output = [*first, *sorted(label for label in uses if has_ellipsis and isinstance(label, int)), *last]
    if len(set(output)) != len(output) or not uses.keys() >= set(output):
        raise FusileError(f"each letter of the result {result!r} must be there once, and must name an operand's axis")
    return _contract(tensors, labels, output)


@operation
def tensordot(x1: Any, x2: Any, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> TensorValue:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or two lists of axes in pairs."""
    a, b = as_tensor(x1), as_tensor(x2)
    if isinstance(axes, int | np.integer) and axes >= 0:
        axes = range(-axes, 0), range(axes)
    if not isinstance(axes, tuple | list) or len(axes) != 2:
        raise FusileError(f"axes must be a count, or a pair of lists of axes, not {axes!r}")
    left, right = normalize_axes(axes[0], a.ndim), normalize_axes(axes[1], b.ndim)
    problem = f"the axes {left} of {a.type} and {right} of {b.type} differ"
    if len(left) != len(right):
        raise FusileError(problem)
    labels = list(range(a.ndim, a.ndim + b.ndim))
    for ours, theirs in zip(left, right, strict=True):
        agree(a.shape[ours], b.shape[theirs], problem)
        labels[theirs] = ours
    return _contract([a, b], [range(a.ndim), labels], [n for n in (*range(a.ndim), *labels) if n not in left])


@operation
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> TensorValue:
    """The dot products along an axis. The other axes broadcast."""
    a, b = (moveaxis(x, normalize_axis(axis, x.ndim), -1) for x in map(as_tensor, (x1, x2)))
    agree(a.shape[-1], b.shape[-1], f"the vectors' lengths differ: {a.shape[-1]} and {b.shape[-1]}")
    return einsum("...i,...i->...", a, b)
