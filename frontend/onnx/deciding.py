"""Elements that must be known at compile time, because they decide a rank, an axis or a shape."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

from xdsl.ir import SSAValue

from ...base.arrays import Array
from ...base.errors import FusileError
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.expr import Dim
from ...ir.shape_values import ShapeValues
from ...ir.types import TensorType


class AwaitsInputs(Exception):
    """The model can be imported once its inputs are at hand."""


class KnownElements:
    """Finds elements from constants and sizes, and failing that from the inputs' values.

    Inputs with `defaults` can always help. With `examples`, so can others, unless they look like data. `decisive`
    collects the inputs that did help: the graph is right for those values alone. What decides only sizes, or which
    branch runs, is left to run time unless the importer `insists`.
    """

    def __init__(
        self,
        inputs: Mapping[SSAValue, str],
        defaults: dict[str, Array],
        examples: Mapping[str, Array] | None,
        decisive: dict[str, Array],
        *,
        insists: bool = False,
    ) -> None:
        self._inputs, self._defaults, self._examples = inputs, defaults, examples
        self._shapes = ShapeValues(through_int32=True)
        self._decisive, self.insists = decisive, insists
        self.has_deferred = False  # Whether anything was left to run time.

    def of(self, value: SSAValue) -> Array | None:
        """The elements, as numbers and sizes, unless they depend on an input's."""
        return self._shapes.of(value)

    def before_cast(self, value: SSAValue) -> Dim | None:
        return self._shapes.before_cast(value)

    def unless_data(self, value: SSAValue, *, fixes_defaults: bool) -> Array | None:
        """The elements of a value that could also be read when the model runs."""
        if (elements := self.of(value)) is not None:
            return elements
        if self.insists or (fixes_defaults and all(self._inputs.get(x) in self._defaults for x in _sources_of(value))):
            elements = self.at_any_cost(value)
        self.has_deferred |= elements is None
        return elements

    def at_any_cost(self, value: SSAValue) -> Array | None:
        """The elements, even if inputs have to be fixed for that."""
        if (elements := self.of(value)) is not None:
            return elements
        sources = _sources_of(value)
        if not sources or not all(self._can_decide(source, value) for source in sources):
            return None
        offered = ChainMap(dict(self._examples or {}), self._defaults)
        if any(self._inputs[source] not in offered for source in sources):
            raise AwaitsInputs
        given = {source: offered[self._inputs[source]] for source in sources}
        for source, array in given.items():
            _check_type(self._inputs[source], type_of(source), array)
        elements = given[value] if value in given else ShapeValues(through_int32=True, given=given).of(value)
        if elements is not None:
            self._decisive.update({self._inputs[source]: array for source, array in given.items()})
        return elements

    def why_unknown(self, value: SSAValue) -> str:
        sources = _sources_of(value)
        if names := {self._inputs[source] for source in sources if source in self._inputs} - set(self._defaults):
            return f"it depends on the data in the model's input {min(names)!r}"
        if any(source not in self._inputs for source in sources):
            return "it depends on an input of the subgraph, or on random numbers"
        return "its arithmetic is not on short lists of int32 or int64"

    def _can_decide(self, source: SSAValue, value: SSAValue) -> bool:
        if source not in self._inputs:
            return False
        if self._inputs[source] in self._defaults:
            return True
        if self._examples is None:
            return False
        # A matrix is data, and so are a list of any length, and floats or flags that integers are computed from.
        declared = type_of(source)
        is_setting = declared.rank <= 1 and isinstance(declared.size, int)
        return source is value or (is_setting and (declared.dtype.is_integer or declared.dtype is type_of(value).dtype))


def _check_type(name: str, declared: TensorType, array: Array) -> None:
    pairs = zip(declared.shape, array.shape, strict=False)
    fits = array.ndim == declared.rank and all(size == found for size, found in pairs if isinstance(size, int))
    if not fits or array.dtype != declared.dtype.numpy:
        raise FusileError(f"input {name!r} must be {declared}, but it is {array.dtype}{list(array.shape)}")


def _sources_of(value: SSAValue) -> list[SSAValue]:
    """The block arguments whose elements a value is computed from."""
    pending, seen, sources = [value], {value}, []
    while pending:
        if (op := graph.producer(top := pending.pop())) is None:
            sources.append(top)
        else:
            fresh = [operand for operand in dict.fromkeys(op.operands) if operand not in seen]
            seen.update(fresh)
            pending += fresh
    return sources
