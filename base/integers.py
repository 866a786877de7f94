"""What counts as an integer where a user gives a size, an axis or a count."""

import numbers
from typing import TypeGuard


def is_integer(value: object) -> TypeGuard[int]:
    """Python's and NumPy's, but not a bool. Take `int` of it before any arithmetic, since NumPy's wrap."""
    return type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))
