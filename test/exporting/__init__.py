"""What the tests of exported libraries share: a model, and C programs that call it."""

import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np

from fusile import BufferType, DType, Graph, Tensor, TensorType, lang, ops
from support import assert_same, random_array

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
DESCRIPTOR = struct.Struct("<8xii8q")
UP, DOWN, TABLE = random_array((16, 64), seed=1), random_array((64, 8), seed=2), np.arange(10, dtype=np.int32) ** 2


@lang.op("tripled_for_export", shape=lambda x: x)
def tripled(out: lang.Output, x: lang.Input) -> None:
    lang.foreach(out, lambda index: x[index] * 3)


def net():
    """It has weights, a workspace, parallel kernels, a custom op, an index that is checked, and a buffer."""

    def forward(x, ids, calls):
        calls += 1
        y = tripled(ops.tanh(x @ ops.constant(UP)) @ ops.constant(DOWN))
        return y, ops.take(ops.constant(TABLE), ids, axis=0)

    x, ids = TensorType(DType.float32, ["n", 16], "x"), TensorType(DType.int64, ["k"], "ids")
    return Graph("net", forward, [x, ids, BufferType(DType.int32, [4], "calls")])


def net_inputs(rows):
    return [random_array((rows, 16), seed=rows), np.arange(rows) * 7 % 10, np.full(4, 5, np.int32)]


def check_net(results, rows):
    x, ids, _ = net_inputs(rows)
    y, picked = results
    assert_same(y, (np.tanh(x.astype(np.float64) @ UP) @ DOWN * 3).astype(np.float32), atol=1e-4)
    assert_same(picked, TABLE[ids])


def execute_net(model, rows):
    tensors = [Tensor.from_numpy(array).to(model.device) for array in net_inputs(rows)]
    results = [each.to_numpy() for each in model.execute(*tensors)]
    assert tensors[-1].to_numpy().tolist() == [6] * 4
    return results


def tool(name, package):
    assert shutil.which(name), f"this test needs {name}: apt install {package}"
    return name


def output_of(*command, **options):
    finished = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=300, **options)
    assert finished.returncode == 0, f"status {finished.returncode}\n{finished.stdout}{finished.stderr}"
    return finished.stdout


def build(source, folder, *options, compiler="cc"):
    """One of the C files here, against the folder's net.h and libnet.so."""
    program = folder / Path(source).stem
    linking = [f"-L{folder}", "-lnet", f"-Wl,-rpath,{folder}", "-pthread", "-ldl"]
    output_of(compiler, "-std=c99", *STRICT, f"-I{folder}", HERE / source, *options, *linking, "-o", program)
    return program


def run_from_c(command, inputs):
    """The outputs that run.c gets."""
    given = b"".join(
        DESCRIPTOR.pack(DType.of(x.dtype).value, x.ndim, *(x.shape + (0,) * 8)[:8]) + x.tobytes() for x in inputs
    )
    finished = subprocess.run(command, input=given, capture_output=True, timeout=300)
    assert finished.returncode == 0, f"status {finished.returncode}: {finished.stderr.decode()}"
    results, rest = [], finished.stdout
    while rest:
        dtype, rank, *shape = DESCRIPTOR.unpack_from(rest)
        results.append(np.ndarray(shape[:rank], DType(dtype).numpy, rest, DESCRIPTOR.size))
        rest = rest[DESCRIPTOR.size + results[-1].nbytes :]
    return results
