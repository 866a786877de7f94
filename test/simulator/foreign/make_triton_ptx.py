"""Write the PTX of some Triton kernels beside this file. It needs `pip install triton==3.9.0`, but no GPU."""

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


@triton.jit
def matmul_by_rows(c, a, b, rows, columns, depth, TILE: tl.constexpr, STEP: tl.constexpr):
    """B is stored as [columns, depth]."""
    row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    column = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(a + row * depth + k[None, :], (row < rows) & (k[None, :] < depth), 0.0)
        right = tl.load(b + column * depth + k[:, None], (k[:, None] < depth) & (column < columns), 0.0)
        total = tl.dot(left, right, total)
    tl.store(c + row * columns + column, total.to(c.dtype.element_ty), (row < rows) & (column < columns))


@triton.jit
def mapped_matmul(c, a, b, depth, A_BY_COLUMNS: tl.constexpr, B_BY_ROWS: tl.constexpr):
    """The tensors come as tensor maps, whose boxes are the tiles."""
    row, column = tl.program_id(0) * c.block_shape[0], tl.program_id(1) * c.block_shape[1]
    total = tl.zeros(c.block_shape, tl.float32)
    for k in range(0, depth, b.block_shape[1] if B_BY_ROWS else b.block_shape[0]):
        left = a.load([k, row]).T if A_BY_COLUMNS else a.load([row, k])
        right = b.load([column, k]).T if B_BY_ROWS else b.load([k, column])
        total = tl.dot(left, right, total)
    c.store([row, column], total.to(c.dtype))


@triton.jit
def attention(out, q, k, v, length, QUERIES: tl.constexpr, KEYS: tl.constexpr, SIZE: tl.constexpr):
    """Tensor maps of [heads, length, size]. The weights stay in registers for the second product."""
    first, head = tl.program_id(0) * QUERIES, tl.program_id(1)
    queries = q.load([head, first, 0]).reshape(QUERIES, SIZE)
    top, weight = tl.full((QUERIES,), -float("inf"), tl.float32), tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, SIZE), tl.float32)
    for start in range(0, length, KEYS):
        scores = tl.dot(queries, k.load([head, start, 0]).reshape(KEYS, SIZE).T)
        scores = tl.where(start + tl.arange(0, KEYS)[None, :] < length, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        powers, shrink = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        top, weight = higher, weight * shrink + tl.sum(powers, 1)
        total = tl.dot(powers.to(v.dtype), v.load([head, start, 0]).reshape(KEYS, SIZE), total * shrink[:, None])
    out.store([head, first, 0], (total / weight[:, None]).to(out.dtype).reshape(1, QUERIES, SIZE))


def write(kernel, types, constants, multiples_of_16, name=None, capability=80, **options):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    hints = {(index,): [["tt.divisibility", 16]] for index in multiples_of_16}
    source = ASTSource(kernel, signature, constants, hints)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": 4, "num_stages": 3} | options)
    code = compiled.asm["ptx"].partition("\t.section\t.debug")[0].replace(f"{HERE}/", "")
    code = code.replace(str(Path(triton.__file__).parent), "triton")
    heading = f"// Made by {Path(__file__).name}. Dynamic shared memory: {compiled.metadata.shared} bytes.\n"
    for each in getattr(compiled.metadata, "tensordesc_meta", None) or ():
        heading += (
            f"// Tensor map: box {list(each['block_size'])}, swizzle {each['swizzle'] and 16 << each['swizzle']}.\n"
        )
    (HERE / f"triton_{name or kernel.__name__}.ptx").write_text(heading + code)


def write_mapped(name, dtype, rows, columns, step, a_by_columns=False, b_by_rows=False, **options):
    boxes = (
        [rows, columns],
        [step, rows] if a_by_columns else [rows, step],
        [columns, step] if b_by_rows else [step, columns],
    )
    types = [f"tensordesc<{dtype}{box}>" for box in boxes] + ["i32"]
    write(mapped_matmul, types, {"A_BY_COLUMNS": a_by_columns, "B_BY_ROWS": b_by_rows}, [], name, 90, **options)


HALVES, SIZES = ["*fp16"] * 3, ["i32"] * 3
write(matmul, HALVES + SIZES, {"TILE": 64, "STEP": 32}, [0, 1, 2, 4, 5])
write(softmax, ["*fp32"] * 2 + ["i32"], {"WIDTH": 1024}, [0, 1])

write(matmul, HALVES + SIZES, {"TILE": 64, "STEP": 32}, [0, 1, 2, 4, 5], "wgmma", 90)
write(matmul_by_rows, HALVES + SIZES, {"TILE": 64, "STEP": 16}, [0, 1, 2, 4, 5], "wgmma_by_rows", 90)
write(matmul_by_rows, ["*fp32"] * 3 + SIZES, {"TILE": 64, "STEP": 16}, [0, 1, 2, 4, 5], "wgmma_tf32", 90)
write_mapped("tma", "bf16", 128, 256, 64, num_warps=8)
write_mapped("tma_by_rows", "fp16", 64, 64, 64, b_by_rows=True)
write_mapped("tma_narrow", "fp16", 64, 32, 16)
write_mapped("tma_by_columns", "fp16", 64, 16, 32, a_by_columns=True)
write_mapped("tma_cluster", "fp16", 128, 64, 64, num_ctas=2)
write(attention, ["tensordesc<fp16[1, 64, 64]>"] * 4 + ["i32"], {"QUERIES": 64, "KEYS": 64, "SIZE": 64}, [], None, 90)
