"""All that a model knows of profiling."""

from __future__ import annotations

from typing import Any

# The recorder of the profile that is on, if one is. A call pays for one test of this list.
recorders: list[Any] = []
