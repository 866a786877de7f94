"""The library's matmul as a user would copy it: the same files, with their imports turned into public ones."""

import importlib
import re
import sys
from pathlib import Path

import fusile
from fusile import lang, library

PACKAGE = "my_linalg"
PUBLIC_IMPORTS = {
    r"from \.\.\.frontend\.lang import api as lang": "from fusile import lang",
    r"from \.\.\.[\w.]+ import": "from fusile import",
    r"from \.\.algorithm[\w.]* import": "from fusile.library import",
    r"from \.\.structured import": "from fusile.library.structured import",
}


def copy_matmul(folder: Path) -> lang.Op:
    """Write the copy into a folder, which must last until the op is compiled, and import it."""
    package = folder / PACKAGE
    package.mkdir()
    for file in (Path(fusile.__file__).parent / "library/linalg").glob("*.py"):
        text = file.read_text()
        for private, public in PUBLIC_IMPORTS.items():
            text = re.sub(private, public, text)
        for names in re.findall(r"from fusile\.library import (.*)", text):
            assert set(names.split(", ")) <= set(library.__all__), f"{file.name} needs more than the public names"
        (package / file.name).write_text(text)
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(f"{PACKAGE}.matmul").matmul
    finally:
        sys.path.remove(str(folder))
