"""Loading NVIDIA's libraries."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

from ...base.errors import FusileError


def nvidia_library(name: str, need: str) -> Any:
    """The copy that the process already has, as PyTorch's may be, or else one from a wheel or from the system."""
    finder: Any = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError):
        raise FusileError(f'{need}, which cannot be loaded; run `pip install "fusile[nvidia]"`') from None
