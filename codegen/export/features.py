"""The CPU features that a library looks for before it runs: those that LLVM uses without being asked to."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from ...base.target import Target


class Feature(NamedTuple):
    """`struct feature` in library.h."""

    name: str
    leaf: int
    subleaf: int
    word: int
    bit: int
    saved_state: int


def _bits(leaf: int, subleaf: int, word: int, saved_state: int, bits: dict[str, int]) -> list[Feature]:
    return [Feature(name, leaf, subleaf, word, bit, saved_state) for name, bit in bits.items()]


_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM, _APX = 0x6, 0xE6, 1 << 19  # Bits of XCR0: the registers that the system saves.
_X86 = [
    *_bits(1, 0, _ECX, 0, {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}),
    *_bits(1, 0, _ECX, _YMM, {"fma": 12, "avx": 28, "f16c": 29}),
    *_bits(7, 0, _EBX, 0, {"bmi": 3, "bmi2": 8}),
    *_bits(7, 0, _EBX, _YMM, {"avx2": 5}),
    *_bits(7, 0, _EBX, _ZMM, {"avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512cd": 28}),
    *_bits(7, 0, _EBX, _ZMM, {"avx512bw": 30, "avx512vl": 31}),
    *_bits(7, 0, _ECX, 0, {"gfni": 8}),
    *_bits(7, 0, _ECX, _ZMM, {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11, "avx512bitalg": 12}),
    *_bits(7, 0, _ECX, _ZMM, {"avx512vpopcntdq": 14}),
    *_bits(7, 0, _EDX, _ZMM, {"avx512fp16": 23}),
    *_bits(7, 1, _EAX, _YMM, {"avxvnni": 4, "avxifma": 23}),
    *_bits(7, 1, _EAX, _ZMM, {"avx512bf16": 5}),
    *_bits(7, 1, _EDX, _YMM, {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10}),
    *_bits(7, 1, _EDX, _APX, {"egpr": 21}),
    *_bits(0x80000001, 0, _ECX, 0, {"lzcnt": 5}),
]
_IMPLIED_BY_V3 = {"sse3", "ssse3", "sse4.1", "sse4.2", "movbe", "popcnt", "lzcnt"}
_IMPLIED = {"x86-64-v3": _IMPLIED_BY_V3, "x86-64-v4": {*_IMPLIED_BY_V3, "avx512cd"}}

_HWCAP, _HWCAP2 = 16, 26
_AARCH64 = [
    *_bits(_HWCAP, 0, 0, 0, {"atomics": 8, "asimdhp": 10, "asimdrdm": 12, "fcma": 14, "lrcpc": 15, "sha3": 17}),
    *_bits(_HWCAP, 0, 0, 0, {"asimddp": 20, "sve": 22, "asimdfhm": 23, "ilrcpc": 26}),
    *_bits(_HWCAP2, 0, 0, 0, {"sve2": 1, "frint": 8, "i8mm": 13, "bf16": 14}),
]


def needed_features(cpu: Target) -> list[Feature]:
    if cpu.is_x86:
        return [each for each in _X86 if each.name in cpu.features | _IMPLIED.get(cpu.cpu, set())]
    if cpu.name != "host":
        return []
    # LLVM takes most of an Arm CPU's features from its name, so ask the kernel what this one has.
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return [each for each in _AARCH64 if getauxval(each.leaf) >> each.bit & 1]
