"""The converters, one file for each family of operators. Importing them registers them."""

from . import (
    arithmetic,
    attention,
    control,
    creation,
    indexing,
    layers,
    ordering,
    recurrent,
    reductions,
    updates,
    views,
    windows,
)  # fmt: skip

__all__ = [
    "arithmetic", "attention", "control", "creation", "indexing", "layers", "ordering", "recurrent", "reductions",
    "updates", "views", "windows",
]  # fmt: skip
