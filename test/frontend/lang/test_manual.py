"""The pages about custom ops and the kernel language run, and are complete."""

import re
import runpy
from pathlib import Path

import pytest

from fusile import lang

PAGES = {
    name: (Path(__file__).parents[3] / f"docs/{name}.md").read_text()
    for name in ("custom-ops", "gpu-kernels", "gpu-matmul", "hopper", "kernels", "pipelining", "tiles")
}


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_run_and_their_assertions_hold(tmp_path, name):
    blocks = re.findall(r"```python\n(.*?)```", PAGES[name], re.DOTALL)
    assert blocks
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    runpy.run_path(str(tmp_path / "manual.py"))


def test_every_public_name_is_mentioned():
    manual = "".join(PAGES.values())
    assert [name for name in lang.__all__ if not re.search(rf"(`|lang\.){name}\b", manual)] == []
