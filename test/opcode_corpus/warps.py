"""Instructions of whole warps and blocks, against NumPy."""

from functools import partial

import numpy as np

from .case import THREADS, Case, among, between, uniform
from .numbers import FLOATS

LANE = np.arange(32)
WARPS = THREADS // 32


def per_warp(name, body, outputs, inputs, function, **options):
    """`function` takes a value for each lane, and gives one for each lane or one for all."""

    def reference(*columns):
        results = [function(*(column.reshape(WARPS, 32)[warp] for column in columns)) for warp in range(WARPS)]
        return [np.concatenate([np.broadcast_to(each, 32) for each in column]) for column in zip(*results, strict=True)]

    Case(name, body, outputs.split(), inputs.split(), reference, **options)


def mask(lanes):
    return (np.asarray(lanes, np.int64) << LANE).sum(axis=-1)


def in_some_warps(rng, size):
    """Truth values, all false in one warp and all true in another."""
    return np.concatenate([[0] * 32, [1] * 32, rng.integers(0, 2, size - 64)])


def shuffled(mode, width, x, step):
    """As CUDA's __shfl_sync and its kin are described, for groups of `width` lanes."""
    first, step = LANE // width * width, step.astype(int)
    source = {"idx": first + step % width, "up": LANE - step, "down": LANE + step, "bfly": LANE ^ step}[mode]
    is_valid = source >= first if mode == "up" else source < first + width
    return x[np.where(is_valid, source, LANE)], is_valid


for mode in ("idx", "up", "down", "bfly"):
    for width in (32, 8):
        body = f"shfl.sync.{mode}.b32 %y0|%y1, %x0, %x1, {32 - width << 8 | (0 if mode == 'up' else 31)}, -1;"
        per_warp(
            f"shfl.{mode} {width}",
            body,
            "b32 pred",
            "b32 u32",
            partial(shuffled, mode, width),
            values={1: between(0, 31)},
        )

VOTES = {"values": {0: in_some_warps}}
body = (
    "vote.sync.all.pred %y0, %x0, -1; vote.sync.any.pred %y1, !%x0, -1; vote.sync.uni.pred %y2, %x0, -1; "
    "vote.sync.ballot.b32 %y3, %x0, -1;"
)
per_warp(
    "vote", body, "pred pred pred b32", "pred", lambda p: (p.all(), not p.all(), len(set(p)) == 1, mask(p)), **VOTES
)
for t in ("b32", "b64"):
    per_warp(
        f"match.any.{t}",
        f"match.any.sync.{t} %y0, %x0, -1;",
        "b32",
        t,
        lambda x: [mask(x[:, None] == x)],
        values={0: between(0, 5)},
    )
per_warp(
    "match.all",
    "match.all.sync.b32 %y0|%y1, %x0, -1;",
    "b32 pred",
    "b32",
    lambda x: (-(len(set(x)) == 1), len(set(x)) == 1),
    **VOTES,
)
for name, function in {
    "add.s32": np.add,
    "min.s32": np.minimum,
    "max.u32": np.maximum,
    "and.b32": np.bitwise_and,
    "or.b32": np.bitwise_or,
    "xor.b32": np.bitwise_xor,
}.items():
    per_warp(
        f"redux.{name}", f"redux.sync.{name} %y0, %x0, -1;", name[-3:], name[-3:], lambda x, f=function: [f.reduce(x)]
    )
body = "vote.sync.ballot.b32 %t1, %x0, -1; mov.b32 %y0, 0; @%x0 redux.sync.add.u32 %y0, %x1, %t1;"
per_warp("redux of some lanes", body, "u32", "pred u32", lambda p, x: [p * x[p > 0].sum()], **VOTES)
per_warp("activemask", "bar.warp.sync -1; activemask.b32 %y0;", "b32", "b32", lambda _: [-1])
per_warp("elect", "elect.sync %y0|%y1, -1;", "u32 pred", "b32", lambda _: (0, LANE == 0), capability=90)
body = "".join(
    f"mov.u32 %y{index}, %{name};"
    for index, name in enumerate(["laneid", *(f"lanemask_{r}" for r in ("eq", "lt", "le", "gt", "ge"))])
)
RELATIONS = (np.equal, np.less, np.less_equal, np.greater, np.greater_equal)
per_warp(
    "lane registers",
    body,
    "u32 " * 6,
    "b32",
    lambda _: [LANE, *(mask(holds(LANE, LANE[:, None])) for holds in RELATIONS)],
)

body = "bar.red.popc.u32 %y0, 0, %x0; bar.red.and.pred %y1, 1, %x0; barrier.red.or.pred %y2, 2, %x0;"
Case(
    "bar.red",
    body,
    ["u32", "pred", "pred"],
    ["pred"],
    lambda p: [[each] * THREADS for each in (p.sum(), p.all(), p.any())],
)
body = "shr.u32 %t1, %thread, 6; add.u32 %t1, %t1, 1; barrier.red.popc.aligned.u32 %y0, %t1, 64, %x0;"
Case("named barriers", body, ["u32"], ["pred"], lambda p: [p.reshape(-1, 64).sum(axis=1).repeat(64)])
body = """setp.lt.u32 %p, %thread, 128; mov.b32 %y0, %x0; @%p st.shared.b32 [%own], %x0; @%p bar.arrive 1, 256;
@!%p bar.sync 1, 256; @!%p ld.shared.b32 %y0, [%own+-2048];"""
Case("bar.arrive", body, ["b32"], ["b32"], lambda x: [np.tile(x[:128, 0], 2)])


