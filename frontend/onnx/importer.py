"""An ONNX model as a `Graph`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx

from ...base.arrays import Array
from ...base.errors import FusileError
from ...ir import graph as graph_ir
from ...ir.expr import substitute, symbol
from ...ir.index_map import Shape
from ...ir.pinning import pinned_symbols
from ...ir.structure import remove_unused
from ...ir.types import TensorType
from ..graph.graph import Graph
from ..graph.primitives import add_op, store_constant
from ..graph.seeds import seed_type
from .blame import blaming, located_at
from .conversion import Conversion, read_initializers
from .deciding import AwaitsInputs, KnownElements
from .declared import DeclaredShapes, check_output, declared_dtype, declared_shape, has_rank
from .external_data import ExternalData
from .meanings import Meanings
from .ordering import initializers_of
from .scope import Scope
from .tensors import tensor_name

_FIRST_IR_WITH_DEFAULTS = 4  # Before it, every initializer had to be listed as an input.

InputShapes = Mapping[str, Sequence[int]]


def import_model(model: onnx.ModelProto, input_shapes: InputShapes, external: ExternalData | None = None) -> Graph:
    return Importer(model, input_shapes, external).run()


def optional_inputs(model: onnx.ModelProto) -> set[str]:
    return set(map(tensor_name, initializers_of(model.graph)))


def settable_inputs(model: onnx.ModelProto) -> list[str]:
    constants = optional_inputs(model) if model.ir_version < _FIRST_IR_WITH_DEFAULTS else ()
    return [value.name for value in model.graph.input if value.name not in constants]


class Importer:
    """One import. An input whose value decides a rank or an axis becomes a constant, and is put in `fixed`.

    That value is its default, or its entry in `examples`. An input that declares no rank takes its example's.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        input_shapes: InputShapes,
        external: ExternalData | None = None,
        examples: Mapping[str, Array] | None = None,
    ) -> None:
        self._meanings = Meanings(model)
        self._model, self._input_shapes, self._external, self._examples = model, input_shapes, external, examples
        self.random_nodes = self._meanings.random_nodes
        self.fixed: dict[str, Array] = {}
        self.ranks: dict[str, int] = {}
        self._known: KnownElements | None = None

    def run(self) -> Graph:
        """Building finds the inputs to fix, and is then repeated without them."""
        try:
            return self._run(insists=False)
        except FusileError as error:
            if self._known is None or not self._known.has_deferred:
                raise
            with suppress(FusileError):  # What was left to run time may turn out to decide a rank after all.
                return self._run(insists=True)
            raise error

    def _run(self, *, insists: bool) -> Graph:
        while True:
            decisive: dict[str, Array] = {}
            try:
                graph, declared = self._build(decisive, insists)
                if not decisive:
                    declared.warn()
                    return graph
            except FusileError:
                if not decisive:  # Otherwise the fault may be in a branch that the fixed values rule out.
                    raise
            self.fixed.update(decisive)

    def _build(self, decisive: dict[str, Array], insists: bool) -> tuple[Graph, DeclaredShapes]:
        proto = self._model.graph
        arrays = read_initializers(proto, self._external) | self.fixed
        settable = set(settable_inputs(self._model)) - self.fixed.keys()
        inputs = [value for value in proto.input if value.name in settable]
        defaults = {x.name: arrays.pop(x.name) for x in inputs if x.name in arrays}
        types = self._input_types(inputs, defaults)
        if self.random_nodes:
            types.append(seed_type({value.name for value in (*proto.input, *proto.output)}))
        with blaming("the model's inputs"):
            graph = Graph._for_import(proto.name or "model", types)
        arguments = graph.inputs[: len(inputs)]
        names = {argument._ssa: value.name for value, argument in zip(inputs, arguments, strict=True)}
        known = self._known = KnownElements(names, defaults, self._examples, decisive, insists=insists)
        scope = Scope(Conversion(self._meanings, known, self._external), self._meanings.opset)
        declared = DeclaredShapes(proto)
        with graph, declared.explaining_errors():
            for value, argument in zip(inputs, arguments, strict=True):
                with located_at(f"input {value.name!r}"):
                    scope.define(value.name, argument)
                    if value.name in defaults:
                        default = store_constant(defaults[value.name], value.name)
                        add_op(graph_ir.DefaultOp.make([argument._ssa], data=default))
            if self.random_nodes:
                with located_at("the random seed"):
                    scope.conversion.seeds.come_from(graph.inputs[-1])
            while arrays:  # Each is let go of as soon as the graph has its copy.
                scope.define(*arrays.popitem())
            scope.conversion.add_nodes(proto.node, scope, declared)
            with located_at("the model's outputs"):
                outputs = [scope.tensor(value.name) for value in proto.output]
                for value, tensor in zip(proto.output, outputs, strict=True):
                    check_output(value, tensor)
                graph.output(*outputs, names=[value.name for value in proto.output])
        remove_unused(graph._module)
        return graph, declared

    def _input_types(self, inputs: Sequence[onnx.ValueInfoProto], defaults: Mapping[str, Array]) -> list[TensorType]:
        dtypes, shapes = {}, {}
        for value in inputs:
            with blaming(f"input {value.name!r}"):
                dtype = dtypes[value.name] = declared_dtype(value)
                default = defaults.get(value.name)
                if default is not None and default.dtype != dtype.numpy:
                    raise FusileError(f"it is {dtype}, but its initializer is {default.dtype}")
                shapes[value.name] = self._input_shape(value) if default is None else default.shape
        pins = pinned_symbols(shapes, self._input_shapes)
        with blaming("the model's inputs"):
            return [TensorType(dtypes[x.name], [substitute(n, pins) for n in shapes[x.name]], x.name) for x in inputs]

    def _input_shape(self, value: onnx.ValueInfoProto) -> Shape:
        if has_rank(value):
            return declared_shape(value)
        if isinstance(given := self._input_shapes.get(value.name), Sequence):
            rank = len(given)
        elif self._examples is None:
            raise FusileError("it has no declared rank; give its shape with input_shapes or --shape")
        elif value.name in self._examples:
            rank = self.ranks[value.name] = self._examples[value.name].ndim
        else:
            raise AwaitsInputs
        return tuple(symbol(f"{value.name}.{axis}") for axis in range(rank))
