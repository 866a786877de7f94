"""Random graphs, compiled, against the interpreter. Set FUSILE_RANDOM_GRAPHS to try more of them."""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest

from fusile import BufferType, DType, FusileError, Graph, Tensor, TensorType, ops
from fusile.ir.expr import estimate
from fusile.ir.module import module_text, parse_module
from support import assert_same, interpreted, load, outputs

SIZES = [0, 1, 1, 2, 3, 3, 5, 8, 16, 19, 33]
SYMBOL_SIZES = [0, 1, 2, 3, 7, 8, 17, 35]
TOLERANCE = {DType.float16: 8e-3, DType.bfloat16: 6e-2, DType.float32: 2e-5, DType.float64: 1e-12}


@dataclass
class Value:
    """An inexact value may differ from the interpreter's by rounding, so it only goes through well-conditioned ops."""

    tensor: object
    exact: bool = True


class Generator:
    def __init__(self, seed, graph):
        self.rng = random.Random(seed)
        self.buffers = [x for x in graph.inputs if isinstance(x.type, BufferType)]
        self.values = [Value(x) for x in graph.inputs]

    def grow(self, steps):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        makers += [self.make_binary] * 3 + [self.make_view] * 2 + [self.make_normalised]
        for _ in range(steps):
            # Mostly recent values, which makes chains, and sometimes old ones, which makes shared intermediates.
            value = self.rng.choice(self.values[-3:] if self.rng.random() < 0.7 else self.values)
            try:
                made = self.rng.choice(makers)(value)
            except FusileError:
                continue  # The op does not take this dtype or shape.
            if made is not None and made.tensor.ndim <= 5 and estimate(made.tensor.size) < 3_000_000:
                self.values.append(made)

    def axis(self, x):
        return self.rng.randrange(max(x.ndim, 1))

    def partner(self, value, exact):
        """A value of the same dtype whose shape broadcasts with this one's."""
        x = value.tensor
        for other in self.rng.sample(self.values, len(self.values)):
            sizes = zip(x.shape[::-1], other.tensor.shape[::-1], strict=False)
            if all(a == b or 1 in (a, b) for a, b in sizes) and (other.exact or not exact):
                if other.tensor.dtype is x.dtype:
                    return other
                if other.exact and exact:
                    return Value(other.tensor.astype(x.dtype))
        return value

    def constant(self, shape, dtype):
        return ops.constant(array_for(self.rng, shape, dtype, special=False))

    def make_unary(self, value):
        names = ["abs", "negative", "relu"]
        if value.exact:
            names += ["floor", "round", "sign", "square", "sqrt", "bitwise_invert", "isnan", "reciprocal"]
        return Value(getattr(ops, self.rng.choice(names))(value.tensor), value.exact)

    def make_math(self, value):
        function = self.rng.choice([ops.tanh, ops.sin, ops.erf, ops.sigmoid, ops.atan])
        return Value(function(value.tensor), exact=False)

    def make_binary(self, value):
        other = self.partner(value, value.exact)
        if not value.exact:
            function = self.rng.choice([ops.add, ops.subtract, ops.maximum, ops.multiply])
            return Value(ops.tanh(function(value.tensor, ops.tanh(other.tensor))), exact=False)
        names = "add subtract multiply divide maximum minimum remainder less equal bitwise_xor bitwise_right_shift"
        return Value(getattr(ops, self.rng.choice(names.split()))(other.tensor, value.tensor))

    def make_with_constant(self, value):
        x = value.tensor
        if value.exact:
            shape = [size if isinstance(size, int) and self.rng.random() < 0.6 else 1 for size in x.shape]
            return Value(self.rng.choice([ops.add, ops.multiply, ops.minimum])(x, self.constant(shape, x.dtype)))

    def make_cast(self, value):
        return Value(value.tensor.astype(self.rng.choice(list(DType)))) if value.exact else None

    def make_where(self, value):
        x, other = value.tensor, self.partner(value, value.exact)
        condition = ops.arange(x.shape[-1]) % 3 == 1 if x.ndim else ops.constant(True)
        return Value(ops.where(condition, x, other.tensor), value.exact and other.exact)

    def make_view(self, value):
        x, rng = value.tensor, self.rng
        cut = self.axis(x)
        slices = [slice(None), slice(1, None), slice(None, -1), slice(None, None, -1), slice(1, 9, 2), slice(-3, None)]
        choices = [
            lambda: ops.permute_dims(x, rng.sample(range(x.ndim), x.ndim)),
            lambda: x[tuple(rng.choice(slices) for _ in x.shape)],
            lambda: ops.expand_dims(x, cut),
            lambda: x.reshape((*x.shape[:cut], np.prod(x.shape[cut:], dtype=object))),
            lambda: x.reshape(rng.sample(x.shape, x.ndim)),
            lambda: ops.broadcast_to(x, (rng.choice([1, 2, 9]), *x.shape)),
            lambda: ops.tile(x, [rng.choice([1, 2]) for _ in x.shape]),
        ]
        return Value(rng.choice(choices)(), value.exact)

    def make_concat(self, value):
        x = value.tensor
        if self.rng.random() < 0.5:
            return Value(ops.pad(x, [(self.rng.randrange(3), self.rng.randrange(9)) for _ in x.shape]), value.exact)
        parts = [x, ops.flip(x), x][: self.rng.randint(2, 3)]
        return Value(ops.concat(parts, axis=self.axis(x)), value.exact)

    def make_gather(self, value):
        x, source = value.tensor, self.rng.choice(self.values)
        if x.ndim and source.exact and source.tensor.ndim <= 2:
            axis = self.axis(x)
            table = ops.pad(x, [(0, int(place == axis)) for place in range(x.ndim)])  # Never empty.
            size = table.shape[axis]
            indices = source.tensor.astype(DType.int32) % (2 * size) - size
            return Value(ops.take(table, indices, axis=axis), value.exact)

    def make_reduction(self, value):
        x = value.tensor
        how = {"axis": self.rng.choice([None, *range(x.ndim), *range(x.ndim)]), "keepdims": self.rng.random() < 0.6}
        name = self.rng.choice(["sum", "max", "min", "argmax", "any"] if value.exact else ["sum", "max"])
        if name == "argmax":
            return Value(ops.argmax(ops.pad(x, 1), **how))
        if name == "sum" and x.dtype.is_float:
            return Value(ops.mean(ops.clip(x, -1, 1), **how), exact=False)
        return Value(getattr(ops, name)(x, **how), value.exact)

    def make_normalised(self, value):
        x, axis = ops.clip(value.tensor, -2, 2), self.axis(value.tensor)
        choices = [
            lambda: ops.softmax(x, axis),
            lambda: ops.tanh(ops.layer_norm(x, axis=axis, eps=1.0)),
            lambda: ops.tanh(x - ops.max(x, axis=axis, keepdims=True)),
        ]
        return Value(self.rng.choice(choices)(), exact=False)

    def make_matmul(self, value):
        x = value.tensor
        if x.ndim == 0:
            return None
        x = ops.clip(x, -1, 1) if x.dtype.is_float else x
        if isinstance(x.shape[-1], int) and self.rng.random() < 0.6:
            product = x @ self.constant([x.shape[-1], self.rng.choice(SIZES)], x.dtype)
        else:
            product = x @ (x.mT if x.ndim > 1 else x)
        if not x.dtype.is_float:
            return Value(product)
        return Value(product / (ops.astype(x.shape[-1], x.dtype) + 1), exact=False)

    def make_write(self, value):
        for buffer in self.buffers if value.exact else ():
            before = ops.buffer_load(buffer)
            if value.tensor.shape == buffer.shape:
                buffer[...] = value.tensor.astype(buffer.dtype)
            elif buffer.ndim:
                buffer[1:] = ops.maximum(buffer[:-1], buffer[1:])
            return Value(self.rng.choice([before, buffer[::-1] if buffer.ndim else before]))


