"""Integer and bit instructions, against Python's integers."""

import itertools
import operator
from functools import partial

from .case import among, between, scalar

TYPES = ["u16", "s16", "u32", "s32", "u64", "s64"]
RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def clamp(value, type_):
    size = int(type_[1:])
    return (
        max(min(value, 2 ** (size - 1) - 1), -(2 ** (size - 1))) if type_[0] == "s" else max(min(value, 2**size - 1), 0)
    )


def wrap(value, type_):
    size = int(type_[1:])
    return (value + 2 ** (size - 1)) % 2**size - 2 ** (size - 1) if type_[0] == "s" else value % 2**size


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def extracted(type_, a, start, length):
    size, start, length = int(type_[1:]), start & 255, length & 255
    sign = a >> min(start + length - 1, size - 1) & 1 if type_[0] == "s" and length else 0
    return sum((a >> start + i & 1 if i < length and start + i < size else sign) << i for i in range(size))


def inserted(size, a, b, start, length):
    for i in range(length & 255):
        if (at := (start & 255) + i) < size:
            b = b & ~(1 << at) | (a >> i & 1) << at
    return b


def arithmetic(t):
    size, two, three = int(t[1:]), f"{t} {t}", f"{t} {t} {t}"
    for name, function in {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "min": min,
        "max": max,
    }.items():
        scalar(f"{name}.{t}", t, two, function)
    scalar(f"mul.hi.{t}", t, two, lambda a, b: a * b >> size)
    scalar(f"mad.lo.{t}", t, three, lambda a, b, c: a * b + c)
    scalar(f"mad.hi.{t}", t, three, lambda a, b, c: (a * b >> size) + c)
    scalar(f"sad.{t}", t, three, lambda a, b, c: abs(a - b) + c)
    divisors = {
        1: among(1, 2, 3, 7, 255, -1, -2, -7, 2 ** (size - 1), 2 ** (size - 1) - 1)
    }  # PTX does not define x / 0.
    scalar(f"div.{t}", t, two, quotient, values=divisors)
    scalar(f"rem.{t}", t, two, lambda a, b: a - b * quotient(a, b), values=divisors)
    scalar(f"shr.{t}", t, f"{t} u32", lambda a, count: a >> min(count, size))
    body = "".join(f"setp.{name}.{t} %y{index}, %x0, %x1;" for index, name in enumerate(RELATIONS))
    scalar(f"setp.{t}", "pred " * 6, two, lambda a, b: [holds(a, b) for holds in RELATIONS.values()], body)
    if t[0] == "s":
        scalar(f"abs.{t}", t, t, abs)
        scalar(f"neg.{t}", t, t, operator.neg)
    if size < 64:
        wide = f"{t[0]}{2 * size}"
        scalar(f"mul.wide.{t}", wide, two, operator.mul)
        scalar(f"mad.wide.{t}", wide, f"{two} {wide}", lambda a, b, c: a * b + c)
    if size > 16:
        scalar(f"bfe.{t}", t, f"{t} u32 u32", partial(extracted, t), values={1: between(0, 70), 2: between(0, 70)})
        scalar(f"bfind.{t}", "u32", t, lambda a: max(a, ~a).bit_length() - 1)
        scalar(f"bfind.shiftamt.{t}", "u32", t, lambda a: size - max(a, ~a).bit_length() if max(a, ~a) else -1)
    if size == 32:
        short = partial(wrap, type_=f"{t[0]}24")
        scalar(f"mul24.lo.{t}", t, two, lambda a, b: short(a) * short(b))
        scalar(f"mad24.hi.{t}", t, three, lambda a, b, c: (short(a) * short(b) >> 16) + c)
        scalar(f"szext.clamp.{t}", t, f"{t} u32", lambda a, n: wrap(a, f"{t[0]}{min(n, 32)}") if n else 0)
        scalar(f"szext.wrap.{t}", t, f"{t} u32", lambda a, n: wrap(a, f"{t[0]}{n % 32}") if n % 32 else 0)


