"""Seeded random convolutional networks against the interpreter, so that blocked tensors meet every other kind of op."""

import random

import numpy as np
import pytest

from fusile import DType, ops
from support import assert_same, graph_of, interpreted, load, outputs, random_array

CHANNELS = [1, 2, 3, 4, 8, 12, 16, 16, 24, 32, 32, 48, 80]


class Network:
    """Each step takes `[n, c, h, w]` and gives another such tensor."""

    def __init__(self, seed):
        self.random, self.values, self.filters = random.Random(seed), [], {}

    def __call__(self, x):
        self.values.append(x)
        for _ in range(self.random.randint(2, 4)):
            self.values.append(x := self.conv(x))
            for step in self.random.choices(STEPS, k=self.random.randint(0, 2)):
                self.values.append(x := step(self, x))
        return self.conv(x), *self.random.sample(self.values, self.random.randint(0, 2))

    def array(self, *shape):
        return random_array(shape, seed=self.random.randrange(1000))

    def weights(self, *shape):
        """Layers of one shape share their filters."""
        return self.filters.setdefault(shape, self.array(*shape) / np.float32(np.prod(shape[1:]) ** 0.5))

    def groups(self, x):
        return self.random.choice([1, 1, 1, *(count for count in (2, 3, 4, x.shape[1]) if x.shape[1] % count == 0)])

    def conv(self, x):
        groups, pick = self.groups(x), self.random.choice
        channels = groups * pick([1, 2] if groups > 4 else CHANNELS if groups == 1 else CHANNELS[:9])
        taps, gap = (pick([1, 3]), pick([1, 2, 3])), pick([1, 1, 2])
        padding = [((size - 1) * gap // 2, ((size - 1) * gap + 1) // 2) for size in taps]
        weights = self.weights(channels, x.shape[1] // groups, *taps)
        options = {"strides": pick([1, 1, 2, (1, 2)]), "padding": padding, "dilations": gap, "groups": groups}
        return ops.conv(x, weights, pick([None, self.array(channels)]), **options)

    def same(self, x):
        return ops.conv(x, self.weights(x.shape[1], x.shape[1], 3, 1), padding=(1, 0))

    def transposed(self, x):
        groups, stride = self.groups(x), self.random.choice([1, 2])
        weights = self.weights(x.shape[1], 1 if groups > 4 else self.random.choice([3, 16]), 2, 3)
        return ops.conv_transpose(x, weights / x.shape[1], strides=stride, padding=(0, 1), groups=groups)

    def norm(self, x):
        mean, spread, weight, bias = self.array(4, x.shape[1])
        return ops.relu(ops.batch_norm(x, mean, spread**2 + 0.5, weight, bias))

    def residual(self, x):
        return x + self.random.choice([y for y in self.values if y.shape == x.shape])

    def concat(self, x):
        fitting = [y for y in self.values if y.shape[2:] == x.shape[2:]]
        return ops.concat([self.random.choice(fitting), x], axis=1)

    def concat_rows(self, x):
        return ops.concat([x, ops.tanh(x)], axis=2)

    def slice(self, x):
        return x[:, self.random.randrange(x.shape[1] // 2 + 1) :: self.random.choice([1, 1, 2, -1])]

    def shuffle(self, x):
        groups = self.groups(x)
        grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
        return ops.moveaxis(grouped, 1, 2).reshape(x.shape)

    def turn(self, x):
        return ops.pad(x.mT, [(0, 0), (1, 0), (0, 1), (0, 0)])

    def pool(self, x):
        return self.random.choice([ops.max_pool, ops.avg_pool])(x, 3, strides=self.random.choice([1, 2]), padding=1)

    def resize(self, x):
        return ops.resize(x, scale=(2, 1), mode=self.random.choice(["nearest", "linear"]))

    def excite(self, x):
        return x * ops.sigmoid(self.same(x.mean((2, 3), keepdims=True)))

    def softmax(self, x):
        return ops.softmax(x, axis=self.random.choice([1, 3]))

    def matmul(self, x):
        return ops.moveaxis(ops.moveaxis(x, 1, 3) @ self.weights(16, x.shape[1]).T, 3, 1)

    def gather(self, x):
        return x[:, self.random.choices(range(x.shape[1]), k=16)]

    def scatter(self, x):
        return ops.scatter_along_axis(x, ops.zeros(x[:, :1].shape, dtype=DType.int64), x[:, -1:], axis=1, reduce="add")

    def order(self, x):
        return self.random.choice([ops.sort, ops.cumulative_sum])(x, axis=1) / 4

    def branch(self, x):
        return ops.cond(x.sum() > self.random.choice([-1e9, 1e9]), lambda: self.same(x), lambda: x)

    def loop(self, x):
        return ops.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, self.same(s[1]) + x), (ops.constant(0), x))[1]

    def calls(self, x):
        @ops.subgraph
        def layer(x, weights, scale):
            return ops.conv(x, weights) * scale[:, None, None] + 1

        for _ in range(2):
            x = layer(x, self.array(x.shape[1], x.shape[1], 1, 1) / x.shape[1], self.array(x.shape[1]))
        return x


_HELPERS = ("array", "weights", "groups")
STEPS = [step for name, step in vars(Network).items() if name[0] != "_" and name not in _HELPERS]


def check(seed, **options):
    pick = random.Random(seed).choice
    channels, batch, rows = pick(CHANNELS), pick([1, 2, "n"]), pick([1, 5, "h"])
    shape = [batch, channels, rows, pick([1, 4, 7])]
    examples = [[{"n": n, "h": h}.get(size, size) for size in shape] for n, h in [(2, 6), (1, 1), (0, 3)]]
    source = graph_of(Network(seed), random_array(examples[0]), shapes=[shape])
    model = load(source, **options)
    for x in map(random_array, dict.fromkeys(map(tuple, examples))):
        for result, expected in zip(outputs(model, x), interpreted(source, x), strict=True):
            assert_same(result, expected, atol=2e-5 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n != 2)) for n in range(20)])
def test_a_random_network(seed):
    check(seed, checked=seed % 4 == 3)
