"""The files that `fusile-opt` reads and writes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ..base.errors import FusileError
from ..base.files import decode_text, write_atomically
from ..ir.module import constant_names, save_weights, weights_path

SEPARATOR = "// -----"


def read_text(name: str) -> str:
    if name != "-" and Path(name).is_file() and Path(name).suffix.lower() not in (".mlir", ""):
        raise FusileError(f"{name} is not a .mlir file; `fusile compile {name} --emit ir` prints a model's IR")
    try:
        return decode_text(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes(), name, "IR text")
    except OSError as error:
        raise FusileError(f"cannot read {name}: {error.strerror}") from None


def parts_of(text: str) -> Iterator[str]:
    """The inputs between separators. Each keeps its line numbers."""
    lines_before = 0
    for part in text.split(SEPARATOR):
        yield "\n" * lines_before + part
        lines_before += part.count("\n")


def write_result(texts: Sequence[str], modules: Sequence[ModuleOp], output: str, source: str) -> None:
    """Write the parts' texts, and beside them the weights of their modules."""
    result = f"{SEPARATOR}\n".join(texts)
    if output == "-":
        sys.stdout.write(result)
    else:
        _write_weights(modules, Path(output), Path(source))
        write_atomically(output, [result.encode()])


def _write_weights(modules: Sequence[ModuleOp], output: Path, source: Path) -> None:
    named = [module for module in modules if constant_names(module)]
    if not named or (output.exists() and not output.is_file()):
        return
    if len(named) > 1:
        raise FusileError("several parts of the input have weights, but -o can keep those of only one")
    weights = weights_path(output)
    is_the_inputs = weights.resolve() == weights_path(source).resolve() and output.resolve() != source.resolve()
    if is_the_inputs or weights == output:
        raise FusileError(f"the weights of {output} would overwrite {weights}; give the output another name")
    save_weights(named[0], weights)
