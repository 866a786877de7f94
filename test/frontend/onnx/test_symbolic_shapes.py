"""Shapes that a graph computes, written as PyTorch's exporter writes them, and sizes that meet only at run time."""

import itertools
import random

import numpy as np
import pytest

from fusile import FusileError
from support import assert_same, interpreted, load, outputs, random_array

X3 = random_array(3)
TOKENS = "float[batch,length,8] x"
SIZES = """
    shape = Shape(x)
    batch = Gather(shape, $0)
    length = Gather(shape, $1)
    b = Unsqueeze(batch, $[0])
    l = Unsqueeze(length, $[0])
    all = Concat<axis=0>(b, l)
    ones = ConstantOfShape<value=float[1] {1}>(all)
    scale = Unsqueeze(ones, $[2])
    h = Mul(x, scale)
"""
FEEDS = [{"x": random_array((*sizes, 8))} for sizes in [(2, 5), (1, 1), (3, 1), (1, 18), (0, 4), (2, 0)]]

ONE_KERNEL = {
    "split heads": """
        target = Concat<axis=0>(b, l, $[2], $[4])
        heads = Reshape(h, target)
        y = Transpose<perm=[0,2,1,3]>(heads)""",
    "merge leading axes": """
        rows = Mul(b, l)
        target = Concat<axis=0>(rows, $[8])
        y = Reshape<allowzero=1>(h, target)""",
    "shape sliced": """
        leading = Slice(shape, $[0], $[-1])
        count = ReduceProd(leading)
        target = Concat<axis=0>($[2], count, $[4])
        y = Reshape<allowzero=1>(h, target)""",
    "sliced table": """
        rows = Slice(table, $[0], l, $[0])
        y = Add(h, rows)""",
    "float positions": """
        limit = Cast<to=1>(length)
        positions = Range($0.0, limit, $1.0)
        column = Unsqueeze(positions, $[1])
        y = Mul(h, column)""",
    "expand with -1": """
        asked = Concat<axis=0>($[3], $[-1], l, $[-1])
        flat = Reshape(asked, $[-1])
        rank = Shape(flat)
        unit = ConstantOfShape<value=int64[1] {1}>(rank)
        minus = Mul(unit, $-1)
        kept = Equal(flat, minus)
        target = Where(kept, unit, flat)
        y = Expand(h, target)""",
    "chunk": """
        sum = Add(l, $[1])
        half = Div(sum, $[2])
        narrow = Cast<to=6>(half)
        start = Cast<to=7>(narrow)
        y = Slice(h, start, $[9223372036854775807], $[1])""",
    "floor division": """
        a = Sub(l, $[3])
        quotient = Div(a, $[2])
        negative = Less(a, $[0])
        never = Less($[2], $[0])
        signs = Xor(negative, never)
        rest = Mod(a, $[2])
        exact = Equal(rest, $[0])
        inexact = Not(exact)
        both = And(signs, inexact)
        lower = Sub(quotient, $[1])
        end = Where(both, lower, quotient)
        y = Slice(h, $[0], end, $[1])""",
    "last few": """
        count = Min(l, $[3])
        start = Neg(count)
        y = Slice(h, start, l, $[1])""",
}
# These compute a tensor that is read many times over, so fusion may give it a kernel of its own.
WITH_BROADCAST = {
    "positions": """
        wide = Cast<to=7>(length)
        positions = Range($0, wide, $1)
        rows = Gather(table, positions)
        y = Add(h, rows)""",
    "repeat": """
        repeats = Concat<axis=0>($[1], b, $[2])
        y = Tile(h, repeats)""",
    "scale by size": """
        size = Cast<to=1>(length)
        root = Sqrt(size)
        y = Div(h, root)""",
    "causal mask": """
        square = Concat<axis=0>(l, l)
        full = ConstantOfShape<value=float[1] {-9}>(square)
        mask = Trilu(full, $1)
        column = Slice(h, $[0], $[1], $[2])
        y = Add(column, mask)""",
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_shape_arithmetic_stays_symbolic_and_costs_no_kernel(model_of, matches_runtime, name):
    model = model_of(TOKENS, SIZES + ONE_KERNEL[name], table=random_array((32, 8)))
    assert len(matches_runtime(model, *FEEDS).kernels) == 1


@pytest.mark.parametrize("name", WITH_BROADCAST)
def test_no_kernel_computes_only_sizes(model_of, matches_runtime, name):
    model = model_of(TOKENS, SIZES + WITH_BROADCAST[name], table=random_array((32, 8)))
    on_data = {"h", "y", "rows", "root", "mask"}
    for kernel in matches_runtime(model, *FEEDS).kernels:
        assert on_data & {op.split("'")[1] for op in kernel.ops}, kernel


def test_padding_to_a_multiple_and_splitting_by_computed_sizes(model_of, matches_runtime):
    body = """
        minus = Neg(l)
        missing = Mod(minus, $[4])
        pads = Concat<axis=0>($[0, 0, 0, 0], missing, $[0])
        padded = Pad(h, pads, $2.0)
        third = Div(l, $[3])
        rest = Sub(l, third)
        parts = Concat<axis=0>(third, rest)
        first, second = Split<axis=1>(h, parts)"""
    matches_runtime(model_of(TOKENS, SIZES + body), *FEEDS)


def test_sizes_can_be_outputs(model_of, matches_runtime):
    body = "y = Shape(x)  n = Size(x)  s = Shape<end=2>(x)  t = Mul(s, $[2, -3])  f = Cast<to=1>(t)"
    matches_runtime(model_of(TOKENS, body), *FEEDS)


def truncated(a, b):
    return int(a / b)


ARITHMETIC = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Min": min,
    "Max": max,
}
DIVISIONS = {"Div": truncated, "Mod": lambda a, b: a % b, "Mod<fmod=1>": lambda a, b: a - b * truncated(a, b)}
COMPARISONS = {"Equal": int.__eq__, "Less": int.__lt__, "Greater": int.__gt__, "LessOrEqual": int.__le__}


