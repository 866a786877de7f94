"""What the compiler knows about a machine."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .errors import FusileError

_KIB = 1024


@dataclass(frozen=True)
class Target:
    """A CPU or a GPU to compile for. Kernels derive their tile sizes from it."""

    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    missing: frozenset[str] = frozenset()  # Features to leave unused, even if the CPU's name implies them.
    l1_bytes: int = 32 * _KIB
    l2_bytes: int = 512 * _KIB
    is_gpu: bool = False
    capability: int = 0  # A GPU's compute capability, as in 86 for sm_86.
    shared_bytes: int = 0  # The most shared memory that one block of a GPU can have.
    multiprocessors: int = 0  # A GPU's. A persistent kernel launches a block for each.

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        if "avx512f" in self.features:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def converts_float16(self) -> bool:
        """Whether there are instructions between float16 and float32."""
        return not self.is_x86 or "f16c" in self.features

    def lanes(self, itemsize: int) -> int:
        """How many elements of this size fill a vector register."""
        return self.vector_bytes // itemsize


_X86 = "x86_64-unknown-linux-gnu"
_V3 = frozenset({"avx", "avx2", "fma", "f16c", "bmi", "bmi2"})
_V4 = _V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}


def _gpu(name: str, shared_kib: int, multiprocessors: int) -> Target:
    """The count of multiprocessors is that of a typical GPU of the kind."""
    capability = int(name.removeprefix("sm_").removesuffix("a"))
    features = frozenset({"ptx81" if capability <= 90 else "ptx87"})
    return Target(
        name,
        "nvptx64-nvidia-cuda",
        name,
        features,
        is_gpu=True,
        capability=capability,
        shared_bytes=shared_kib * _KIB,
        multiprocessors=multiprocessors,
    )


NAMED_TARGETS = {
    target.name: target
    for target in (
        Target("x86-64", _X86, "x86-64", frozenset(), l2_bytes=256 * _KIB),
        Target("x86-64-v3", _X86, "x86-64-v3", _V3),
        Target("x86-64-v4", _X86, "x86-64-v4", _V4, l2_bytes=1024 * _KIB),
        Target("aarch64", "aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}), l1_bytes=64 * _KIB),
        _gpu("sm_80", 163, 108),
        _gpu("sm_87", 163, 16),
        _gpu("sm_86", 99, 84),
        _gpu("sm_89", 99, 128),
        _gpu("sm_120", 99, 170),
        *(_gpu(name, 227, 132) for name in ("sm_90", "sm_90a")),
        *(_gpu(name, 227, 148) for name in ("sm_100", "sm_100a")),
    )
}

GPU_TARGET_NAMES = tuple(name for name, target in NAMED_TARGETS.items() if target.is_gpu)


def named_target(name: str) -> Target:
    if name not in NAMED_TARGETS:
        raise FusileError(f"unknown target {name!r}; the targets are host, {', '.join(NAMED_TARGETS)}")
    return NAMED_TARGETS[name]


def baseline_of(cpu: Target) -> Target:
    """The target whose code every CPU of this one's architecture runs."""
    return NAMED_TARGETS["x86-64" if cpu.is_x86 else "aarch64"]


def gpu_target(capability: int, shared_bytes: int, multiprocessors: int, name: str | None = None) -> Target:
    """The target for a GPU that a driver describes: the named one, or else the latest that later GPUs run too."""
    known = [each for each in NAMED_TARGETS.values() if 0 < each.capability <= capability and each.name[-1] != "a"]
    if not known:
        raise FusileError(f"this GPU is sm_{capability}, but Fusile needs sm_80 (Ampere) or later")
    target = max(known, key=lambda each: each.capability) if name is None else NAMED_TARGETS[name]
    if target not in known and target.capability != capability:
        which = "only on" if target.name.endswith("a") else "on GPUs from"
        raise FusileError(f"this GPU is sm_{capability}, but code for {name} runs {which} sm_{target.capability}")
    return replace(target, shared_bytes=shared_bytes, multiprocessors=multiprocessors)
