"""Loads, stores, atomics and asynchronous copies. %own is the address of 16 bytes of shared memory for each thread."""

import operator
from functools import partial

import numpy as np

from .case import THREADS, Case, among, between, scalar
from .floats import exactly
from .integers import LOGIC, wrap
from .numbers import flushed, width

# For each way to address memory, the instructions that come first, the modifier and the address.
PLACES = {
    "global": ("", ".global", "[%out]"),
    "shared": ("", ".shared", "[%own]"),
    "local": ("", ".local", "[private]"),
    "generic global": ("cvta.global.u64 %address, %out;", "", "[%address]"),
    "generic shared": ("cvt.u64.u32 %address, %own; cvta.shared.u64 %address, %address;", "", "[%address]"),
    "generic local": ("cvta.local.u64 %address, private;", "", "[%address]"),
}
NARROW = ["u8", "s8", "u16", "s16", "u32", "s32"]

for name, (first, space, at) in PLACES.items():
    loads = "".join(f"ld{space}.{type_} %y{index}, {at};" for index, type_ in enumerate(NARROW))
    scalar(
        f"ld {name}",
        "s64 " * 6,
        "b64",
        lambda a: [wrap(a, type_) for type_ in NARROW],
        f"{first} st{space}.b64 {at}, %x0; {loads}",
    )
    body = (
        f"{first} st{space}.v4.b32 {at}, {{%x0, %x1, %x2, %x3}}; st{space}.b8 {at}, %x1; "
        f"ld{space}.v2.b64 {{%y0, %y1}}, {at};"
    )
    scalar(
        f"vectors {name}", "b64 b64", "b32 " * 4, lambda a, b, c, d: (a & ~255 | b & 255 | b << 32, c | d << 32), body
    )
    if not space:
        spaces = ["global", "shared", "local"]
        body = first + "".join(f"isspacep.{each} %y{index}, %address;" for index, each in enumerate(spaces))
        scalar(f"isspacep {name}", "pred " * 3, "b32", lambda _, n=name, s=spaces: [each in n for each in s], body)

for name, body in {
    "ld.global.nc": "ld.global.nc.L1::no_allocate.L2::128B.b64 %y0, [%in];",
    "ldu": (
        "ld.param.u64 %address, [inputs]; cvta.to.global.u64 %address, %address; "
        "ldu.global.b64 %word, [%address]; ld.global.b64 %y0, [%address]; xor.b64 %y0, %y0, %word; "
        "xor.b64 %y0, %y0, %x0;"
    ),
    "createpolicy": (
        "createpolicy.fractional.L2::evict_last.b64 %word, 1.0; ld.global.L2::cache_hint.b64 %y0, [%in], %word;"
    ),
    "prefetch": "prefetch.global.L2 [%in]; prefetchu.L1 [%in]; nanosleep.u32 20; mov.b64 %y0, %x0;",
    "volatile": "st.volatile.shared.b64 [%own], %x0; membar.cta; ld.volatile.shared.b64 %y0, [%own];",
    "acquire": "st.release.gpu.global.b64 [%out], %x0; fence.acq_rel.sys; ld.acquire.gpu.global.b64 %y0, [%out];",
}.items():
    scalar(name, "b64", "b64", int, body)

scalar("griddepcontrol", "b64", "b64", int, "griddepcontrol.wait; mov.b64 %y0, %x0;", capability=90)

UPDATES = {
    **{f"{name}.{t}": function for name, function in LOGIC.items() for t in ("b32", "b64")},
    **{f"{choose.__name__}.{t}": choose for choose in (min, max) for t in ("u32", "s32", "u64", "s64")},
    **{f"add.{t}": operator.add for t in ("u32", "s32", "u64")},
    **{f"add.noftz.{t}": partial(exactly, "add", t, "rn") for t in ("f16", "f16x2", "bf16", "bf16x2")},
    **{f"add.{t}": partial(exactly, "add", t, "rn") for t in ("f32", "f64")},
    **{f"exch.{t}": lambda old, new: new for t in ("b32", "b64")},
    "inc.u32": lambda old, limit: 0 if old >= limit else old + 1,
    "dec.u32": lambda old, limit: limit if old == 0 or old > limit else old - 1,
}


