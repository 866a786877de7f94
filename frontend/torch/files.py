"""Reading `.pt2` files."""

from __future__ import annotations

import importlib.util
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ...base.errors import FusileError
from ...base.files import refuse_lfs_pointer

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def require_pytorch(purpose: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise FusileError(f"{purpose} needs PyTorch, which is not installed; install Fusile's extra, fusile[torch]")


def read_program(path: Path, define_op: Callable[[str], object]) -> ExportedProgram:
    """`define_op` is given the name of each of our custom ops that the program calls, since PyTorch must know it."""
    text = _checked_text(path)
    require_pytorch(f"loading {path}")
    from torch.export.pt2_archive._package import load_pt2

    from .trees import standing_in_for_classes

    for name in sorted(set(re.findall(r'"torch\.ops\.fusile\.(\w+)\.', text))):
        define_op(name)
    try:
        # By name, PyTorch takes only a lower-case extension.
        with path.open("rb") as file, standing_in_for_classes(text):
            return load_pt2(file).exported_programs["model"]
    except Exception as error:
        cause = error.__cause__ or error
        raise FusileError(f"PyTorch cannot load {path}: {type(cause).__name__}: {cause}") from error


def _checked_text(path: Path) -> str:
    """The program's JSON. PyTorch does not check the archive's checksums, and would take damaged weights."""
    with path.open("rb") as file:
        refuse_lfs_pointer(file.peek(), path)
    try:
        with zipfile.ZipFile(path) as archive:
            programs = [name for name in archive.namelist() if name.endswith("/models/model.json")]
            if not programs:
                raise FusileError(f"{path} holds no exported program; write it with torch.export.save in PyTorch 2.13")
            if (damaged := archive.testzip()) is not None:
                raise FusileError(f"{path} is damaged: {damaged} does not match its checksum")
            return archive.read(programs[0]).decode()
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError):
        raise FusileError(f"{path} is not a .pt2 archive, or it is cut short") from None
