"""The converters, one file for each family of operators. Importing them registers them."""

from . import arithmetic, control, creation, indexing, layers, ordering, recurrent, reductions, updates, views, windows

__all__ = [
    "arithmetic", "control", "creation", "indexing", "layers", "ordering", "recurrent", "reductions", "updates",
    "views", "windows",
]  # fmt: skip
