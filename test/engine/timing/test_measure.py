import itertools

import numpy as np
import pytest

from fusile import CPU, DType, FusileError, Graph, InferenceSession, Simulator, Tensor, TensorType, benchmark, lang
from fusile.engine.timing import measure as timing

F32 = DType.float32


class Clock:
    """Time passes only when `spend` says so."""

    def __init__(self):
        self.now, self.calls = 0.0, 0

    def __call__(self):
        return self.now

    def spend(self, costs):
        self.now += next(costs)
        self.calls += 1


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", clock := Clock())
    return clock


@pytest.fixture(scope="module")
def product():
    types = [TensorType(F32, ["n", 8], "a"), TensorType(F32, [8, 4], "b")]
    return InferenceSession().load(Graph("product", lambda a, b: a @ b, types))


def test_the_slow_first_calls_are_left_out_and_an_outlier_moves_neither_median_nor_spread(clock):
    costs = itertools.chain([60, 2, 2], [0.5, 0.25, 0.75, 0.125, 0.5, 0.375, 90])
    found = benchmark.measure(clock.spend, costs, warmup=3, seconds=10, flops=3e9, bytes=1e9)
    assert found.samples == (0.5, 0.25, 0.75, 0.125, 0.5, 0.375, 90)
    low, middle, high = np.percentile(found.samples, [25, 50, 75])
    assert (found.median, found.spread, found.device) == (middle, high - low, CPU())
    assert (found.gflops_per_second, found.gigabytes_per_second) == (6, 2)
    assert str(found) == "median 500 ms, spread 312 ms, 7 samples, 6.00 GFLOP/s, 2.00 GB/s"


def test_short_calls_are_timed_in_batches_and_there_are_always_five_samples(clock):
    found = benchmark.measure(clock.spend, itertools.repeat(2**-20), warmup=0, seconds=0)
    assert found.samples == (2**-20,) * 5 and clock.calls > 5 * 50
    assert str(found) == "median 954 ns, spread 0 ns, 5 samples" and found.gflops_per_second is None


def test_a_model_knows_its_work_however_it_is_given(product):
    a, b = np.ones((5, 8), np.float32), np.ones((8, 4), np.float32)
    for arguments in [(product, a, b), (product, {"b": b, "a": a}), (product.execute, a, b)]:
        found = benchmark.measure(*arguments, warmup=0, seconds=0)
        assert (found.flops, found.bytes) == (2 * 5 * 8 * 4, a.nbytes + b.nbytes + (a @ b).nbytes)
    assert benchmark.measure(product, a, b, warmup=0, seconds=0, flops=7).flops == 7


def test_a_model_with_a_custom_op_claims_no_flops():
    @lang.op("halved_for_measuring", shape=lambda x: x)
    def halved(out: lang.Output, x: lang.Input) -> None:
        lang.foreach(out, lambda index: x[index] / 2)

    model = InferenceSession().load(Graph("halve", halved, [TensorType(F32, [4])]))
    found = benchmark.measure(model, np.ones(4, np.float32), warmup=0, seconds=0)
    assert (found.flops, found.bytes) == (None, 32) and "GFLOP" not in str(found)


def test_the_simulator_is_refused_however_it_is_reached():
    model = InferenceSession([Simulator()]).load(Graph("negate", lambda x: -x, [TensorType(F32, [4])]))
    x = np.ones(4, np.float32)
    on_device = Tensor.from_numpy(x).to(Simulator())
    for arguments in [(model, x), (model.capture(x),), (lambda: model.execute(x),), (lambda _: None, on_device)]:
        with pytest.raises(FusileError, match=r"Simulator\(\) cannot be timed"):
            benchmark.measure(*arguments)
    with pytest.raises(FusileError, match="cannot be timed"):
        benchmark.measure(int, device=Simulator())


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("net.onnx", {}, "takes a Model or a function, but got str"),
        (int, {"seconds": -1}, "seconds must be a finite number"),
        (int, {"warmup": float("nan")}, "warmup must be a finite number"),
        (int, {"flops": "many"}, "flops must be a finite number"),
        (int, {"device": "cuda"}, "expected a device"),
    ],
)
def test_mistakes(subject, options, message):
    with pytest.raises(FusileError, match=message):
        benchmark.measure(subject, **options)


def test_wrong_inputs_get_the_models_own_error(product):
    with pytest.raises(FusileError, match="input 'a' must have rank 2"):
        benchmark.measure(product, np.ones(8, np.float32), np.ones((8, 4), np.float32))
