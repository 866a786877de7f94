"""What a call costs when there is next to nothing to compute."""

import functools

import numpy as np
import onnx
from peers import onnx_runtime
from results import report
from timing import median_times

from fusile import InferenceSession

TEXT = '<ir_version: 8, opset_import: ["" : 18]> g (float[n] a, float[n] b) => (float[n] c) { c = Add(a, b) }'
CALLS = 1000  # For each reading of the clock, which costs as much as a tenth of a call.


def tiny_graph(threads: int, rounds: int) -> None:
    source, inputs = onnx.parser.parse_model(TEXT), {"a": np.ones(4, np.float32), "b": np.ones(4, np.float32)}
    model, peer = InferenceSession(num_threads=threads).load(source), onnx_runtime(source.SerializeToString(), threads)
    np.testing.assert_array_equal(model.execute(inputs)[0].to_numpy(), peer.run(None, inputs)[0])

    def repeated(call: functools.partial[object]) -> None:
        for _ in range(CALLS):
            call()

    calls = {
        "Fusile": functools.partial(model.execute, inputs),
        "ONNX Runtime": functools.partial(peer.run, None, inputs),
    }
    times = median_times({name: functools.partial(repeated, call) for name, call in calls.items()}, rounds)
    report(f"{CALLS} calls that add 4 numbers", times)