def bits(size):
    t = f"b{size}"
    for name, function in LOGIC.items():
        scalar(f"{name}.{t}", t, f"{t} {t}", function)
    scalar(f"not.{t}", t, t, operator.invert)
    scalar(f"cnot.{t}", t, t, operator.not_)
    scalar(f"shl.{t}", t, f"{t} u32", lambda a, count: a << min(count, size))
    scalar(f"selp.{t}", t, f"{t} {t} pred", lambda a, b, c: a if c else b)
    if size > 16:
        scalar(f"popc.{t}", "u32", t, int.bit_count)
        scalar(f"clz.{t}", "u32", t, lambda a: size - a.bit_length())
        scalar(f"brev.{t}", t, t, lambda a: int(f"{a:0{size}b}"[::-1], 2))
        places = {2: between(0, 70), 3: between(0, 70)}
        scalar(f"bfi.{t}", t, f"{t} {t} u32 u32", partial(inserted, size), values=places)
        half = f"b{size // 2}"
        scalar(f"pack.{t}", t, f"{half} {half}", lambda a, b: a | b << size // 2, f"mov.{t} %y0, {{%x0, %x1}};")
        scalar(f"unpack.{t}", f"{half} {half}", t, lambda a: (a, a >> size // 2), f"mov.{t} {{%y0, %y1}}, %x0;")


def carries(size):
    """Numbers of three words, the last of which takes only the carry."""
    t = f"u{size}"

    def words(value):
        return value, value >> size, value >> 2 * size

    for name, function in (("add", operator.add), ("sub", operator.sub)):
        body = f"{name}.cc.{t} %y0, %x0, %x1; {name}c.cc.{t} %y1, %x2, %x3; {name}c.{t} %y2, 0, 0;"
        scalar(
            f"{name}c.{t}",
            f"{t} " * 3,
            f"{t} " * 4,
            lambda a, b, c, d, f=function: words(f(a + (c << size), b + (d << size))),
            body,
        )
    body = f"mad.lo.cc.{t} %y0, %x0, %x1, %x2; madc.hi.cc.{t} %y1, %x0, %x1, %x3; addc.{t} %y2, 0, 0;"
    scalar(f"madc.{t}", f"{t} " * 3, f"{t} " * 4, lambda a, b, c, d: words(a * b + c + (d << size)), body)


def conversion(target, source):
    held = target[0] + "16" if target[1:] == "8" else target  # There are no registers of 8 bits.
    scalar(f"cvt.{target}.{source}", held, source, lambda a: wrap(a, target))
    if any(clamp(a, target) != a for a in (clamp(-(2**64), source), clamp(2**64, source))):
        scalar(f"cvt.sat.{target}.{source}", held, source, lambda a: clamp(a, target))


def permuted(picks, a, b, c):
    source = (a | b << 32).to_bytes(8, "little")
    chosen = [
        (255 if source[pick & 7] > 127 else 0) if pick & 8 else source[pick] for pick in (picks(c, i) for i in range(4))
    ]
    return int.from_bytes(bytes(chosen), "little")


def dot(left, right, skipped, a, b, c):
    pieces = 32 // int(left[1:])
    return c + sum(wrap(a >> i * int(left[1:]), left) * wrap(b >> 8 * (i + skipped), right) for i in range(pieces))


def gaps(type_, a, b):
    return [abs(wrap(a >> at, type_) - wrap(b >> at, type_)) for at in (0, 8, 16, 24)]


def nth_set_bit(mask, base, offset):
    places = [
        at for at in (range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]) if mask >> at & 1
    ]
    return [*places, *[-1] * 32][max(abs(offset) - 1, 0)]


for type_ in TYPES:
    arithmetic(type_)
for size in (16, 32, 64):
    bits(size)
for size in (32, 64):
    carries(size)
for pair in itertools.permutations(["u8", "s8", "u16", "s32", "u32", "s64", "u64"], 2):
    conversion(*pair)
for name, function in LOGIC.items():
    scalar(f"{name}.pred", "pred", "pred pred", function)
    body = f"setp.lo.{name}.u32 %y0|%y1, %x0, %x1, !%x2;"
    scalar(
        f"setp.{name}",
        "pred pred",
        "u32 u32 pred",
        lambda a, b, c, f=function: (f(a < b, not c), f(a >= b, not c)),
        body,
    )
PICKS = {
    "": lambda c, i: c >> 4 * i & 15,
    ".f4e": lambda c, i: c % 4 + i,
    ".b4e": lambda c, i: (c % 4 - i) % 8,
    ".rc8": lambda c, i: c % 4,
    ".ecl": lambda c, i: max(c % 4, i),
    ".ecr": lambda c, i: min(c % 4, i),
    ".rc16": lambda c, i: c % 2 * 2 + i % 2,
}
for mode, picks in PICKS.items():
    scalar(f"prmt.b32{mode}", "b32", "b32 b32 b32", partial(permuted, picks))
for left, right in itertools.product("us", repeat=2):
    types = f"{left}32.{right}32"
    scalar(f"dp4a.{types}", "s32", "u32 u32 s32", partial(dot, f"{left}8", f"{right}8", 0))
    scalar(f"dp2a.hi.{types}", "s32", "u32 u32 s32", partial(dot, f"{left}16", f"{right}8", 2))

WORDS = "b32 b32 b32"
scalar("vabsdiff4.u32.u32.u32", "u32", WORDS, lambda a, b, _: int.from_bytes(bytes(gaps("u8", a, b)), "little"))
scalar("vabsdiff4.s32.s32.s32.add", "s32", WORDS, lambda a, b, c: sum(gaps("s8", a, b)) + c)
scalar("not.pred", "pred", "pred", operator.not_)
scalar("add.sat.s32", "s32", "s32 s32", lambda a, b: clamp(a + b, "s32"))
scalar("sub.sat.s32", "s32", "s32 s32", lambda a, b: clamp(a - b, "s32"))
scalar("mad.hi.sat.s32", "s32", "s32 s32 s32", lambda a, b, c: clamp((a * b >> 32) + c, "s32"))
scalar("shf.l.wrap.b32", "b32", WORDS, lambda a, b, c: (a | b << 32) << c % 32 >> 32)
scalar("shf.l.clamp.b32", "b32", WORDS, lambda a, b, c: (a | b << 32) << min(c, 32) >> 32)
scalar("shf.r.wrap.b32", "b32", WORDS, lambda a, b, c: (a | b << 32) >> c % 32)
scalar("shf.r.clamp.b32", "b32", WORDS, lambda a, b, c: (a | b << 32) >> min(c, 32))
scalar(
    "lop3.b32", "b32", WORDS, lambda a, b, c: a & b | ~c, f"lop3.b32 %y0, %x0, %x1, %x2, {(0xF0 & 0xCC | ~0xAA) & 255};"
)
scalar("bmsk.clamp.b32", "b32", "b32 b32", lambda a, b: 2 ** min(b, 32) - 1 << min(a, 32))
scalar("bmsk.wrap.b32", "b32", "b32 b32", lambda a, b: 2 ** (b % 32) - 1 << a % 32)
scalar("fns.b32", "b32", "b32 u32 s32", nth_set_bit, values={1: between(0, 31), 2: between(-6, 6)})
scalar("slct.b32.s32", "b32", "b32 b32 s32", lambda a, b, c: a if c >= 0 else b)
scalar("set.lt.u32.s32", "u32", "s32 s32", lambda a, b: -(a < b))
scalar("set.ge.f32.u64", "f32", "u64 u64", lambda a, b: float(a >= b))
scalar("cvt.pack.sat.s16.s32", "b32", "s32 s32", lambda a, b: clamp(a, "s16") << 16 | clamp(b, "s16") & 0xFFFF)
scalar("cvt.pack.sat.u8.s32.b32", "b32", "s32 s32 b32", lambda a, b, c: c << 16 | clamp(a, "u8") << 8 | clamp(b, "u8"))
scalar("add.s16x2", "s16x2", "s16x2 s16x2", operator.add, capability=90)
scalar("min.u16x2", "u16x2", "u16x2 u16x2", min, capability=90)
scalar("max.relu.s16x2", "s16x2", "s16x2 s16x2", lambda a, b: max(a, b, 0), capability=90)
scalar("min.relu.s32", "s32", "s32 s32", lambda a, b: max(min(a, b), 0), capability=90)
scalar(
    "guard",
    "u32",
    "pred",
    lambda p: 1 if p else 2,
    "mov.u32 %y0, 0; @%x0 add.u32 %y0, %y0, 1; @!%x0 add.u32 %y0, %y0, 2;",
)
scalar(
    "bra",
    "u32",
    "u32",
    lambda n: sum(range(n + 1)),
    "mov.u32 %y0, 0; AGAIN: add.u32 %y0, %y0, %x0; setp.ne.u32 %p, %x0, 0; sub.u32 %x0, %x0, 1; @%p bra AGAIN;",
    values={0: between(0, 600)},
)
scalar(
    "brx.idx",
    "u32",
    "u32",
    lambda n: 3 - n,
    (
        "mov.u32 %y0, 0; WAYS: .branchtargets A, B, C; brx.idx %x0, WAYS; A: add.u32 %y0, %y0, 1; "
        "B: add.u32 %y0, %y0, 1; C: add.u32 %y0, %y0, 1;"
    ),
    values={0: between(0, 2)},
)
