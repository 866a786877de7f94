import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
import threading
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, InferenceSession, Simulator, TensorType, ops, profiling
from fusile.engine.timing.recorder import Span
from fusile.engine.timing.trace import trace_of

HERE = Path(__file__).parent
X = np.ones((4, 16), np.float32)
TYPES = [TensorType(DType.float32, ["n", 16], "x")]


@pytest.fixture(scope="module")
def layers():
    weights = np.eye(16, dtype=np.float32)
    graph = Graph("layers", lambda x: ops.softmax(ops.tanh(x @ ops.constant(weights)), axis=-1), TYPES)
    return InferenceSession(num_threads=2).load(graph)


@pytest.fixture(scope="module")
def lookup():
    graph = Graph("lookup", lambda x, ids: x[ids], [*TYPES, TensorType(DType.int64, [2])])
    return InferenceSession(num_threads=2).load(graph)


def names_of(model):
    return [kernel.name for kernel in model.kernels]


def outline(trace):
    """Each thread's events, indented by depth. It checks what the Trace Event format asks of complete events."""
    events = json.loads(trace, parse_float=Decimal)["traceEvents"]
    names = {x["tid"]: x["args"]["name"] for x in events if (x["ph"], x["name"]) == ("M", "thread_name")}
    lines, ends = defaultdict(list), defaultdict(list)
    for event in sorted((x for x in events if x["ph"] != "M"), key=lambda x: x["ts"]):
        assert event["ph"] == "X" and event["dur"] >= 0 and type(event["pid"]) is type(event["tid"]) is int
        track, end = names[event["tid"]], event["ts"] + event["dur"]
        ends[track] = [each for each in ends[track] if each > event["ts"]]
        assert all(end <= each for each in ends[track])
        lines[track].append(" " * len(ends[track]) + event["name"])
        ends[track].append(end)
    return dict(lines)


def test_kernels_nest_in_their_call_and_that_in_the_ranges(layers, lookup, tmp_path):
    @profiling.range('pick "two"\n')
    def pick():
        return lookup.execute({"x": X, lookup.input_names[1]: np.int64([0, 1])})

    with profiling.Profile() as profile, profiling.range("request"):
        (y,) = layers.execute(X)
        pick()
    np.testing.assert_allclose(y.to_numpy(), np.full((4, 16), 1 / 16), rtol=1e-6)
    profile.save(tmp_path / "trace.json")
    first, second = names_of(layers)
    assert list(outline((tmp_path / "trace.json").read_text()).values()) == [
        ["request", " execute", f"  {first}", f"  {second}", ' pick "two"\n', "  execute", f"   {names_of(lookup)[0]}"]
    ]
    assert [x.ops for x in profile.spans if x.kind == "kernel"] == [x.ops for x in layers.kernels + lookup.kernels]


def test_each_thread_has_its_own_track(layers, lookup):
    together = threading.Barrier(6)

    def work(number):
        together.wait()
        for _ in range(40):
            lookup.execute(X, np.int64([0, 1])) if number % 2 else layers.execute(X)

    threads = [threading.Thread(target=work, args=[number], name=str(number)) for number in range(6)]
    with profiling.Profile() as profile:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    tracks = outline(trace_of(profile.spans))
    assert len(tracks) == 6
    for track, lines in tracks.items():
        model = lookup if int(track[0]) % 2 else layers
        assert lines == ["execute", *(f" {name}" for name in names_of(model))] * 40


def test_profiles_come_and_go_while_another_thread_runs(layers):
    stop = threading.Event()

    def work():
        while not stop.is_set():
            layers.execute(X)

    (thread := threading.Thread(target=work)).start()
    try:
        for _ in range(20):
            with profiling.Profile() as profile:
                layers.execute(X)
            assert all(span.seconds >= 0 for span in profile.spans) and len(profile.spans) >= 3
    finally:
        stop.set()
        thread.join()
    assert layers._executable._services.observe is None


def test_nothing_is_observed_or_recorded_once_it_is_off(layers):
    with profiling.Profile() as profile:
        layers.execute(X)
        assert layers._executable._services.observe is not None
    with profiling.range("later"):
        layers.execute(X)
    assert layers._executable._services.observe is None and len(profile.spans) == 3


def test_a_failed_call_closes_its_ranges_and_has_only_the_kernels_that_finished(lookup):
    with pytest.raises(FusileError, match="out of range"), profiling.Profile() as profile, profiling.range("outer"):
        lookup.execute(X, np.int64([0, 99]))
    assert [span.name for span in profile.spans] == ["outer", "execute"]
    with profiling.Profile() as again:
        assert again.spans == []


def test_ranges_that_overlap_get_a_further_row():
    async def task(name):
        with profiling.range(name):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task("first"), task("second"))

    with profiling.Profile() as profile:
        asyncio.run(both())
    assert list(outline(trace_of(profile.spans)).values()) == [["first"], ["second"]]


def test_a_traces_times_are_microseconds():
    (event,) = [x for x in json.loads(trace_of([Span("k", "kernel", "t", 2.5, 1.234e-6)]))["traceEvents"] if "ts" in x]
    assert (event["ts"], event["dur"]) == (2_500_000, 1.234)


def test_a_name_that_is_not_unicode_does_not_spoil_the_trace():
    with profiling.Profile() as profile, profiling.range("caf\udce9 ü"):
        pass
    assert list(outline(trace_of(profile.spans)).values()) == [["caf? ü"]]


def test_the_simulators_kernels_get_no_times():
    model = InferenceSession([Simulator()]).load(Graph("negate", lambda x: -x, TYPES))
    with profiling.Profile() as profile:
        model.execute(X)
    assert [(span.kind, "simulator" in span.name) for span in profile.spans] == [("call", True)]


def test_mistakes(tmp_path):
    with profiling.Profile() as profile, pytest.raises(FusileError, match="is on already"), profiling.Profile():
        pass
    with pytest.raises(FusileError, match="has been used"), profile:
        pass
    with pytest.raises(FusileError, match="cannot write"):
        profile.save(tmp_path / "missing/trace.json")
    with pytest.raises(FusileError, match="saved to a path"):
        profile.save(None)
    with pytest.raises(FusileError, match="needs a name"):
        profiling.range(len)


def test_the_manual_runs(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (HERE.parents[2] / "docs/profiling.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("manual.py").write_text("\n".join(blocks))
    runpy.run_path("manual.py")
    assert outline(Path("trace.json").read_text())


@pytest.mark.cpu_only
@pytest.mark.parametrize("marked", ["not long", pytest.param("long", marks=pytest.mark.long)])
def test_on_the_standin_driver(marked):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parents[1]), *sys.path])}
    options = ["-q", "-p", "no:cacheprovider", "--device=cuda", "--assemble", "-m", marked, HERE / "standin_cases.py"]
    command = [sys.executable, "-m", "cuda_standin", "pytest", *options]
    finished = subprocess.run(command, env=environment, cwd=HERE.parents[2], capture_output=True, text=True)
    assert finished.returncode == 0 and " passed" in finished.stdout, finished.stdout + finished.stderr
