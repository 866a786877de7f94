"""Mutations of an ONNX model's attributes, shapes, dtypes, constants, names and edges."""

import math

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from .text import NUMBERS

_FLOATS = [0.0, -0.0, -1.0, 0.3, 1.0, 7.5, 1e-30, 1e9, 3e38, math.inf, -math.inf, math.nan]
_NAMES = ["", "x", "y", "n", "#threads", "é 模", "a\0b", "%s{}", '"\\', "../x"]


def mutate_model(seed, rng):
    model = onnx.ModelProto.FromString(seed.SerializeToString())
    for _ in range(rng.choice([1, 1, 2, 3])):
        graph = rng.choice([*_graphs(model.graph), model.graph])
        mutations = [_attribute] * 5 + [_constant] * 4 + [_declared_type] * 4 + [_edge] * 2 + [_node, _name, _opset]
        if graph.node:
            rng.choice(mutations)(model, graph, rng)
    return model


def _graphs(graph):
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _graphs(attribute.g)


def _changed(items, choices, rng):
    """One of them is another, or all are, or there is one more or one fewer."""
    items, place, new = list(items), rng.randint(0, max(len(items) - 1, 0)), rng.choice(choices)
    items[place : place + 1] = rng.choice([[new]] * 5 + [[], [new, *items[place : place + 1]]])
    return items if rng.random() < 0.85 else [new] * rng.choice([0, len(items), len(items), 40])


def _attribute(model, graph, rng):
    node = rng.choice([*graph.node, *(node for function in model.functions for node in function.node)])
    kinds = {each.name: each.type for each in node.attribute}
    if onnx.defs.has(node.op_type):
        kinds = {name: each.type.value for name, each in onnx.defs.get_schema(node.op_type).attributes.items()} | kinds
    if not kinds:
        return _declared_type(model, graph, rng)
    name = rng.choice(sorted(kinds))
    old = next((each for each in node.attribute if each.name == name), AttributeProto())
    words = [each.s for other in graph.node for each in other.attribute] + [b"\xff", b"SAME_UPPER", b"none", b"...i"]
    values = {
        AttributeProto.INT: lambda: rng.choice(NUMBERS),
        AttributeProto.FLOAT: lambda: rng.choice(_FLOATS),
        AttributeProto.STRING: lambda: rng.choice([*words, bytes(_changed(old.s, b"ij.,->", rng))]),
        AttributeProto.INTS: lambda: _changed(old.ints or [1] * rng.choice([1, 2, 4]), NUMBERS, rng),
        AttributeProto.FLOATS: lambda: _changed(old.floats, _FLOATS, rng),
        AttributeProto.STRINGS: lambda: _changed(old.strings, [*words, b"Relu"], rng),
        AttributeProto.TENSOR: lambda: _changed_tensor(old.t, rng),
    }
    kind = kinds[name] if kinds[name] in values and rng.random() < 0.95 else rng.choice(sorted(values))
    new = [helper.make_attribute(name, values[kind](), attr_type=kind)] if rng.random() < 0.9 else []
    kept = [each for each in node.attribute if each.name != name]
    node.ClearField("attribute")
    node.attribute.extend(kept + new)


def _changed_tensor(tensor, rng):
    try:
        array = numpy_helper.to_array(tensor)
    except (TypeError, ValueError, KeyError):
        array = np.zeros(1, np.int64)
    elements = _changed(array.reshape(-1).tolist(), NUMBERS if array.dtype.kind in "iub" else _FLOATS, rng)
    with np.errstate(all="ignore"):
        array = np.array(elements).astype(array.dtype).reshape(array.shape if len(elements) == array.size else -1)
    array = rng.choice([array] * 8 + [array[None], array.reshape(-1)[:1].reshape([0] * (array.size == 0))])
    changed = numpy_helper.from_array(array, tensor.name)
    if rng.random() < 0.05:
        changed.dims[:] = _changed(changed.dims, NUMBERS, rng)
    if rng.random() < 0.05:
        changed.data_type = rng.randrange(30)
    return changed


def _constant(model, graph, rng):
    if not graph.initializer:
        return _attribute(model, graph, rng)
    tensor = rng.choice(graph.initializer)
    tensor.CopyFrom(_changed_tensor(tensor, rng))


def _declared_type(model, graph, rng):
    values = [*graph.input] * 4 + [*graph.output]
    tensor = rng.choice(values).type.tensor_type if values else onnx.TypeProto.Tensor()
    if rng.random() < 0.25:
        old, new = tensor.elem_type, rng.choice([*range(18), 99])
        for each in [value.type.tensor_type for value in values] if rng.random() < 0.8 else [tensor]:
            each.elem_type = new if each.elem_type == old else each.elem_type
        return
    sizes = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    sizes = _changed(sizes, [*NUMBERS, 0, 0, 1, 1, "n", "n", "m", "m", None], rng)
    tensor.shape.CopyFrom(helper.make_tensor_type_proto(1, sizes).tensor_type.shape)
    if rng.random() < 0.03:
        tensor.ClearField("shape")


def _edge(model, graph, rng):
    names = ["", "", *(name for node in (*graph.node, *model.graph.node) for name in (*node.input, *node.output))]
    node = rng.choice(graph.node)
    edges = node.input if rng.random() < 0.75 else node.output
    edges[:] = _changed(edges, names, rng)


def _node(model, graph, rng):
    node, choice = rng.choice(graph.node), rng.random()
    if choice < 0.7:
        node.op_type = rng.choice(sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain}))
        node.ClearField("attribute")
    elif choice < 0.8:
        graph.node.remove(node)
    else:
        ports = rng.choice([graph.input, graph.output, graph.node])
        if ports:
            rng.choice([ports.append, ports.remove])(rng.choice(ports))


def _name(model, graph, rng):
    named = [*graph.input, *graph.output, *graph.initializer, *graph.node]
    old, new = rng.choice(named).name, rng.choice(_NAMES)
    for each in named:
        each.name = new if each.name == old else each.name
    for edges in (edges for node in graph.node for edges in (node.input, node.output)):
        edges[:] = [new if name == old else name for name in edges]


def _opset(model, graph, rng):
    rng.choice(model.opset_import).version = rng.choice([*range(30), -1, 2**40])
    model.ir_version = rng.choice([model.ir_version, 0, 3, 99])
