"""The ways in which attention's scores are spelled: a product, then scales, then masks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.expr import leaves, variables_of
from ...ir.index_map import Shape, parameter
from .editing import through_views
from .formulas import formula, operands_of

_MOST_STEPS = 8  # Between the product and the softmax.
# Further from 1, it would matter to overflow whether the queries are scaled or the scores.
_WIDEST_SCALE = 2.0**20


@dataclass(frozen=True)
class Mask:
    tensor: SSAValue
    fill: float | None = None  # For bools: the score of a key that they hide,
    hides: bool = False  # and the value by which they do.
    rounded_to: DType | None = None  # For floats: the narrower dtype that the sum is cast to.


@dataclass(frozen=True)
class Factor:
    spread: graph.ViewOp  # It is the same for all keys.
    divides: bool = False


@dataclass(frozen=True)
class Scores:
    """`product * scale * factors`, and then each mask in turn."""

    product: graph.MatmulOp
    scale: float = 1.0
    factors: tuple[Factor, ...] = ()
    masks: tuple[Mask, ...] = ()
    stretch: graph.ViewOp | None = None  # It comes first, where an imported model's mask names its sizes otherwise.

    @property
    def shape(self) -> Shape:
        return (self.stretch or self.product).type.shape

    @property
    def key_batches(self) -> Shape:
        return self.shape[:-2] if self.stretch else type_of(self.product.rhs).shape[:-2]


def through(value: SSAValue, may_narrow: bool = False) -> SSAValue:
    """Back past casts between floats, and reshapes that keep the rows whole."""
    match operands_of("cast", value):
        case (SSAValue() as source,) if (dtype := type_of(source).dtype).is_float:
            if may_narrow or dtype.accumulator is type_of(value).dtype:
                return through(source, may_narrow)
    if isinstance(view := value.owner, graph.ViewOp):
        shape, source_shape = view.type.shape, type_of(view.source).shape
        if shape[-1:] == source_shape[-1:] and view.map.data.is_reshape(shape, source_shape):
            return through(view.source, may_narrow)
    return value


def readings(value: SSAValue, steps: int = _MOST_STEPS) -> Iterator[Scores]:
    """Each way to read a tensor as scores. Either side of a sum might be the mask."""
    value, scale = unscaled(through(value))
    if isinstance(product := value.owner, graph.MatmulOp):
        yield Scores(product, scale)
    if steps and isinstance(view := value.owner, graph.ViewOp) and _keeps_axes_apart(view):
        for scores in readings(view.source, steps - 1):
            is_bare = scores == Scores(scores.product, scores.scale) and scores.shape == type_of(view.source).shape
            if is_bare and type_of(scores.product.rhs).rank == view.type.rank:
                yield replace(scores, scale=scores.scale * scale, stretch=view)
    for inner, step in _last_steps(value) if steps else ():
        for scores in readings(inner, steps - 1):
            if isinstance(step, Mask):
                scores = replace(scores, masks=(*scores.masks, step))
            elif isinstance(step, Factor):
                if scores.masks:
                    continue
                scores = replace(scores, factors=(*scores.factors, step))
            elif isinstance(step, DType):
                if not all(_has_dtype(mask, step) for mask in scores.masks):
                    continue
                scores = replace(scores, masks=tuple(replace(mask, rounded_to=step) for mask in scores.masks))
            # Of all masks, only -inf is the same after a scale.
            if scale == 1 or all(mask.fill == -math.inf and scale > 0 for mask in scores.masks):
                yield replace(scores, scale=scores.scale * scale)


def _keeps_axes_apart(view: graph.ViewOp) -> bool:
    """Such a view of a product is the product of two views."""
    results, axes = view.map.data.results, [*map(parameter, range(view.type.rank))]
    return len(results) == len(axes) and all(variables_of(x) in ([], [y]) for x, y in zip(results, axes, strict=True))


def _last_steps(value: SSAValue) -> Iterator[tuple[SSAValue, Mask | Factor | DType | None]]:
    """The earlier scores, with the mask, the factor or the narrowing cast that they met, if any."""
    if (inner := through(value)) is not value:
        yield inner, None
    match formula(value):
        case "cast", (SSAValue() as inner,) if type_of(inner).dtype is type_of(value).dtype.accumulator:
            yield inner, type_of(value).dtype
        case "add", (SSAValue() as inner, 0):
            yield inner, None
        case "add", (SSAValue() as first, SSAValue() as second):
            yield from [(first, Mask(second)), (second, Mask(first))]
        case "multiply", (SSAValue() as first, SSAValue() as second):
            yield from [(x, Factor(view)) for x, y in [(first, second), (second, first)] if (view := _spread(y))]
        case "divide", (SSAValue() as inner, SSAValue() as divisor) if view := _spread(divisor):
            yield inner, Factor(view, divides=True)
        case "select", (SSAValue() as test, SSAValue() as inner, float(fill)) if fill < 0:
            yield inner, Mask(test, fill)
        case "select", (SSAValue() as test, float(fill), SSAValue() as inner) if fill < 0:
            yield inner, Mask(test, fill, hides=True)


def _has_dtype(mask: Mask, dtype: DType) -> bool:
    """Whether its numbers are of a dtype, though they may have been widened. PyTorch adds 16-bit floats that way."""
    if mask.fill is not None:
        return mask.fill == -math.inf
    origins = (mask.tensor, *operands_of("cast", through_views(mask.tensor)))
    return any(isinstance(x, SSAValue) and type_of(x).dtype is dtype for x in origins)


def _spread(value: SSAValue) -> graph.ViewOp | None:
    """A view that ignores the key's coordinate. It can be read even when there is no key."""
    if isinstance(view := value.owner, graph.ViewOp):
        return None if parameter(view.type.rank - 1) in leaves(*view.map.data.results) else view
    return None


def unscaled(value: SSAValue) -> tuple[SSAValue, float]:
    """A tensor as another times a number."""
    name, terms = formula(value)
    match terms:
        case (SSAValue() as inner, float(number)) if name in ("multiply", "divide") and _is_moderate(number):
            inner, scale = unscaled(inner)
            return inner, scale * number if name == "multiply" else scale / number
    return value, 1.0


def _is_moderate(scale: float) -> bool:
    return 1 / _WIDEST_SCALE <= abs(scale) <= _WIDEST_SCALE