@pytest.mark.parametrize("seed", range(25))
def test_random_arithmetic_on_sizes_agrees_with_python(model_of, seed):
    rng, sizes = random.Random(seed), list(itertools.product((0, 1, 2, 7), (0, 1, 5)))
    lines = ["s = Shape(x)  v0, v1 = Split<num_outputs=2>(s)"]
    known = {"v0": [a for a, _ in sizes], "v1": [b for _, b in sizes]}
    for number in range(2, 7):
        name, first, constant = f"v{number}", f"v{number - 1}", rng.randint(-4, 4)
        operator = rng.choice([*ARITHMETIC, *DIVISIONS, *COMPARISONS])
        constant = abs(constant) + 1 if operator in DIVISIONS else constant
        second = f"$[{constant}]" if operator in DIVISIONS else rng.choice([*known, f"$[{constant}]"])
        pairs = list(zip(known[first], known.get(second, [constant] * len(sizes)), strict=True))
        if operator in COMPARISONS:
            lines.append(f"c{number} = {operator}({first}, {second})  {name} = Where(c{number}, v0, {first})")
            known[name] = [
                n if COMPARISONS[operator](a, b) else a for n, (a, b) in zip(known["v0"], pairs, strict=True)
            ]
        else:
            lines.append(f"{name} = {operator}({first}, {second})")
            known[name] = [(ARITHMETIC | DIVISIONS)[operator](a, b) for a, b in pairs]
    model = model_of("float[a,b] x", "\n".join([*lines, "n = Abs(v6)  t = Add(v1, n)  y = ConstantOfShape(t)"]))
    for shape, expected in zip(sizes, known["v6"], strict=True):
        assert interpreted(model, np.zeros(shape, np.float32))[-1].shape == (shape[1] + abs(expected),), lines


def test_arithmetic_on_sizes_still_wraps_where_it_is_data(model_of):
    body = """
        size = Shape(x)
        narrow = Cast<to=6>(size)
        mixed = Mul(narrow, factor)
        y0 = Cast<to=7>(mixed)
        wide = Mul(size, $[6364136223846793005])
        y1 = Mod(wide, $[1000])"""
    factor = np.array([1103515245], np.int32)
    y0, y1 = outputs(load(model_of("float[n] x", body, factor=factor)), X3)
    assert_same(y0, (factor * 3).astype(np.int64))
    assert_same(y1, np.array([6364136223846793005]) * 3 % 1000)


def test_a_sliced_table_that_is_too_short_is_an_error(model_of):
    model = load(model_of(TOKENS, SIZES + ONE_KERNEL["sliced table"], table=random_array((32, 8))))
    with pytest.raises(FusileError, match=r"Add 'y'.*33.*32"):
        model.execute(random_array((1, 33, 8)))


