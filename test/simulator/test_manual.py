"""The report in docs/simulator.md is what its example prints."""

import re
import runpy
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text()


def test_the_example(tmp_path, capsys):
    example, report = re.search(r"```python\n(.*?)```\s*```text\n(.*?)```", MANUAL, re.DOTALL).groups()
    (tmp_path / "reverse.py").write_text(example)
    runpy.run_path(str(tmp_path / "reverse.py"))
    assert capsys.readouterr().out == report
