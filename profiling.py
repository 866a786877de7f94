"""Where the time goes: named ranges and every model's kernels, as data or as a trace."""

from .engine.layout_drawing import LayoutDrawing, draw_layout
from .engine.timing.profile import Profile, range
from .engine.timing.recorder import Span

__all__ = ["LayoutDrawing", "Profile", "Span", "draw_layout", "range"]
