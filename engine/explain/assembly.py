"""Find each kernel's functions in the assembly of a whole module."""

from __future__ import annotations

import re
from collections.abc import Iterable

# `kernel.exp`, `kernel.exp.body` and `kernel.exp.task` are all the kernel "exp"'s.
_FUNCTION_END = re.compile(r"\s*\.size\s+kernel\.(\w+)[\w.]*,")
# In PTX, each of its launches is an entry such as `kernel3_exp`.
_ENTRY = re.compile(r"^\.visible \.entry kernel[0-9]+_(\w+)\(.*?^}$", re.MULTILINE | re.DOTALL)


def split_assembly(assembly: str, titles: Iterable[str]) -> tuple[dict[str, str], str]:
    """Each kernel's functions with the constants before them, and all that is no kernel's."""
    own: dict[str, list[str]] = {title: [] for title in titles}
    for entry in _ENTRY.finditer(assembly):
        own[entry[1]].append(entry[0])
    rest: list[str] = []
    pending: list[str] = []
    for line in _ENTRY.sub("", assembly).split("\n"):
        pending.append(line)
        if line.lstrip().startswith(".size"):
            end = _FUNCTION_END.match(line)
            (own.get(end[1], rest) if end else rest).extend(pending)
            pending = []
    return {title: "\n".join(lines).strip("\n") for title, lines in own.items()}, "\n".join(rest + pending).strip("\n")
