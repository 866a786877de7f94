"""`docs/devices.md` runs, and is complete."""

import re
import runpy
from pathlib import Path

from fusile import DeviceContext

MANUAL = (Path(__file__).parents[2] / "docs/devices.md").read_text()


def test_the_examples_run_and_their_assertions_hold(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert blocks
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "manual.py"))


def test_every_method_of_a_context_is_mentioned():
    assert [name for name in vars(DeviceContext) if not name.startswith("_") and f"`{name}(" not in MANUAL] == []
