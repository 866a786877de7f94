"""mbarriers, bulk copies, clusters of one block, and wgmma."""

from functools import partial

import numpy as np

from .case import THREADS, Case, among, scalar
from .numbers import dtype

INIT = "mbarrier.init.shared.b64 [%own], "
ARRIVE = "mbarrier.arrive.shared.b64 %word, [%own]"
IS_OVER = "mbarrier.test_wait.parity.shared.b64 {}, [%own], {};"

scalar(
    "mbarrier.arrive",
    "pred pred u32",
    "u32",
    lambda count: (False, True, count),
    f"{INIT} %x0; sub.u32 %t0, %x0, 1; mbarrier.arrive.noComplete.shared.b64 %word, [%own], %t0;"
    "mbarrier.pending_count.b64 %y2, %word; mbarrier.test_wait.shared.b64 %y0, [%own], %word;"
    f"{ARRIVE}; mbarrier.test_wait.shared.b64 %y1, [%own], %word; mbarrier.inval.shared.b64 [%own];",
    values={0: among(2, 3, 1000, 2**20 - 1)},
)
scalar(
    "mbarrier.arrive_drop",
    "pred pred",
    "u32",
    lambda _: (True, True),
    f"{INIT} 2; mbarrier.arrive_drop.shared.b64 %word, [%own]; {ARRIVE}; {IS_OVER.format('%y0', 0)}"
    f"{ARRIVE}; {IS_OVER.format('%y1', 1)}",
)
scalar(
    "mbarrier.complete_tx",
    "pred pred pred",
    "u32 u32",
    lambda expected, come: (True, False, expected + 16 == come),
    f"{INIT} 1; {IS_OVER.format('%y0', 1)} mbarrier.expect_tx.relaxed.cta.shared.b64 [%own], 16;"
    "mbarrier.arrive.expect_tx.shared.b64 _, [%own], %x0; mbarrier.try_wait.parity.shared.b64 %y1, [%own], 0, 100;"
    f"mbarrier.complete_tx.relaxed.cta.shared.b64 [%own], %x1; {IS_OVER.format('%y2', 0)}",
    capability=90,
    values={0: among(16, 32), 1: among(16, 32)},
)

# Thread 0 makes an mbarrier for all.
COMMON = (
    ".shared .b64 common; setp.eq.u32 %p, %thread, 0; @%p mbarrier.init.shared.b64 [common], 256; {} bar.sync 0;"
    "{} again: mbarrier.test_wait.parity.shared.b64 %p, [common], 0; @!%p bra again;"
    "xor.b32 %t0, %thread, 255; mov.u32 %t1, scratch; mad.lo.u32 %t0, %t0, 16, %t1;"
    "ld.shared.v2.b64 {{%y0, %y1}}, [%t0];"
)
COPY = "cp.async.cg.shared.global [%own], [%in], 16; cp.async.mbarrier.arrive"
for name, capability, copy in [
    ("cp.async.mbarrier.arrive.noinc", 80, f"{COPY}.noinc.shared.b64 [common];"),
    ("cp.async.mbarrier.arrive", 80, f"{COPY}.shared.b64 [common]; mbarrier.arrive.shared.b64 %word, [common];"),
    (
        "cp.async.bulk load",
        90,
        "mbarrier.arrive.expect_tx.shared.b64 _, [common], 16; cp.async.bulk.prefetch.L2.global [%in], 16;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%own], [%in], 16, [common];",
    ),
]:
    body = COMMON.format("fence.proxy.async;" * (capability == 90), copy)
    Case(name, body, ["b64"] * 2, ["b64"] * 2, lambda a, b: [np.flip(a), np.flip(b)], capability)
scalar(
    "cp.async.bulk store",
    "b64 b64",
    "b64 b64",
    lambda a, b: (a, b),
    "st.shared.v2.b64 [%own], {%x1, %x0}; fence.proxy.async.shared::cta;"
    "cp.async.bulk.global.shared::cta.bulk_group [%out], [%own], 16; cp.async.bulk.commit_group;"
    "cp.async.bulk.wait_group 0; ld.global.v2.b64 {%y1, %y0}, [%out];",
    capability=90,
)
scalar(
    "mapa",
    "b32 u32 u32",
    "b32",
    lambda x: (x, 0, 1),
    "mapa.shared::cluster.u32 %t0, %own, 0; st.shared::cluster.b32 [%t0], %x0; barrier.cluster.arrive.aligned;"
    "barrier.cluster.wait.aligned; ld.shared.b32 %y0, [%own]; getctarank.shared::cluster.u32 %y1, %t0;"
    "mov.u32 %y2, %cluster_nctarank;",
    capability=90,
)

