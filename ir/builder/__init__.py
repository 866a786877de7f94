"""Building scalar and kernel IR from Python expressions.

The graph DSL, the kernel language and the passes all build through it. It folds and merges as it goes, and it is
indifferent to lanes: code that is written for one element builds vector code when it is handed a vector.
"""

from .control import Builder
from .replay import can_replay, inline_region, replay
from .scalar import Index, Operand, Scalar

__all__ = ["Builder", "Index", "Operand", "Scalar", "can_replay", "inline_region", "replay"]
