"""Small things for the runtime's tests to launch."""

from functools import cache

import numpy as np

from fusile import BufferType, DeviceContext, DType, Graph, InferenceSession, Tensor, TensorType, ops

F32 = DType.float32
X = np.arange(32, dtype=np.float32)
WEIGHTS = np.linspace(-1, 1, 32, dtype=np.float32)

# out[t] = x[t] + amount
ADD_PTX = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 out, .param .f32 amount, .param .u64 x)
.maxntid 64, 1, 1
{
    .reg .b32 %r<2>;
    .reg .f32 %f<4>;
    .reg .b64 %rd<6>;
    ld.param.u64 %rd1, [out];
    ld.param.f32 %f1, [amount];
    ld.param.u64 %rd2, [x];
    mov.u32 %r1, %tid.x;
    mul.wide.u32 %rd3, %r1, 4;
    add.s64 %rd4, %rd1, %rd3;
    add.s64 %rd5, %rd2, %rd3;
    ld.f32 %f2, [%rd5];
    add.f32 %f3, %f2, %f1;
    st.f32 [%rd4], %f3;
    ret;
}
"""


@cache
def add_function(device):
    return DeviceContext(device).load_ptx(ADD_PTX, "add")


def enqueue_add(context, out, x, amount):
    context.enqueue_function(add_function(context.device), out, np.float32(amount), x, grid_dim=1, block_dim=32)


def on(device, array=X):
    return Tensor.from_numpy(np.array(array)).to(device)


@cache
def scale_model(device):
    """It has a constant, and no checks, so on a GPU it returns without waiting."""
    graph = Graph("scale", lambda x: x * ops.constant(WEIGHTS), [TensorType(F32, [32], "x")])
    return InferenceSession([device]).load(graph)


@cache
def tally_model(device):
    """It has a buffer, a workspace, two outputs and an index to check."""

    def forward(total, x, ids):
        picked = x[ids]
        total[...] = total[...] + picked - ops.sum(x * x) / 1024
        return picked, x[::-1]

    types = [BufferType(F32, ["k"], "total"), TensorType(F32, ["n"], "x"), TensorType(DType.int64, ["k"], "ids")]
    return InferenceSession([device]).load(Graph("tally", forward, types))


def tallied(x, ids):
    """What one call of `tally_model` adds to its buffer."""
    return x[ids] - np.sum(x * x) / np.float32(1024)
