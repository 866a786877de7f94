"""A model that is compiled for the values of the inputs that decide its ranks and axes."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from ...base.arrays import Array, densified
from ...base.errors import FusileError, suggest
from ...frontend.graph.graph import Graph
from ...frontend.onnx.blame import title_of
from ...frontend.onnx.deciding import AwaitsInputs
from ...frontend.onnx.external_data import ExternalData
from ...frontend.onnx.importer import Importer, optional_inputs, settable_inputs
from ..garbage import collecting_rarely
from ..model_inputs import as_tensor

MOST_VARIANTS = 32  # Each holds machine code and a copy of the weights.

Feed = Mapping[str, Array]
Run = Callable[[Feed], Sequence[Array]]


class _Variant(NamedTuple):
    values: dict[str, object]  # Fingerprints of the inputs that are compiled in.
    ranks: dict[str, int]
    run: Run

    def serves(self, feed: Feed) -> bool:
        same_values = all(_fingerprint(feed.get(name)) == known for name, known in self.values.items())
        return same_values and all(feed[name].ndim == rank for name, rank in self.ranks.items())


def _fingerprint(array: Array | None) -> object:
    """None for an input that is left at its default."""
    return None if array is None else (array.dtype, array.shape, array.tobytes())


class PreparedModel(BackendRep):
    """Made by `prepare`."""

    def __init__(
        self, model: onnx.ModelProto, compile_graph: Callable[[Graph], Run], external: ExternalData | None = None
    ) -> None:
        self._model, self._compile_graph, self._external = model, compile_graph, external
        self._names = settable_inputs(model)
        optional = optional_inputs(model)
        self._required = [name for name in self._names if name not in optional]
        self._outputs = namedtupledict("Outputs", [str(each.name) for each in model.graph.output])
        self._variants: deque[_Variant] = deque(maxlen=MOST_VARIANTS)  # The one that was used last comes first.
        self._lock = threading.Lock()
        with contextlib.suppress(AwaitsInputs):
            self._variants.append(self._compile({}))
        is_final = any(not variant.values for variant in self._variants)
        self._model = onnx.ModelProto() if is_final else copy.deepcopy(model)  # The caller may go on to change it.

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Array, ...]:
        """The outputs as NumPy arrays, by position or by name, for a list of inputs, a dict of them, or a single one.

        If an input's value decides a rank or an axis, a new value compiles the model again.
        """
        feed = self._feed(inputs)
        variant = self._variant_for(feed)
        return self._outputs(*variant.run({name: x for name, x in feed.items() if name not in variant.values}))

    def _variant_for(self, feed: Feed) -> _Variant:
        with self._lock:
            if (variant := next((each for each in self._variants if each.serves(feed)), None)) is None:
                variant = self._compile(feed)
            else:
                self._variants.remove(variant)
            self._variants.appendleft(variant)
            return variant

    def _compile(self, feed: Feed) -> _Variant:
        with collecting_rarely():
            importer = Importer(self._model, {}, self._external, feed)
            if importer.random_nodes:
                raise FusileError(
                    f"{title_of(importer.random_nodes[0])}: a random operator needs a seed for each call, which ONNX's "
                    "backend interface has no place for; load the model with InferenceSession"
                )
            graph = importer.run()
        values = {name: _fingerprint(feed.get(name)) for name in importer.fixed}
        return _Variant(values, importer.ranks, self._compile_graph(graph))

    def _feed(self, inputs: Any) -> Feed:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) not in (len(self._required), len(self._names)):
                raise FusileError(f"the model takes the inputs {self._names}, but got {len(listed)}")
            inputs = dict(zip(self._names if len(listed) == len(self._names) else self._required, listed, strict=True))
        for name in inputs.keys() - self._names:
            hint = suggest(str(name), self._names) or f"; it takes {self._names}"
            raise FusileError(f"the model has no input {name!r}{hint}")
        if missing := [name for name in self._required if name not in inputs]:
            raise FusileError(f"missing input {', '.join(map(repr, missing))}; the model takes {self._names}")
        return {name: as_array(name, value) for name, value in inputs.items()}


def as_array(name: str, value: Any) -> Array:
    try:
        return densified(
            np.asarray(value) if isinstance(value, np.ndarray | np.generic) else as_tensor(value).to_numpy()
        )
    except FusileError as error:
        raise FusileError(f"input {name!r}: {error}") from None
