"""`docs/library.md` runs, and is complete."""

import re
import runpy
from pathlib import Path

from fusile import library
from fusile.frontend.lang import registry

MANUAL = (Path(__file__).parents[2] / "docs/library.md").read_text()


def test_the_examples_run_and_their_assertions_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_ops", dict(registry._ops))  # Other tests have ops of the same names.
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert blocks
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "manual.py"))


def test_every_public_name_is_mentioned():
    names = [*library.__all__, *(f"row.{name}" for name in vars(library.Row) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"`{name}\b", MANUAL)] == []