LEADING, STRIDE = 512, 1024
MODES = {16: 0, 32: 3, 64: 2, 128: 1}  # By the bytes of a row, where 16 is no swizzle.


def small_numbers(type_, rng, size):
    numbers = rng.integers(0 if type_ == "u8" else -4, 5, size * 8 // dtype(type_).itemsize)
    return numbers.astype(dtype(type_)).view(np.uint64)


def offsets(rows, width, is_transposed, size, stride):
    """The byte offsets of a [rows, K] matrix, by the manual's canonical layouts."""
    row, k = np.indices((rows, 32 // size))
    if not is_transposed:
        along = k * size if width > 16 else k * size % 16 + k * size // 16 * LEADING
        plain = row % 8 * width + row // 8 * stride + along
    else:
        across, along = (LEADING, stride) if width > 16 else (stride, LEADING)
        plain = row * size % width + row * size // width * across + k % 8 * width + k // 8 * along
    return plain ^ plain // 128 % (width // 16) * 16


def product(type_, columns, left, right, sign, per_register, low, high, start):
    """Each thread has put 16 bytes in the tile, and has the same bytes as its part of A."""
    size, thread = dtype(type_).itemsize, np.arange(THREADS)[:, None]
    own = np.hstack([low, high]).view(dtype(type_)).astype(float)
    row, quarter = thread // 32 * 16 + thread % 32 // 4, thread % 4
    if left:
        a = np.tile(own.ravel()[offsets(64, *left, size, 256) // size], (2, 1))
    else:
        register, within = np.divmod(np.arange(16 // size), 4 // size)
        a = np.zeros((128, 32 // size))
        a[row + register % 2 * 8, (quarter + register // 2 * 4) * (4 // size) + within] = own
    exact = sign * a @ own.ravel()[offsets(columns, *right, size, STRIDE) // size].T
    element = np.arange(columns // 2)
    held = exact[row + element // 2 % 2 * 8, element // 4 * 8 + quarter * 2 + element % 2]
    return [start + each for each in np.split(held, columns // 2 // per_register, axis=1)]


def wgmma(types, columns, left, right, sign=1):
    """`left` and `right` are the bytes of a row and whether it is transposed. Without `left`, A is in registers."""
    total, type_, _ = types.split(".")
    held, factor = total.replace("f16", "f16x2"), type_.replace("tf32", "f32")
    count, size = columns // (4 if total == "f16" else 2), dtype(factor).itemsize
    lines = [
        ".shared .align 1024 .b8 tile[4096]; .reg .b64 %a, %b; mov.u32 %t0, tile; cvt.u64.u32 %word, %t0;",
        "mad.lo.u32 %t0, %thread, 16, %t0; st.shared.v2.b64 [%t0], {%x0, %x1}; fence.proxy.async; bar.sync 0;",
        "mov.b64 {%t0, %t1}, %x0; mov.b64 {%t2, %t3}, %x1; bfe.u64 %word, %word, 4, 14;",
        *(f"mov.b32 %y{index}, %x2;" for index in range(count)),
    ]
    for name, layout, stride in (("a", left, 256), ("b", right, STRIDE)):
        if layout:
            lines.append(f"or.b64 %{name}, %word, {MODES[layout[0]] << 62 | stride << 28 | LEADING << 12:#x};")
    operands = ["{" + ", ".join(f"%y{index}" for index in range(count)) + "}", "%a" if left else "{%t0, %t1, %t2, %t3}"]
    operands += [
        "%b",
        1,
        *[1, sign] * (total != "s32"),
        *(int(each[1]) for each in (left, right) if each and size == 2),
    ]
    opcode = f"wgmma.mma_async.sync.aligned.m64n{columns}k{32 // size}.{types}"
    lines += [
        f"wgmma.fence.sync.aligned; {opcode} {', '.join(map(str, operands))};",
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
    ]
    numbers = partial(small_numbers, factor)
    Case(
        f"{opcode} of {left or 'registers'} and {right}",
        "\n".join(lines),
        [held] * count,
        ["b64", "b64", held],
        partial(product, factor, columns, left, right, sign, 1 + (total == "f16")),
        capability=90,
        is_specific=True,
        values={0: numbers, 1: numbers, 2: among(-3, 0, 7)},
    )


for transposed in (False, True):
    for width in MODES:
        wgmma("f32.f16.f16", 32, None, (width, transposed))
    wgmma("f32.bf16.bf16", 24, (16, transposed), (16, not transposed), sign=-1)
wgmma("f16.f16.f16", 16, (32, False), (128, False))
for types in ("f32.tf32.tf32", "f32.e4m3.e4m3", "f16.e5m2.e5m2", "s32.s8.s8", "s32.u8.u8"):
    wgmma(types, 8, None, (64, False))
    wgmma(types, 16, (32, False), (16, False))
