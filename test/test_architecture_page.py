"""The IR in docs/architecture.md is what the compiler prints."""

import re
from pathlib import Path

import pytest

from fusile.base.target import named_target
from fusile.engine.providers import Provider
from fusile.engine.sources import import_source
from fusile.ir.module import module_text, new_context
from fusile.passes import default_pipeline

PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()


@pytest.mark.parametrize(("stage", "excerpt"), re.findall(r"```mlir\n// (?:after )?(.*?)\n(.*?)```", PAGE, re.DOTALL))
def test_excerpt(stage, excerpt):
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    module, pipeline = import_source(namespace["graph"]).module, default_pipeline()
    context = new_context(Provider(named_target("x86-64-v3")))
    for step in () if stage == "as built" else pipeline.passes[: pipeline.names.index(stage) + 1]:
        step.apply(context, module)
    printed = iter(re.sub(r"%\d+", "%", module_text(module)).splitlines())
    for line in re.sub(r"%\d+", "%", excerpt).splitlines():
        assert any(each.strip().startswith(line.strip().removesuffix("...")) for each in printed), line
