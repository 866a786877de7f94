"""Random nests of branches, loops and jumps give what Python gives, one element at a time and in vectors."""

import random
import runpy

import numpy as np
import pytest

from fusile import lang
from support import assert_same, run

NAMES = ("a", "b", "c")


class Program:
    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0

    def number(self, names):
        pick = self.random.choice
        x, y = pick(names), pick([*names, 1, 2, 5])
        forms = ["{0}", "{1}", "({} + {}) % 17", "{} * {} % 13", "({} - {}) // 2", "min({}, {})", "({} or {})"]
        return pick(forms).format(x, y)

    def test(self, names):
        x, y = self.number(names), self.number(names)
        return self.random.choice([f"{x} < {y}", f"{x} % 2", f"1 < {x} <= 7", f"{x} > 3 and {y} != 4", f"not {x} % 3"])

    def block(self, names, depth, in_loop):
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(names, depth, in_loop)]
        if depth < 3 and self.random.random() < 0.3:
            lines.append(self.random.choice([f"return {self.number(names)}", *["break", "continue"] * in_loop]))
        return [f"    {line}" for line in lines]

    def statement(self, names, depth, in_loop):
        kind = self.random.choice(["assign", *["if", "if", "for", "while"] * (depth > 0)])
        if kind == "assign":
            return [f"{self.random.choice(NAMES)} = {self.number(names)}"]
        if kind == "if":
            lines = [f"if {self.test(names)}:", *self.block(names, depth - 1, in_loop)]
        else:
            self.loops += 1
            i = f"i{self.loops}"
            over = self.random.choice([f"range({self.number(names)} % 5)", "range(3)", "(1, 4)"])
            header = [f"for {i} in {over}:"]
            if kind == "while":
                header = [f"{i} = 0", f"while {i} < 4 and ({self.test(names)}):", f"    {i} += 1"]
            lines = [*header, *self.block((*names, i), depth - 1, True)]
        return lines + (["else:", *self.block(names, depth - 1, in_loop)] if self.random.random() < 0.3 else [])

    def text(self):
        return "\n".join(["def f(a, b):", "    c = 0", *self.block(NAMES, 3, False), "    return a + 20 * b + 400 * c"])


@pytest.mark.parametrize("seed", range(12))
def test_random_program(seed, tmp_path):
    (tmp_path / "program.py").write_text(Program(seed).text())
    function = runpy.run_path(str(tmp_path / "program.py"))["f"]

    @lang.op("program", shape=lambda a, b: (a, a))
    def program(vector: lang.Output, scalar: lang.Output, a: lang.Input, b: lang.Input):
        lang.foreach(vector, lambda i: function(a[i], b[i]))
        for i in range(a.shape[0]):
            scalar[i] = function(a[i], b[i])

    a, b = np.random.default_rng(seed).integers(-3, 12, (2, 77))
    for result in run(program, a, b):
        assert_same(result, np.array(list(map(function, a.tolist(), b.tolist()))))