def array_for(rng, shape, dtype, special=True):
    source = np.random.default_rng(rng.randrange(2**32))
    if not dtype.is_float:
        low, high = (dtype.lowest, dtype.highest) if rng.random() < 0.3 else (max(dtype.lowest, -9), 9)
        return np.asarray(source.integers(low, min(high, dtype.highest), shape, dtype.numpy, endpoint=True))
    array = np.asarray(source.standard_normal(shape))
    if special and array.size and rng.random() < 0.2:
        array.flat[rng.randrange(array.size)] = rng.choice([np.nan, np.inf, -np.inf, -0.0])
    return array.astype(dtype.numpy)


def random_graph(seed):
    rng = random.Random(seed)
    shape = [rng.choice(["n", "m"] if rng.random() < 0.4 else SIZES) for _ in range(rng.choice([1, 2, 2, 3, 3]))]
    dtypes = [list(DType)[seed % len(DType)], DType.float32, rng.choice(list(DType))]
    types = [
        TensorType(dtypes[0], shape),
        TensorType(dtypes[1], [size if rng.random() < 0.8 else 1 for size in shape[rng.randrange(len(shape)) :]]),
        rng.choice([TensorType, BufferType])(dtypes[2], shape),
    ]
    rng.shuffle(types)
    with Graph("random", input_types=types) as graph:
        generator = Generator(seed, graph)
        generator.grow(rng.randint(6, 24))
        # All that nothing uses, so that no op is dead, and two more that may be anything.
        unused = [value for value in generator.values if value.tensor._ssa.first_use is None]
        chosen = [*rng.choices(generator.values, k=2), *unused]
        graph.output(*(value.tensor for value in chosen))
    return graph, types, chosen


SEEDS = range(int(os.environ.get("FUSILE_RANDOM_GRAPHS", "78")))
QUICK_SEEDS = 2 * len(DType)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n >= QUICK_SEEDS)) for n in SEEDS])
def test_compiled_equals_interpreted(seed):
    graph, types, chosen = random_graph(seed)
    assert module_text(parse_module(str(graph))) == str(graph)
    model, rng = load(graph), random.Random(seed)
    for _ in range(4):
        sizes = {"n": rng.choice(SYMBOL_SIZES), "m": rng.choice(SYMBOL_SIZES)}
        arrays = [array_for(rng, [sizes.get(size, size) for size in each.shape], each.dtype) for each in types]
        copies = [array.copy() for array in arrays]
        expected = interpreted(graph, *copies)
        actual = outputs(model, *map(Tensor.from_numpy, arrays))
        for value, ours, reference in zip(chosen, actual, expected, strict=True):
            assert_same(ours, reference, atol=0 if value.exact else TOLERANCE[value.tensor.dtype])
        for array, copy in zip(arrays, copies, strict=True):
            assert_same(array, copy)  # Buffers were updated alike, and nothing else was touched.