def registers(letter, start, stop):
    return "{" + ", ".join(f"%{letter}{index}" for index in range(start, stop)) + "}"


def matrices(columns, is_transposed):
    """In the registers of a warp, an 8x8 matrix is in row-major order. Gives [warp, matrix, row, column]."""
    stacked = np.stack([column.reshape(WARPS, 8, -1) for column in columns], axis=1)
    return stacked.swapaxes(2, 3) if is_transposed else stacked


def loaded(count, is_transposed, *words):
    rows = np.hstack(words).reshape(WARPS, 4, 8, 8)
    return [(rows.swapaxes(2, 3) if is_transposed else rows)[:, index] for index in range(count)]


def stored(is_transposed, *fragments):
    return matrices(fragments, is_transposed).reshape(THREADS, 4, 2).swapaxes(0, 1)


for trans in ("", ".trans"):
    for count in (1, 2, 4):
        opcode = f"ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16"
        body = (
            f"st.shared.v4.b32 [%own], {registers('x', 0, 4)}; bar.warp.sync -1; "
            f"{opcode} {registers('y', 0, count)}, [%own];"
        )
        Case(opcode, body, ["u16x2"] * count, ["u16x2"] * 4, partial(loaded, count, trans))
    opcode = f"stmatrix.sync.aligned.m8n8.x4{trans}.shared.b16"
    body = (
        f"{opcode} [%own], {registers('x', 0, 4)}; bar.warp.sync -1; ld.shared.v4.b32 {registers('y', 0, 4)}, [%own];"
    )
    Case(opcode, body, ["u16x2"] * 4, ["u16x2"] * 4, partial(stored, trans), 90)
Case(
    "movmatrix",
    "movmatrix.sync.aligned.m8n8.trans.b16 %y0, %x0;",
    ["u16x2"],
    ["u16x2"],
    lambda x: [matrices([x], True)],
)


def multiplied(halves, steps, types, *columns):
    """A's fragments go down and then across. B's hold its transpose."""
    a, b, c = columns[: halves * steps], columns[halves * steps :][:steps], columns[(halves + 1) * steps :]
    if types[1][1:] == "8":
        a, b = (
            [each.view(np.int8 if t == "s8" else np.uint8).astype(np.int64) for each in x]
            for x, t in ((a, types[1]), (b, types[2]))
        )
    elif types[1] == "tf32":
        a, b = (
            [(each.astype(np.float32).view(np.int32) & -8192).view(np.float32).astype(float) for each in x]
            for x in (a, b)
        )
    left = np.block([[each.reshape(WARPS, 8, -1) for each in a[half::halves]] for half in range(halves)])
    right = np.block([each.reshape(WARPS, 8, -1) for each in b])
    product = (left @ right.swapaxes(1, 2)).reshape(WARPS, halves, 32, 2).swapaxes(1, 2).reshape(THREADS, -1)
    return np.hsplit(product + np.hstack(c), len(c))


for shape, types in [
    ("m16n8k16", "f32.f16.f16.f32"),
    ("m16n8k16", "f32.bf16.bf16.f32"),
    ("m16n8k16", "f16.f16.f16.f16"),
    ("m16n8k8", "f32.f16.f16.f32"),
    ("m16n8k8", "f32.bf16.bf16.f32"),
    ("m16n8k8", "f32.tf32.tf32.f32"),
    ("m16n8k4", "f32.tf32.tf32.f32"),
    ("m16n8k32", "s32.s8.s8.s32"),
    ("m16n8k16", "s32.u8.s8.s32"),
    ("m8n8k16", "s32.s8.u8.s32"),
]:
    total, factor, *_ = names = types.split(".")
    held, per_register = {"f16": ("f16x2", 2), "bf16": ("bf16x2", 2), "tf32": ("f32", 1)}.get(factor, ("b32", 4))
    halves, steps = int(shape[1:].partition("n")[0]) // 8, int(shape.partition("k")[2]) // (4 * per_register)
    sums = ["f16x2"] * halves if total == "f16" else [total] * 2 * halves
    ends = [0, halves * steps, (halves + 1) * steps, (halves + 1) * steps + len(sums)]
    opcode = f"mma.sync.aligned.{shape}.row.col.{types}"
    body = (
        f"{opcode} {registers('y', 0, len(sums))}, {', '.join(registers('x', *ends[at : at + 2]) for at in range(3))};"
    )
    values = dict.fromkeys(range(ends[3]), between(-(2**31), 2**31 - 1) if total == "s32" else uniform(-1, 1))
    atol = {"s32": 0, "f32": 2**-19, "f16": 2**-8}[total]  # A GPU truncates each sum, which here is below 8.
    Case(
        opcode, body, sums, [held] * ends[2] + sums, partial(multiplied, halves, steps, names), atol=atol, values=values
    )


def of_bytes(*columns):
    factors = [
        each.astype(np.uint32).view(FLOATS["e4m3" if at < 4 else "e5m2"]).astype(float)
        for at, each in enumerate(columns[:6])
    ]
    return multiplied(2, 2, ["f32"] * 4, *factors, *columns[6:])


OPCODE = "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32"
body = f"{OPCODE} {registers('y', 0, 4)}, {registers('x', 0, 4)}, {registers('x', 4, 6)}, {registers('x', 6, 10)};"
values = dict.fromkeys(range(6), among(0x38C04000, 0xC0384000, 0x40B800C0)) | dict.fromkeys(
    range(6, 10), between(-9, 9)
)
Case(OPCODE, body, ["f32"] * 4, ["b32"] * 6 + ["f32"] * 4, of_bytes, 89, values=values)
