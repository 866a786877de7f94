"""What surrounds the operators in an exported program: its signature, its sizes, its control flow and its errors."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

from fusile import FusileError, Tensor, lang
from fusile.frontend.lang import registry
from pytorch_support import AUTO, Function, assert_matches, check, export, randn
from support import load, outputs


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.table = nn.Linear(4, 3), torch.tensor([1.0, 2.0, 3.0])
        self.register_buffer("shift", torch.ones(3), persistent=False)

    def forward(self, batch, repeats, *, scale, label):
        hidden = self.layer(batch["image"]) * scale + self.shift + self.table
        return {"hidden": hidden, "pair": (batch["more"][0] * repeats, None), "rows": hidden.shape[0], "label": label}


def test_trees_of_inputs_and_outputs():
    module, batch, scale = Nested(), {"image": randn(2, 4), "more": [randn(5)]}, torch.tensor(2.0)
    shapes = {"batch": {"image": {0: Dim("n")}, "more": [None]}, "repeats": None, "scale": None, "label": None}
    model = load(torch.export.export(module, (batch, 3), {"scale": scale, "label": "a"}, dynamic_shapes=shapes))
    assert model.input_names == ["batch_image", "batch_more_0", "scale"]
    assert model.output_names == ["hidden", "pair.0", "rows"]
    for rows in (0, 1, 7):
        batch["image"] = randn(rows, 4)
        assert_matches(outputs(model, batch["image"], *batch["more"], scale), module(batch, 3, scale=scale, label=None))


def test_derived_dimensions_and_ranges():
    n = Dim("n", min=3, max=6)
    program = export(lambda a, b: a[1::2] + b[1:], randn(8), randn(5), dynamic=[{0: 2 * n}, {0: n + 1}])
    model = load(program)
    assert_matches(outputs(model, randn(6), randn(4)), randn(6)[1::2] + randn(4)[1:])
    for first, second, message in ((4, 3, "at least"), (14, 8, "at most"), (8, 4, "must have shape"), (7, 4, "shape")):
        with pytest.raises(FusileError, match=message):
            model.execute(randn(first), randn(second))
    pinned = load(program, input_shapes={"args_0": (10,)})
    assert [port.shape for port in pinned._inputs] == [(10,), (6,)]
    with pytest.raises(FusileError, match="exported as at most"):
        load(program, input_shapes={"args_0": (20,)})


@pytest.mark.parametrize("through_file", [False, True])
def test_a_branch_that_tracing_took_is_guarded(through_file, tmp_path):
    def function(x):
        return x + 1 if x.shape[0] % 3 == 0 and max(x.shape) != x.shape[1] * 2 else x - 1

    source = export(function, randn(6, 4), dynamic=[{0: AUTO, 1: AUTO}])
    if through_file:
        torch.export.save(source, source := tmp_path / "model.pt2")
    model = load(source)
    assert_matches(outputs(model, randn(9, 2)), randn(9, 2) + 1)
    for shape in ((7, 2), (6, 3)):
        with pytest.raises(FusileError, match="was exported for inputs with"):
            model.execute(randn(*shape))


def test_an_integer_argument_may_be_dynamic():
    model = load(export(lambda x, k: x.repeat(k) * k, randn(2), 3, dynamic=[None, Dim.DYNAMIC]))
    assert_matches(outputs(model, randn(2), np.int64(5)), randn(2).repeat(5) * 5)


def test_numbers_from_data():
    def function(x, count, shift):
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= x.shape[0])
        return x[:n] * n, torch.zeros(n + 1), x + shift.item() * x.max().item(), x[shift.item()]

    inputs = [[randn(5), torch.tensor(count), torch.tensor(shift)] for count, shift in ((2, 1), (5, -2))]
    model = check(function, *inputs, compiled=True)
    with pytest.raises(FusileError, match="u0 <= 5"):
        model.execute(randn(5), torch.tensor(6), torch.tensor(0))


def test_a_number_that_is_stated_to_equal_a_size_is_checked():
    def function(x, count):
        torch._check((n := count.item()) == x.shape[0])
        return x + torch.ones(n)

    model = check(function, [randn(3), torch.tensor(3)], dynamic=[{0: AUTO}, None], compiled=True)
    with pytest.raises(FusileError, match=r"item: it is 4 .*but the program was exported for 3"):
        model.execute(randn(3), torch.tensor(4))


def test_numbers_that_are_stated_to_be_related_are_checked():
    def function(counts):
        double, half = counts.tolist()
        torch._check(double == 2 * half)
        return torch.ones(double), torch.ones(half)

    model = check(function, [torch.tensor([6, 3])], [torch.tensor([4, 2])], compiled=True)
    with pytest.raises(FusileError):
        model.execute(torch.tensor([6, 2]))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x, cache):
        before = cache.clone()
        cache[0] += x[0]
        return self.norm(x), before


def test_what_the_program_updates_is_a_buffer():
    module, x, cache = Stateful().train(), randn(4, 3), randn(2, 3)
    model = load(torch.export.export(module, (x, cache.clone())))
    assert model.input_names == ["x", "cache", "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]
    ours = [each.clone() for each in (cache, *module.buffers())]
    for _ in range(2):
        assert_matches(outputs(model, x, *map(Tensor.from_dlpack, ours)), module(x, cache))
    assert_matches([each.numpy() for each in ours], [cache, *module.buffers()])


def test_cond():
    def function(layer, x):
        chosen = torch.cond(x.sum() > 0, lambda x: (layer(x), x[1:] * 2), lambda x: (x.cos(), x * x.shape[0]), (x,))
        return chosen, torch.cond(x.shape[0] > 3, torch.sin, torch.exp, (x,))

    inputs = [[randn(4, 2).abs()], [-randn(3, 2).abs()]]
    check(Function(function, nn.Linear(2, 2)), *inputs, dynamic=[{0: Dim.DYNAMIC}], compiled=True)


def test_while_loop():
    def function(x, limit):
        return torch.while_loop(lambda i, y: y.abs().sum() < limit, lambda i, y: (i + 1, y * 2 + x * i), (0, x))

    inputs = [[randn(3), torch.tensor(50.0)], [randn(5), torch.tensor(0.0)]]
    check(function, *inputs, dynamic=[{0: AUTO}, None], compiled=True)


def test_scan_map_and_gradient_modes():
    def function(x):
        with torch.no_grad():
            doubled = torch._higher_order_ops.map(lambda row, first: row * 2 + first, x, x[0].clone())
        with torch.autocast("cpu", torch.bfloat16):
            rounded = x[:2] @ x[:2].T
        return doubled, rounded, torch._higher_order_ops.scan(lambda s, row: (s + row, s * row), x[0].clone(), x)

    check(function, [randn(4, 2)], [randn(3, 2)], dynamic=[{0: AUTO}])


def test_errors_and_explanations_name_the_node_and_the_line():
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 2)

        def forward(self, ids):
            return self.table(ids).relu_()

    model = load(torch.export.export(Lookup(), (torch.tensor([1, 2]),)))
    place = f"test_programs.py:{Lookup.forward.__code__.co_firstlineno + 1}"
    assert f"{place}: embedding, relu_" in model.explain()
    for wrong in (5, -1):
        with pytest.raises(FusileError, match=f"{place}: embedding.*out of range"):
            model.execute(torch.tensor([1, wrong]))


class Unusual(nn.Module):
    def forward(self, x):
        return torch.lgamma(x) + torch.poisson(x), torch.cond(x[0] > 0, torch.digamma, torch.lgamma, (x,))


def test_one_error_lists_every_unsupported_operator():
    with pytest.raises(FusileError) as caught:
        load(torch.export.export(Unusual(), (randn(3),)))
    assert re.findall(r"aten\.(\w+) \(first at", str(caught.value)) == ["lgamma", "poisson", "digamma"]
    assert re.search(r"test_programs.py:\d+: lgamma", str(caught.value))
    assert '@lang.op("lgamma", domain="aten", shape=lambda x: ...)' in str(caught.value)


def test_a_custom_op_supplies_an_operator(monkeypatch):
    monkeypatch.setattr(registry, "_ops", {})

    @torch.library.custom_op("tests::scaled", mutates_args=())
    def scaled(x: torch.Tensor, factor: float, unused: int = 0) -> torch.Tensor:
        return x * factor

    scaled.register_fake(lambda x, factor, unused=0: torch.empty_like(x))

    @lang.op("scaled", domain="tests", shape=lambda x, factor: x)
    def ours(out: lang.Output, x: lang.Input, *, factor: float):
        lang.foreach(out, lambda at: x[at] * factor)

    assert len(check(lambda x: scaled(x.exp(), 3.0) + 1, [randn(5)], compiled=True).kernels) == 1
    with pytest.raises(FusileError, match="there is no parameter 'unused'"):
        load(export(lambda x: scaled(x, 3.0, 1), randn(5)))


def test_what_is_refused():
    with pytest.raises(FusileError, match=r"call module.eval\(\)"):
        load(torch.export.export(nn.Dropout().train(), (randn(3),)))
    with pytest.raises(FusileError, match=r"input 'args_0': torch.complex64 is not supported"):
        load(export(lambda x: x + 1, randn(3, dtype=torch.complex64)))
    with pytest.raises(FusileError, match="on the meta device"):
        load(torch.export.export(nn.Linear(2, 2, device="meta"), (torch.ones(2, device="meta"),)))
    with pytest.raises(FusileError, match=r"cannot load a Linear; .*torch\.export\.export"):
        load(nn.Linear(2, 2))
