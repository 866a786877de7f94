"""Running the Python files in which users define ops, passes and graphs."""

from __future__ import annotations

import importlib.util
import itertools
import os
import sys
from pathlib import Path
from types import ModuleType

from ..base.errors import FusileError, LocatedError, error_in_traceback

_module_numbers = itertools.count()


def load_python(path: str | os.PathLike[str]) -> ModuleType:
    """Run a user's file, or the `__init__.py` of a user's package."""
    file = Path(path) / "__init__.py" if Path(path).is_dir() else Path(path)
    spec = importlib.util.spec_from_file_location(f"fusile_user_code_{next(_module_numbers)}", file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise FusileError(
            f"cannot load {file}: {'it is not a .py file' if file.is_file() else 'there is no such file'}"
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))  # So that it can import its neighbours, as a script can.
    try:
        spec.loader.exec_module(module)
    except LocatedError:
        raise
    except SyntaxError as error:
        raise FusileError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except Exception as error:
        raise error_in_traceback(f"{type(error).__name__}: {error}", error.__traceback__) from error
    finally:
        sys.path.remove(str(file.parent))
    return module
