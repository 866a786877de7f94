"""A script for `python -m cuda_standin`, whose GPU 0 is sm_90 and whose GPU 1 is sm_86. test_gpu.py runs it."""

import ctypes
import importlib.util
from pathlib import Path

import cuda_standin
import numpy as np
import pytest
from cuda.bindings import driver as cu
from exporting import build, check_net, execute_net, net, net_inputs

from fusile import Accelerator, DType, FusileError, Graph, InferenceSession, Tensor, TensorType, ops
from fusile.runtime.exported import Options

standin, folder = cuda_standin.install(), Path.cwd()
jit = InferenceSession([Accelerator(0)]).load(net())
jit.export("libnet.so")
build("run.c", folder)
headers = [f"-isystem{each}/cu13/include" for each in importlib.util.find_spec("nvidia").submodule_search_locations]
program = ctypes.CDLL(str(build("gpu.c", folder, "-shared", "-fPIC", *headers)))
program.net_last_error.restype = ctypes.c_char_p
handle, context = ctypes.c_void_p(), ctypes.c_void_p(int(cu.cuDevicePrimaryCtxRetain(0)[1]))
stream = ctypes.c_void_p(int(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)[1]))


def create(**options):
    failed = program.net_create(ctypes.byref(handle), ctypes.byref(Options(**options)))
    return failed and program.net_last_error(None).decode()


def run(rows, inputs):
    arrays = [*inputs, np.zeros((rows, 8), np.float32), np.zeros(rows, np.int32)]
    pointers = (ctypes.c_void_p * 5)(*(each.ctypes.data for each in arrays))
    return program.run_on_gpu(handle, stream, context, ctypes.c_int64(rows), pointers), arrays[3:]


allocations = standin.backend.contexts[0].allocations
before = set(allocations)
assert "this GPU is sm_86, but the library was compiled for sm_90" in create(device=1)
assert "there is no GPU 2" in create(device=2)
for function in ("cuInit", "cuDevicePrimaryCtxRetain", "cuModuleLoadDataEx", "cuMemAlloc", "cuMemcpyAsync"):
    with standin.failing(function, 2):
        assert "CUDA error 2: as the stand-in says" in create()

assert not create(stream=stream)
assert run(2, [net_inputs(2)[0], np.array([0, 10]), np.zeros(4, np.int32)])[0] == -1
assert b"index 10 is out of range" in program.net_last_error(handle)
with standin.failing("cuLaunchKernel", 701):
    assert run(2, net_inputs(2))[0] == -1 and b"its kernel failed: CUDA error 701" in program.net_last_error(handle)
for rows in (1, 37):
    status, from_c = run(rows, inputs := net_inputs(rows))
    assert status == 0 and inputs[-1].tolist() == [6] * 4
    check_net(from_c, rows)
program.net_destroy(handle)
assert set(allocations) == before

loaded = InferenceSession([Accelerator(0)]).load("libnet.so")
for model in (jit, loaded):
    assert [x.tobytes() for x in execute_net(model, 37)] == [x.tobytes() for x in from_c]
check_net(execute_net(loaded, 0), 0)
with pytest.raises(FusileError, match=r"compiled for sm_90, so it runs on an Accelerator\(\), not on CPU"):
    InferenceSession().load("libnet.so")

InferenceSession([Accelerator(0)]).load(Path(__file__).with_name("released") / "v2.mlir").export("libloops.so")
looping, calls = InferenceSession([Accelerator(0)]).load("libloops.so"), Tensor.from_numpy(np.zeros(1, np.int32))
found = looping.execute(np.array([5, 2]), np.array(1), calls.to(Accelerator(0)))
assert [y.to_numpy().tolist() for y in found] == [[5], [5, 2, 5, 6], [7, 12]]

# The host program encodes tensor maps, in a library and in a replay too.
hopper, types = Accelerator(0, target="sm_90a"), [TensorType(DType.float16, [72, 72])] * 2
square = InferenceSession([hopper]).load(Graph("product", ops.matmul, types))
square.export("libproduct.so")
a, b = np.random.default_rng(0).integers(-3, 4, (2, 72, 72)).astype(np.float16)
for call in (InferenceSession([hopper]).load("libproduct.so").execute, lambda *inputs: square.capture(*inputs)()):
    standin.backend.calls.clear()
    assert (call(a, b)[0].to_numpy() == a @ b).all() and standin.backend.calls["cuTensorMapEncodeTiled"] >= 2
