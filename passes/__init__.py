"""The passes. `default_pipeline()` lists them in order."""

from .pipeline import Pipeline, default_pipeline

__all__ = ["Pipeline", "default_pipeline"]
