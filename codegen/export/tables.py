"""The files that tell the library's C code about one model. `library.h` declares what they define."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Sequence
from typing import Any

from ...base import abi, limits
from ...base.dtypes import DType
from ...base.exported import DESCRIPTION_SECTION, WEIGHTS_HEADER, WEIGHTS_SECTION, Description, ExportedPort
from ...base.target import Target
from .features import needed_features
from .header import PUBLIC_NAMES

DESCRIPTION_FILE, WEIGHTS_FILE, PTX_FILE = "description.json", "weights", "kernels.ptx"

_C_TYPES = {ctypes.c_void_p: "void *", ctypes.c_int64: "int64_t ", ctypes.c_int32: "int32_t ", ctypes.c_char: "char "}
_LIMITS = ("ALIGNMENT", "GPU_ALIGNMENT", "GPU_SCRATCH_THREADS", "MAX_TENSOR_BYTES", "MAX_THREADS")


def generated_h(description: Description, target: Target, constant_count: int, kernel_count: int) -> str:
    """Sizes and names, and the structures of `base.abi`."""
    values: dict[str, int | str] = {
        "PUBLIC(name)": f"{description.prefix}_##name",
        "PREFIX": _string(description.prefix),
        "TARGET": _string(f"the CPU {target.cpu}" if target.name == "host" else target.name),
        "IS_GPU": int(target.is_gpu),
        "CAPABILITY": target.capability,
        "RUNS_ON_LATER_GPUS": int(not target.name.endswith("a")),
        "INPUT_COUNT": len(description.inputs),
        "OUTPUT_COUNT": len(description.outputs),
        "CONSTANT_COUNT": constant_count,
        "KERNEL_COUNT": kernel_count,
        "SERVICES_VERSION": abi.SERVICES_VERSION,
        **{f"OUTPUTS_{mode.name}": mode.value for mode in abi.OutputMode},
        **{name: getattr(limits, name) for name in _LIMITS},
    }
    if description.weights_file is not None:
        values["WEIGHTS_FILE"] = _string(os.fsencode(description.weights_file))
    lines = [f"#define {name} {value}" for name, value in values.items()]
    return "\n".join([*lines, *map(_struct, (abi.Services, abi.Cell, abi.CallState, abi.PoolQueue, abi.Pool)), ""])


def tables_c(
    description: Description, cpu: Target, weights_header: bytes, offsets: Sequence[int], kernel_names: Sequence[str]
) -> str:
    ports = [_port("input", each) for each in description.inputs]
    ports += [_port("output", each) for each in description.outputs]
    features = [_braced([_string(name), *place]) for name, *place in needed_features(cpu)]
    magic, version, size, fingerprint = WEIGHTS_HEADER.unpack(weights_header)
    definitions = {
        "const struct port ports[]": [*ports, "{0}"],
        "const struct feature needed_features[]": [*features, "{0}"],
        "const uint64_t constant_offsets[]": [*offsets, 0],
        "const char *const kernel_names[]": [*map(_string, kernel_names), 0],
        "const struct weights_header expected_weights": [_braced(magic), version, size, _braced(fingerprint), "{0}"],
    }
    return '#include "library.h"\n' + "".join(f"{name} = {_braced(items)};\n" for name, items in definitions.items())


def data_s(description: Description) -> str:
    """Assembly that takes in whole files, which is many times faster than compiling their bytes."""
    parts = [(DESCRIPTION_SECTION, f"{description.prefix}_description", DESCRIPTION_FILE)]
    parts += [(WEIGHTS_SECTION, "linked_weights", WEIGHTS_FILE)] * (description.weights_file is None)
    parts += [(".rodata", "ptx", PTX_FILE)] * (description.device == "cuda")
    return "".join(
        f'.section {section}, "a"\n.balign {limits.ALIGNMENT}\n.globl {symbol}\n.type {symbol}, %object\n'
        f'{symbol}:\n.incbin "{file}"\n.byte 0\n.size {symbol}, . - {symbol}\n'
        for section, symbol, file in parts
    )


def version_script(prefix: str) -> str:
    """All else stays inside the library, so that several can be in one process."""
    return f"{{ global: {' '.join(f'{prefix}_{name};' for name in PUBLIC_NAMES)} local: *; }};\n"


def _port(kind: str, port: ExportedPort) -> str:
    title, is_written = _string(f"{kind} {port.name!r}"), int(kind == "output" or port.is_buffer)
    default = port.default_offset or 0, _braced(port.default_shape or [0])
    return _braced([title, port.dtype, len(port.shape), DType(port.dtype).itemsize, is_written, *default])


def _struct(structure: Any) -> str:
    def member(name: str, kind: Any) -> str:
        if issubclass(kind, ctypes.Array):
            return member(f"{name}[{kind._length_}]", kind._type_)
        return f"{_C_TYPES.get(kind) or f'struct {kind.__name__} '}{name};"

    return f"struct {structure.__name__} {{ {' '.join(member(*field) for field in structure._fields_)} }};"


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _string(text: str | bytes) -> str:
    encoded = text.encode() if isinstance(text, str) else text
    return '"' + "".join(f"\\{byte:03o}" for byte in encoded) + '"'
