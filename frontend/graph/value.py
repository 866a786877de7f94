"""The values of a graph, with NumPy's operators."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from xdsl.ir import SSAValue

from ...base.dtypes import DType
from ...base.errors import error_at_caller
from ...ir.attributes import type_of
from ...ir.expr import Dim
from ...ir.index_map import Shape
from ...ir.types import BufferType, TensorType

if TYPE_CHECKING:
    from .graph import Graph


def _method(home: str, name: str, *, reflected: bool = False) -> Callable[..., TensorValue]:
    """A function of `ops` as a method. Those functions build values, so they are looked up late."""

    def method(self: TensorValue, *args: Any, **kwargs: Any) -> TensorValue:
        function = getattr(importlib.import_module(f".{home}", __package__), name)
        return function(*args, self) if reflected else function(self, *args, **kwargs)

    return method


def _operator(name: str, home: str = "elementwise") -> tuple[Callable[..., TensorValue], Callable[..., TensorValue]]:
    return _method(home, name), _method(home, name, reflected=True)


class TensorValue:
    """A tensor in a graph. It has a type, and no elements until the model runs."""

    __array_ufunc__ = None  # So that `array @ value` comes here.

    def __init__(self, graph: Graph, ssa: SSAValue) -> None:
        self._graph, self._ssa = graph, ssa

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.type}>"

    @property
    def type(self) -> TensorType:
        return type_of(self._ssa)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return self.type.rank

    @property
    def size(self) -> Dim:
        return self.type.size

    @property
    def T(self) -> TensorValue:
        """All axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> TensorValue:
        """The last two axes swapped."""
        return _method("views", "matrix_transpose")(self)

    def reshape(self, *shape: Any) -> TensorValue:
        return _method("views", "reshape")(self, shape[0] if len(shape) == 1 else shape)

    def flatten(self) -> TensorValue:
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> TensorValue:
        return _method("views", "transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    astype = _method("elementwise", "astype")
    sum, mean = _method("reductions", "sum"), _method("reductions", "mean")
    max, min = _method("reductions", "max"), _method("reductions", "min")
    prod, var, std = _method("reductions", "prod"), _method("reductions", "var"), _method("reductions", "std")
    all, any = _method("reductions", "all"), _method("reductions", "any")
    argmax, argmin = _method("reductions", "argmax"), _method("reductions", "argmin")
    clip, squeeze = _method("elementwise", "clip"), _method("views", "squeeze")

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("pow")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift")
    __matmul__, __rmatmul__ = _operator("matmul", "linalg")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")
    __eq__: Any = _method("elementwise", "equal")
    __ne__: Any = _method("elementwise", "not_equal")
    __hash__ = object.__hash__
    __neg__, __pos__ = _method("elementwise", "negative"), _method("elementwise", "positive")
    __abs__, __invert__ = _method("elementwise", "abs"), _method("elementwise", "bitwise_invert")
    __getitem__ = _method("selection", "getitem")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise error_at_caller("a tensor is immutable; use ops.where or ops.concat, or declare an input as BufferType")

    def __len__(self) -> int:
        if not self.shape:
            raise error_at_caller("a tensor of rank 0 has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[TensorValue]:
        return (self[index] for index in range(len(self)))

    def _has_no_elements(self, *_: Any, **__: Any) -> NoReturn:
        raise error_at_caller(
            "a graph value has no elements until the model runs, so Python and NumPy cannot use it; "
            "use ops.where and the other functions in ops"
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = _has_no_elements


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[BufferValue, Any], BufferValue]:
    def method(self: BufferValue, other: Any) -> BufferValue:
        self[...] = function(self, other)
        return self

    return method


class BufferValue(TensorValue):
    """An input that the graph updates in place, with `buffer[...] = value`. Using it reads what it holds then."""

    @property
    def type(self) -> TensorType:
        declared = type_of(self._ssa)
        return BufferType(declared.dtype, declared.shape)

    def __setitem__(self, key: Any, value: Any) -> None:
        _method("indexing", "setitem")(self, key, value)

    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __itruediv__, __ifloordiv__ = _in_place(operator.truediv), _in_place(operator.floordiv)
    __imod__, __ipow__, __imatmul__ = _in_place(operator.mod), _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
