"""Help for testing your own ops and passes."""

from .engine.op_checker import check_op
from .engine.pass_checker import check_passes

__all__ = ["check_op", "check_passes"]
