"""The parts of a GPU kernel whose warps have separate roles."""

from .epilogue import EpilogueWriter
from .ring import Ring
from .roles import Roles
from .scheduler import TileScheduler, place_in_bands

__all__ = ["EpilogueWriter", "Ring", "Roles", "TileScheduler", "place_in_bands"]
