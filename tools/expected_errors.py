"""MLIR's `// expected-error {{text}}` comments, which `fusile-opt --verify-diagnostics` holds an input to."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException

from ..base.errors import FusileError
from ..ir.locations import describe, source_location, source_name
from ..ir.parser import BoundedParser
from ..ir.verifier import verify

_COMMENT = re.compile(r'(?P<code>(?:[^"/]|"(?:[^"\\]|\\.)*+"|/(?!/))*+)//\s*expected-error(?P<rest>.*)')
_EXPECTATION = re.compile(r"(?P<is_pattern>-re)?\s*(?:@(?P<place>[+-]\d+|above|below))?\s*\{\{(?P<text>.+)\}\}\s*")


@dataclass(frozen=True)
class Expectation:
    line: int
    text: str
    pattern: re.Pattern[str]


def take_expectations(text: str, name: str) -> tuple[str, list[Expectation]]:
    """The text without these comments, and what they expect. Left in, they would match errors that quote them."""
    lines = text.split("\n")
    comments = {number: found for number, line in enumerate(lines, 1) if (found := _COMMENT.fullmatch(line))}
    for number, comment in comments.items():
        lines[number - 1] = comment["code"]
    code = [number for number, line in enumerate(lines, 1) if line.partition("//")[0].strip()]
    return "\n".join(lines), [_expectation(comment["rest"], name, line, code) for line, comment in comments.items()]


def _expectation(comment: str, name: str, line: int, code_lines: Sequence[int]) -> Expectation:
    found = _EXPECTATION.fullmatch(comment)
    if found is None:
        raise FusileError(f"{name}:{line}: write `// expected-error @below {{{{text}}}}`, or @above, @+1, or no place")
    pieces = re.split(r"\{\{(.*?\}*)\}\}", found["text"]) if found["is_pattern"] else [found["text"]]
    try:
        pattern = re.compile("".join(f"(?:{x})" if number % 2 else re.escape(x) for number, x in enumerate(pieces)))
    except re.error as error:
        raise FusileError(f"{name}:{line}: the regular expression is wrong: {error}") from None
    if found["place"] == "below":
        line = min((other for other in code_lines if other > line), default=line)
    elif found["place"] == "above":
        line = max((other for other in code_lines if other < line), default=line)
    else:
        line += int(found["place"] or 0)
    return Expectation(line, found["text"], pattern)


def check_expectations(expectations: Sequence[Expectation], error: FusileError | None, name: str) -> None:
    """An input stops at its first error, so all its comments speak of that one. One with no line may be anywhere."""
    if error is not None and not expectations:
        raise FusileError(f"unexpected error: {error}")
    place = re.search(rf"(?<![\w.-]){re.escape(os.path.basename(name))}:(\d+):", str(error))
    for expected in expectations:
        if error is None or not expected.pattern.search(str(error)) or (place and int(place[1]) != expected.line):
            instead = "there was none" if error is None else f"got: {error}"
            raise FusileError(f"{name}:{expected.line}: expected the error {expected.text!r} here, but {instead}")


class LocatingParser(BoundedParser):
    """Gives each op that states no location its line in the text, so that errors about it name that line."""

    def parse_operation(self) -> Operation:
        place = self._current_token.span.get_location()
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = source_location(source_name(op), place.file, place.line)
        return op


def verify_with_line(module: ModuleOp) -> None:
    """Like `verify`, whose message says what is wrong but not where."""
    try:
        verify(module)
    except DiagnosticException as error:
        for op in module.walk(region_first=True):
            if _problem_of(op) == str(error):
                raise FusileError(f"{describe(op)}: invalid IR: {error}") from None
        raise


def _problem_of(op: Operation) -> str | None:
    try:
        op.verify(verify_nested_ops=False)
    except DiagnosticException as error:
        return str(error)
    return None
