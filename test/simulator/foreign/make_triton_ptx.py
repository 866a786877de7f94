"""Write the PTX of two Triton kernels beside this file. It needs `pip install triton==3.9.0`, but no GPU."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HERE = Path(__file__).resolve().parent


@triton.jit
def matmul(c, a, b, rows, columns, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(a + row * depth + k[None, :], (row < rows) & (k[None, :] < depth), 0.0)
        right = tl.load(b + k[:, None] * columns + column, (k[:, None] < depth) & (column < columns), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + row * columns + column, total.to(tl.float16), (row < rows) & (column < columns))


@triton.jit
def softmax(y, x, length, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    offsets = tl.program_id(0) * length + column
    values = tl.load(x + offsets, column < length, -float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(y + offsets, powers / tl.sum(powers, 0), column < length)


def write(kernel, types, constants, multiples_of_16):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = {(index,): [["tt.divisibility", 16]] for index in multiples_of_16}
    source = ASTSource(kernel, signature, constants, hints)
    compiled = triton.compile(source, GPUTarget("cuda", 80, 32), {"num_warps": 4, "num_stages": 3})
    code = compiled.asm["ptx"].partition("\t.section\t.debug")[0].replace(f"{HERE}/", "")
    code = code.replace(str(Path(triton.__file__).parent), "triton")
    heading = f"// Made by {Path(__file__).name}. Dynamic shared memory: {compiled.metadata.shared} bytes.\n"
    (HERE / f"triton_{kernel.__name__}.ptx").write_text(heading + code)


write(matmul, ["*fp16"] * 3 + ["i32"] * 3, {"TILE": 64, "STEP": 32}, [0, 1, 2, 4, 5])
write(softmax, ["*fp32"] * 2 + ["i32"], {"WIDTH": 1024}, [0, 1])
