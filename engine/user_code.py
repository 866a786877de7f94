"""Running the Python files in which users define ops, passes and graphs."""

from __future__ import annotations

import importlib.util
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from ..base.errors import FusileError, LocatedError, error_in_traceback
from ..frontend.lang.registry import registered

_module_numbers = itertools.count()


def load_ops(path: str | os.PathLike[str]) -> ModuleType:
    """Run a file or a package for its ops. If a package's `__init__.py` defines none, its modules are run too."""
    if not isinstance(path, str | os.PathLike):
        raise FusileError(f"custom_ops_path must be the path of a file or a package, not {path!r}")
    before, package = registered(), load_python(path)
    if Path(path).is_dir() and all(op in before for op in registered()):
        with _running(Path(path)):
            for parts in sorted(file.relative_to(path).with_suffix("").parts for file in Path(path).rglob("*.py")):
                names = parts[:-1] if parts[-1] == "__init__" else parts
                if all(name.isidentifier() and not name.startswith("_") for name in names):
                    importlib.import_module(".".join([package.__name__, *names]))
    return package


def load_python(path: str | os.PathLike[str]) -> ModuleType:
    """Run a user's file, or the `__init__.py` of a user's package."""
    file = Path(path) / "__init__.py" if Path(path).is_dir() else Path(path)
    name = f"fusile_user_code_{next(_module_numbers)}"
    loader = SourceFileLoader(name, str(file)) if file.suffix.lower() == ".py" else None  # Python would refuse `.PY`.
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    if not file.is_file() or spec is None or spec.loader is None:
        raise FusileError(
            f"cannot load {file}: {'it is not a .py file' if file.is_file() else 'there is no such file'}"
        )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with _running(file):
        spec.loader.exec_module(module)
    return module


@contextmanager
def _running(what: Path) -> Iterator[None]:
    folder = what if what.is_dir() else what.parent
    sys.path.insert(0, str(folder))  # So that the code can import its neighbours, as a script can.
    try:
        yield
    except LocatedError:
        raise
    except SyntaxError as error:
        if error.filename is None:  # It has null bytes.
            raise FusileError(f"cannot load {what}: Python does not read UTF-16; save it as UTF-8") from None
        raise FusileError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except Exception as error:
        raise error_in_traceback(f"{type(error).__name__}: {error}", error.__traceback__) from error
    finally:
        sys.path.remove(str(folder))
