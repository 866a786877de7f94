"""The converters, one file for each family of operators. Importing them registers them."""

from . import (
    arithmetic,
    attention,
    control,
    creation,
    indexing,
    layers,
    noise,
    ordering,
    recurrent,
    reductions,
    signals,
    updates,
    views,
    windows,
)  # fmt: skip

__all__ = [
    "arithmetic", "attention", "control", "creation", "indexing", "layers", "noise", "ordering", "recurrent",
    "reductions", "signals", "updates", "views", "windows",
]  # fmt: skip
