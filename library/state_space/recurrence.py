"""A selective scan's operands, and its one step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang
from .batches import Batch


@dataclass(frozen=True, eq=False)
class Recurrence:
    """The results and operands of a `graph.selective_scan`, whose docstring gives their shapes."""

    out: lang.Ref
    final: lang.Ref
    x: lang.Ref
    delta: lang.Ref
    a: lang.Ref
    b: lang.Ref
    c: lang.Ref
    state: lang.Ref
    batch: Batch

    @property
    def sequences(self) -> Any:
        return self.state.shape[0]

    @property
    def size(self) -> Any:
        """How many elements each channel's state has."""
        return self.state.shape[1]

    @property
    def channels(self) -> Any:
        return self.state.shape[2]


def advance(element: Any, log_decay: Any, added: Any) -> Any:
    """An element of the state, one token later."""
    return lang.fma(lang.exp(log_decay), element, added)
