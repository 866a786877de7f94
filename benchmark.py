"""How long a model or a function takes, on the CPU or a GPU."""

from .engine.timing.measure import Measurement, measure

__all__ = ["Measurement", "measure"]
