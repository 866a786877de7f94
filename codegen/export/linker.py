"""Building a shared library with the system's C compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...base.errors import FusileError
from ...base.exported import Description
from ...base.target import Target
from ..machine import MachineCode, host_target
from ..thread_pool import emit_thread_pool
from . import tables

_SHARED_SOURCES = ("types.h", "library.h", "interface.c", "errors.c", "arguments.c", "features.c", "weights.c")
_COMPILE = ("-std=gnu11", "-O1", "-fPIC", "-pthread", "-Wa,--noexecstack")
_LINK = (
    "-shared",
    "-static-libgcc",
    "-Wl,-z,defs,-z,noexecstack,--version-script=exports",
    "-Wl,-Bsymbolic",  # Its calls to its own functions must not reach another library with the same prefix.
    "-Wl,--as-needed",
    "-lm",
    "-ldl",
)


def find_compiler(cpu: Target) -> list[str]:
    """The command that links for a CPU: `CC`, or else the usual one."""
    architecture = cpu.triple.partition("-")[0]
    is_native = cpu.is_x86 == host_target().is_x86
    usual = ["cc", "gcc", "clang"] if is_native else [f"{architecture}-linux-gnu-gcc"]
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise FusileError(f"CC is not a command: {error}") from None
    for name in chosen[:1] or usual:
        if found := shutil.which(name):
            return [os.path.abspath(found), *chosen[1:]]
    package = "gcc libc6-dev" if is_native else f"gcc-{architecture.replace('_', '-')}-linux-gnu"
    missing = f"CC names {chosen[0]!r}, which is not there" if chosen else f"there is no {usual[0]} on the PATH"
    raise FusileError(
        f"linking a library needs a C compiler for {architecture}, but {missing}; install one (on Debian and Ubuntu: "
        f"apt install {package}), or set CC"
    )


def link(
    folder: Path,
    description: Description,
    target: Target,
    cpu: Target,
    *,
    program: Sequence[bytes],
    ptx: str,
    kernel_names: Sequence[str],
    weights_header: bytes,
    offsets: Sequence[int],
) -> Path:
    """Build the library in a folder that holds `tables.WEIGHTS_FILE`. `cpu` runs the host program."""
    compiler = find_compiler(cpu)
    sources = [*_SHARED_SOURCES, "cuda.c" if target.is_gpu else "cpu.c"]
    files: dict[str, str | bytes] = {
        **{name: Path(__file__).with_name(name).read_bytes() for name in sources},
        "generated.h": tables.generated_h(description, target, len(offsets), len(kernel_names)),
        "tables.c": tables.tables_c(description, cpu, weights_header, offsets, kernel_names),
        "data.s": tables.data_s(description),
        "exports": tables.version_script(description.prefix),
        **{f"program{number}.o": code for number, code in enumerate(program)},
        tables.DESCRIPTION_FILE: description.to_json(),
        tables.PTX_FILE: ptx,
    }
    if not target.is_gpu:
        files["pool.o"] = MachineCode(emit_thread_pool(cpu), cpu).object_file()
    _write_all(folder, files)
    inputs = [name for name in files if name.endswith((".c", ".s", ".o"))]
    baseline = "-march=x86-64" if cpu.is_x86 else "-march=armv8-a"
    command = [*compiler, baseline, *_COMPILE, *inputs, *_LINK, "-o", "library"]
    environment = os.environ | {"TMPDIR": str(folder)}  # So that whatever a killed compiler leaves is in one place.
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise FusileError(f"cannot run the C compiler {compiler[0]}: {error.strerror}") from None
    if done.returncode or not (folder / "library").is_file():
        said = "\n".join(done.stderr.strip().splitlines()[:8]) or f"its exit status was {done.returncode}"
        raise FusileError(f"{compiler[0]} could not link the library for {cpu.triple} (CC chooses another):\n{said}")
    return folder / "library"


def _write_all(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
