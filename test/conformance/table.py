"""The page that lists the operators. A run rewrites its device's column, and keeps the others."""

import collections
import textwrap

import onnx

from fusile.frontend.onnx.meanings import NEWEST_OPSET, is_supported

from .cases import ROOT
from .verdicts import PASS, REFUSED, ROUNDING

PAGE = ROOT / "docs" / "onnx-operators.md"
COLUMNS = {"cpu": "CPU", "sim": "Simulator", "cuda": "GPU"}
_TOTAL = "**All**"
_TEXT = """\
<!-- Written by `make conformance` from its results. Edit test/conformance/table.py, not this. -->

# ONNX operators

The figures count the node tests of onnx {version} that pass at the tests' own tolerances. They cover the tests whose
inputs and outputs are tensors of Fusile's dtypes. A test that spells out an operator's definition counts under that
operator. *Refused* tests end in an error that names the node. Those that miss by *rounding* are listed, with their
errors, in `test/conformance/rounding.json`. [onnx.md](onnx.md#conformance) says how to run them.

## Supported

{table}

## Not supported

{missing}
"""


def standard_operators():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def read_columns(text):
    """Each column's cells, by operator."""
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| ")]
    titles = rows[0] if rows else []
    return {title: {row[0]: row[number] for row in rows[1:]} for number, title in enumerate(titles) if number}


def page_text(previous, device, results):
    """`results` has each case with its verdict."""
    kinds = collections.defaultdict(collections.Counter)
    for case, verdict in results:
        kinds[case.operator][verdict.kind] += 1
        kinds[_TOTAL][verdict.kind] += 1
    names = [_TOTAL, *(name for name in standard_operators() if is_supported(name, NEWEST_OPSET))]
    columns = read_columns(previous)
    columns["Tests"] = {name: str(kinds[name].total()) for name in names}
    columns[COLUMNS[device]] = {name: _cell(kinds[name]) for name in names}
    titles = [title for title in ("Tests", *COLUMNS.values()) if title in columns]
    rows = [[x if x == _TOTAL else f"`{x}`", *(columns[title].get(x, "") for title in titles)] for x in names]
    lines = [f"| {' | '.join(row)} |" for row in (["Operator", *titles], *rows)]
    lines.insert(1, "|---" * (1 + len(titles)) + "|")
    missing = " ".join(f"`{name}`" for name in standard_operators() if name not in names)
    return _TEXT.format(version=onnx.__version__, table="\n".join(lines), missing=textwrap.fill(missing, 120))


def _cell(kinds):
    others = ", ".join(f"{kinds[kind]} {kind}" for kind in (REFUSED, ROUNDING) if kinds[kind])
    return f"{kinds[PASS]}{f' ({others})' if others else ''}" if kinds else ""
