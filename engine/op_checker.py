"""`check_op`: hold an op to a NumPy reference, in every way that the compiler may run it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.errors import FusileError, LocatedError
from ..frontend.graph.custom import call_op
from ..frontend.graph.elementwise import bitwise_invert, negative
from ..frontend.graph.graph import Graph
from ..frontend.graph.operation import run_operation
from ..frontend.graph.primitives import make_constant
from ..frontend.graph.value import TensorValue
from ..frontend.lang.declaration import Slots
from ..frontend.lang.op import Op
from ..ir.types import BufferType, TensorType
from ..runtime.devices import Device, present_devices
from ..runtime.tensor import Tensor
from .session import InferenceSession

# A few roundings of the output's own type.
_TOLERANCES = {DType.float64: 1e-12, DType.float32: 1e-5, DType.float16: 2e-3, DType.bfloat16: 2e-2}
_CHECKED, _ALONE, _FUSED, _CONSTANT = "in checked mode", "unfused", "fused with neighbours", "with constant inputs"


class Mismatch(FusileError, AssertionError):
    """An op's result is not its reference's."""


def check_op(
    op: Op,
    reference: Callable[..., Any],
    *inputs: Any,
    parameters: Mapping[str, Any] | None = None,
    shapes: Sequence[Sequence[int | str]] | None = None,
    out_types: Sequence[TensorType] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    devices: Sequence[Device] | None = None,
) -> None:
    """Raise a `FusileError`, which is an `AssertionError` for a wrong result, unless `op` does what `reference` does.

    `inputs` are NumPy arrays, in a list where the op takes one. `reference` gets copies of them, with floats as
    float64, and the `parameters`. It gives the outputs, and updates its copy of each `lang.InOut` in place. `shapes`
    makes sizes symbolic, with one shape for each array. The tolerances default to a few roundings of each dtype.

    On every device present, the op runs in checked mode, unfused, fused with neighbours, and with constant inputs.
    """
    if not isinstance(op, Op) or not callable(reference):
        raise FusileError("check_op takes a lang.op, then its reference function, then the input arrays")
    try:
        trial = _Trial(op, inputs, parameters or {}, shapes, out_types)
    except FusileError as error:
        raise FusileError(f"{op.name}: {error}") from None
    expected = trial.expected(reference)
    ways = [_CHECKED, _ALONE, _FUSED, *([_CONSTANT] if trial.can_be_constant else [])]
    for device, way in itertools.product(present_devices() if devices is None else devices, ways):
        try:
            found = trial.run(device, way)
        except LocatedError:
            raise
        except FusileError as error:
            raise FusileError(f"{error}\n(on {device}, {way})") from None
        if len(found) != len(expected):
            ours, theirs = (len(each) - len(trial.buffers) for each in (found, expected))
            raise Mismatch(f"{op.name} has {ours} outputs, but its reference gives {theirs}")
        for (name, ours), theirs in zip(found.items(), expected, strict=True):
            for problem in _differences(name, ours, theirs, rtol, atol):
                raise Mismatch(f"{op.name} differs from its reference on {device}, {way}: {problem}")


class _Trial:
    def __init__(
        self, op: Op, inputs: Sequence[Any], parameters: Mapping[str, Any], shapes: Any, out_types: Any
    ) -> None:
        self.op, self.parameters, self.out_types = op, parameters, out_types
        self.slots, given = Slots.of_call(op._inputs, inputs)
        if not all(isinstance(each, np.ndarray | np.generic) for each in given):
            raise FusileError("check_op takes NumPy arrays as the inputs")
        self.arrays: list[Array] = [np.asarray(each) for each in given]
        self.shapes = [array.shape for array in self.arrays] if shapes is None else shapes
        if len(self.shapes) != len(self.arrays):
            raise FusileError(f"shapes needs one entry for each of the {len(self.arrays)} arrays")
        self.buffers = [number for number, owner in enumerate(self.slots.owners) if owner.role == "InOut"]
        self.can_be_constant = len(self.buffers) < len(self.arrays) and shapes is None

    def expected(self, reference: Callable[..., Any]) -> list[Array]:
        wide = [x.astype(np.float64 if DType.of(x.dtype).is_float else x.dtype) for x in self.arrays]
        found = reference(*self.slots.grouped(wide), **(self.op._declaration.defaults | dict(self.parameters)))
        several = isinstance(found, tuple) or (isinstance(found, list) and self.op._gives_several)
        outputs = [] if not self.op._outputs else list(found) if several else [found]
        return [*map(np.asarray, outputs), *(wide[number] for number in self.buffers)]

    def run(self, device: Device, way: str) -> dict[str, Array]:
        """The outputs, then the buffers, by name."""

        def neighbour(number: int, value: Any) -> Any:
            return _flipped(value) if way == _FUSED and number not in self.buffers else value

        def forward(*values: TensorValue) -> list[TensorValue]:
            operands = [
                make_constant(self.arrays[n]) if way == _CONSTANT and n not in self.buffers else neighbour(n, value)
                for n, value in enumerate(values)
            ]
            grouped = self.slots.grouped(operands)
            results = run_operation(self.op.name, lambda: call_op(self.op, grouped, self.parameters, self.out_types))
            return [neighbour(-1, result) for result in results]

        types = [
            (BufferType if number in self.buffers else TensorType)(DType.of(array.dtype), shape)
            for number, (array, shape) in enumerate(zip(self.arrays, self.shapes, strict=True))
        ]
        model = InferenceSession([device]).load(Graph(self.op.name, forward, types), checked=way == _CHECKED)
        tensors = [
            Tensor.from_numpy(np.array(neighbour(n, x), order="C")).to(device) for n, x in enumerate(self.arrays)
        ]
        outputs = [np.asarray(neighbour(-1, tensor.to_numpy())) for tensor in model.execute(*tensors)]
        named = dict(zip(Slots(self.op._outputs, len(outputs)).names, outputs, strict=True))
        return named | {self.slots.names[number]: tensors[number].to_numpy() for number in self.buffers}


def _flipped(value: Any) -> Any:
    """Elementwise work that is exact, changes every element, and is its own inverse."""
    is_float = DType.of(value.dtype).is_float
    if isinstance(value, TensorValue):
        return negative(value) if is_float else bitwise_invert(value)
    return -value if is_float else ~value


def _differences(name: str, ours: Array, theirs: Array, rtol: float | None, atol: float | None) -> Iterator[str]:
    if ours.shape != theirs.shape:
        yield f"{name} has shape {ours.shape}, but the reference's has {theirs.shape}"
    dtype = DType.of(ours.dtype)
    if dtype.is_float or rtol or atol:
        default = _TOLERANCES.get(dtype, 0)
        rtol, atol = (default if given is None else given for given in (rtol, atol))
        with np.errstate(all="ignore"):
            rounded = theirs.astype(ours.dtype) if dtype.is_float else theirs  # What overflows is infinite for both.
            same = np.isclose(ours.astype(np.float64), rounded.astype(np.float64), rtol, atol, equal_nan=True)
    else:
        same = ours == theirs
    if wrong := np.size(same) - np.count_nonzero(same):
        at = np.unravel_index(np.argmin(same), ours.shape)
        element = f"{name}[{', '.join(map(str, at))}]"
        yield f"{element} is {ours[at]}, but should be {theirs[at]}; {wrong} of {ours.size} elements are wrong"