def atomic(name, space, update, function):
    type_, at = update.rpartition(".")[2], PLACES[space][2]
    bits, opcode = f"b{width(type_)}", f"{name}.{space}.{update}"
    middle = f"{opcode} %y0, {at}, %x1;" if name == "atom" else f"mov.{bits} %y0, %x0; {opcode} {at}, %x1;"
    body = f"st.{space}.{bits} {at}, %x0; {middle} ld.{space}.{bits} %y1, {at};"
    scalar(
        opcode,
        f"{type_} " * 2,
        f"{type_} " * 2,
        lambda a, b: (a, function(a, b)),
        body,
        capability=90 if "bf16" in update else 80,
    )


def flushing_add(a, b):
    return flushed(exactly("add", "f32", "rn", flushed(a, "f32"), flushed(b, "f32")), "f32")


for update, function in UPDATES.items():
    atomic("atom", "global", update, flushing_add if update == "add.f32" else function)
for update in ("add.f32", "add.u32", "max.s32", "or.b32"):
    atomic("red", "shared", update, UPDATES[update])
for t in ("b16", "b32", "b64"):
    body = (
        f"st.global.{t} [%out], %x0; atom.acq_rel.gpu.global.cas.{t} %y0, [%out], %x1, %x2; ld.global.{t} %y1, [%out];"
    )
    scalar(f"atom.cas.{t}", f"{t} {t}", f"{t} " * 3, lambda a, b, c: (a, c if a == b else a), body)
body = (
    "st.global.v2.b32 [%out], {%x0, %x1}; red.global.add.v2.f32 [%out], {%x1, %x1}; "
    "ld.global.v2.b32 {%y0, %y1}, [%out];"
)
scalar("red.v2.f32", "f32 f32", "f32 f32", lambda a, b: (flushing_add(a, b), flushing_add(b, b)), body, capability=90)
body = (
    "st.shared.b32 [%own], 0; bar.sync 0; atom.shared.add.u32 %t0, [scratch], %x0; bar.sync 0; "
    "ld.shared.b32 %y0, [scratch];"
)
Case("atom by all", body, ["u32"], ["u32"], lambda x: [[x.sum()] * THREADS])

READ_BACK = "ld.shared.v2.b64 {%y0, %y1}, [%own];"
FILL = "st.shared.v2.b64 [%own], {-1, -1};"


def copied(size, kept, a, b):
    data = (a | b << 64) % 2 ** (8 * kept) | -1 << 8 * size
    return data, data >> 64


for size in (4, 8, 16):
    copy = f"{FILL} cp.async.{'cg' if size == 16 else 'ca'}.shared.global [%own], [%in], {size}"
    scalar(
        f"cp.async {size}", "b64 b64", "b64 b64", partial(copied, size, size), f"{copy}; cp.async.wait_all; {READ_BACK}"
    )
    body = f"{copy}, %x2; cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1; {READ_BACK}"
    scalar(
        f"cp.async {size} of fewer",
        "b64 b64",
        "b64 b64 u32 u32",
        lambda a, b, n, _, s=size: copied(s, n, a, b),
        body,
        values={2: between(0, size)},
    )
body = f"cp.async.ca.shared.global [%own], [%in], 16, %x2; cp.async.wait_all; {READ_BACK}"
scalar(
    "cp.async ignoring",
    "b64 b64",
    "b64 b64 pred u32",
    lambda a, b, ignores, _: (0, 0) if ignores else (a, b),
    body,
    values={2: among(0, 1)},
)
Case(
    "bar.sync",
    (
        "st.shared.b32 [%own], %x0; bar.sync 0; xor.b32 %t0, %thread, 255; mov.u32 %t1, scratch; "
        "mad.lo.u32 %t0, %t0, 16, %t1; ld.shared.b32 %y0, [%t0];"
    ),
    ["b32"],
    ["b32"],
    lambda x: [np.flip(x)],
)
