"""From a compiled model to a shared library, its header and perhaps a weights file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import FusileError
from ..base.exported import (
    FORMAT_VERSION,
    FORMAT_WITHOUT_DATA_SIZES,
    WEIGHTS_MAGIC,
    Description,
    ExportedKernel,
    ExportedPort,
    Weights,
    is_library_name,
)
from ..base.staging import publish, staging_folder
from ..base.target import Target, baseline_of
from ..codegen.export.header import check_replaceable, choose_prefix, header_text
from ..codegen.export.linker import find_compiler, link
from ..codegen.export.tables import WEIGHTS_FILE
from ..codegen.machine import host_target
from .artifact import Artifact, Port
from .progress import compiling

# Code reaches its data by 32-bit offsets, so a library must stay well under 2 GiB.
MAX_LINKED_WEIGHT_BYTES = 2**30


@dataclass(frozen=True)
class Destination:
    library: Path
    header: Path
    weights: Path
    prefix: str


def plan_export(path: str | os.PathLike[str], target: Target, prefix: str | None = None) -> Destination:
    """Where the files go. It finds what would stop an export, so call it before compiling."""
    if not isinstance(path, str | os.PathLike) or not is_library_name(path):
        raise FusileError(f"a library's name must end in .so, as libnet.so does, but it is {str(path)!r}")
    given = Path(path)
    if not os.path.isdir(given.parent):
        raise FusileError(f"cannot write {path}: there is no folder {given.parent}")
    prefix = choose_prefix(given, prefix)
    library = Path(os.path.realpath(given))
    weights = library.with_name(f"{library.stem if library.suffix.lower() == '.so' else library.name}.weights")
    destination = Destination(library, library.with_name(f"{prefix}.h"), weights, prefix)
    for file in (library, destination.header, weights):
        if os.path.exists(file) and not os.path.isfile(file):
            raise FusileError(f"cannot write {file}: it is {'a folder' if file.is_dir() else 'not a regular file'}")
    with _writing(library):
        check_replaceable(destination.header)
    find_compiler(_cpu_of(target))
    return destination


def export(artifact: Artifact, destination: Destination, *, external_weights: bool = False) -> None:
    if artifact.calls:
        raise FusileError("cannot export: the model calls other ranks, and only a Python program can join them")
    for port in artifact.outputs:
        if not port.is_bounded:
            raise FusileError(
                f"cannot export: output {port.name!r} has shape [{', '.join(map(str, port.shape))}], which depends on "
                "the data and has no upper bound, so a caller in C could not allocate it; slice it to a limit"
            )
    defaults = {port: port.default for port in artifact.inputs if port.default is not None}
    weights, count = Weights([*artifact.constants, *defaults.values()]), len(artifact.constants)
    is_external = external_weights or weights.size > MAX_LINKED_WEIGHT_BYTES
    default_offsets = dict(zip(defaults, weights.offsets[count:], strict=True))

    def exported(port: Port) -> ExportedPort:
        default = default_offsets.get(port), None if port.default is None else port.default.shape
        return ExportedPort(port.name, port.dtype.value, port.shape, port.is_buffer, *default)

    description = Description(
        format=FORMAT_VERSION if any(port.from_data for port in artifact.outputs) else FORMAT_WITHOUT_DATA_SIZES,
        prefix=destination.prefix,
        target=artifact.target.name,
        device="cuda" if artifact.target.is_gpu else "cpu",
        weights_file=destination.weights.name if is_external else None,
        inputs=[*map(exported, artifact.inputs)],
        outputs=[*map(exported, artifact.outputs)],
        kernels=[ExportedKernel(each.name, each.ops) for each in artifact.kernels],
        explanation=artifact.explanation,
    )
    with compiling("linking"), _writing(destination.library), staging_folder(destination.library.parent) as folder:
        if is_external:
            _check_is_ours(destination.weights)
        with open(folder / WEIGHTS_FILE, "wb") as file:
            file.writelines(weights.pieces())
        (folder / "header").write_text(header_text(description))
        code = artifact.device_code
        library = link(
            folder,
            description,
            artifact.target,
            _cpu_of(artifact.target),
            program=artifact.object_files,
            ptx=code.ptx if code else "",
            kernel_names=code.entry_names if code else (),
            weights_header=weights.header,
            offsets=weights.offsets[:count],
        )
        beside = {folder / WEIGHTS_FILE: destination.weights} if is_external else {}
        publish({**beside, library: destination.library, folder / "header": destination.header})


def _check_is_ours(weights: Path) -> None:
    """Its name is not one that the user gave, and other tools use that ending too."""
    if weights.is_file():
        with open(weights, "rb") as file:
            if not WEIGHTS_MAGIC.startswith(file.read(len(WEIGHTS_MAGIC))):
                raise FusileError(f"{weights} is not a Fusile weights file; move it, or give the library another name")


@contextmanager
def _writing(library: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FusileError(f"cannot write {library}: {error.strerror}") from None


def _cpu_of(target: Target) -> Target:
    return baseline_of(host_target()) if target.is_gpu else target
