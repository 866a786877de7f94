"""The kernel language. `docs/kernels.md` is its manual."""

from .frontend.lang.api import *  # noqa: F403
from .frontend.lang.api import __all__  # noqa: F401