def test_a_float_range_stops_where_the_floats_skip_integers(model_of):
    body = "shape = Shape(x)  n = Gather(shape, $0)  limit = Cast<to=1>(n)  y = Range($0.0, limit, $1.0)"
    with pytest.raises(FusileError, match=r"Range 'y'.*16777217.*skips integers"):
        load(model_of("float[n,0] x", body)).execute(np.zeros((2**24 + 1, 0), np.float32))


@pytest.mark.parametrize("inputs", ["float[a,b] x, float[c,d] z", "float[?,?] x, float[?,?] z"])
def test_sizes_with_other_names_or_none_broadcast_at_run_time(model_of, matches_runtime, inputs):
    pairs = [(3, 3), (1, 9), (9, 1), (0, 1), (1, 0)]
    feeds = [
        {"x": random_array((a, b)), "z": random_array((c, d), seed=1)}
        for (a, c), (b, d) in itertools.product(pairs, pairs)
    ]
    model = matches_runtime(model_of(inputs, "s = Sub(x, z)  y = Mul(s, x)  t = ReduceSum(s, $[1])"), *feeds)
    with pytest.raises(FusileError, match=r"Sub 's': the sizes 2 .* and 3 .* do not broadcast"):
        model.execute(random_array((2, 1)), random_array((3, 1)))


def test_sizes_that_must_be_equal_are_checked_at_run_time(model_of, matches_runtime):
    model = model_of(
        "float[a,b] x, float[c,d] z", "p = MatMul(x, z)  y = Concat<axis=1>(p, x)  t = Add(x, $[1.0, 2.0])"
    )
    compiled = matches_runtime(model, *({"x": random_array((3, k)), "z": random_array((k, 4))} for k in (1, 2)))
    with pytest.raises(FusileError, match="MatMul 'p': the inner dimensions differ"):
        compiled.execute(random_array((3, 2)), random_array((1, 4)))
    with pytest.raises(FusileError, match=r"Add 't'.*do not broadcast"):
        compiled.execute(random_array((3, 5)), random_array((5, 4)))


def test_squeeze_without_axes_cannot_drop_a_symbolic_size(model_of, matches_runtime):
    model = matches_runtime(model_of("float[n,1] x", "y = Squeeze(x)"), {"x": random_array((3, 1))})
    with pytest.raises(FusileError, match="Squeeze 'y': without axes"):
        model.execute(random_array((1, 1)))


def test_an_initializer_that_is_also_an_input_is_its_default(model_of, matches_runtime):
    x, bias = random_array((2, 3)), random_array(3, seed=1)
    model = model_of("float[n,3] x, float[3] bias", "y = Add(x, bias)", bias=bias)
    compiled = matches_runtime(model, {"x": x}, {"x": x, "bias": -bias}, {"x": x})
    assert_same(outputs(compiled, x)[0], x + bias)
    model.ir_version = 3  # Then every initializer had to be an input too.
    assert load(model).input_names == ["x"]


def test_a_default_needs_no_declared_rank(model_of, matches_runtime):
    matches_runtime(model_of("float[3] x, float[] bias", "y = Add(x, bias)", bias=X3), {"x": X3})


def test_a_default_that_decides_a_shape_stops_being_an_input(model_of, matches_runtime):
    body = "target = Concat<axis=0>(rows, $[-1])  flat = Reshape(x, target)  y = Add(flat, bias)"
    model = model_of("float[6] x, int64[1] rows, float[3] bias", body, rows=np.array([2]), bias=X3)
    assert matches_runtime(model, {"x": random_array(6)}).input_names == ["x", "bias"]


def test_input_shapes_pin_a_name_in_every_input(model_of, matches_runtime):
    model = model_of("float[n,1] x, float[n] z", "s = Squeeze(x)  y = Mul(s, z)")
    compiled = matches_runtime(model, {"x": X3[:, None], "z": X3}, input_shapes={"x": (3, 1)})
    with pytest.raises(FusileError, match="'z'"):
        compiled.execute(X3[:, None], X3[:1])
    with pytest.raises(FusileError, match=r"input 'x' has shape \[n, 1\], which cannot be \[3, 2\]"):
        load(model, input_shapes={"x": (3, 2)})
    with pytest.raises(FusileError, match="'w', but the model has no such input"):
        load(model, input_shapes={"w": (3,)})


def test_input_shapes_give_a_rank_to_an_input_that_has_none(model_of, matches_runtime):
    model = model_of("float[] x", "y = Transpose(x)")
    matches_runtime(model, {"x": random_array((2, 3))}, input_shapes={"x": (2, 3)})
    with pytest.raises(FusileError, match="input 'x': it has no declared rank"):
        load(model)
