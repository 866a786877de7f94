"""Source lines, which become the PTX's `.loc` directives. They change no instruction."""

from __future__ import annotations

import os
from typing import Any

from xdsl.ir import Operation

from ...ir.locations import place_of
from ..llvm import I32, ir

_WARN_IF_DIFFERENT, _DEBUG_INFO_VERSION = 2, 3


class Lines:
    """The line table of one LLVM function."""

    def __init__(self, function: Any, origin: Operation) -> None:
        self._module = module = function.module
        file, line, _ = place_of(origin) or ("unknown", 0, 0)
        if "llvm.dbg.cu" not in module.namedmetadata:
            details = {"language": ir.DIToken("DW_LANG_Python"), "emissionKind": ir.DIToken("DebugDirectivesOnly")}
            unit = module.add_debug_info("DICompileUnit", {"file": self._file(file), **details}, is_distinct=True)
            module.add_named_metadata("llvm.dbg.cu", unit)
            module.add_named_metadata(
                "llvm.module.flags", [I32(_WARN_IF_DIFFERENT), "Debug Info Version", I32(_DEBUG_INFO_VERSION)]
            )
        details = {
            "name": function.name,
            "file": self._file(file),
            "line": line,
            "type": module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])}),
            "unit": module.namedmetadata["llvm.dbg.cu"].operands[0],
        }
        self._scope = module.add_debug_info("DISubprogram", details, is_distinct=True)
        function.set_metadata("dbg", self._scope)
        self._known: dict[Any, Any] = {}

    def _file(self, path: str) -> Any:
        # ptxas takes only ASCII, and no escapes.
        plain = "".join(letter if " " <= letter <= "~" and letter not in '"\\' else "?" for letter in path)
        return self._module.add_debug_info(
            "DIFile", {"filename": os.path.basename(plain), "directory": os.path.dirname(plain)}
        )

    def of(self, op: Operation) -> Any:
        place = place_of(op)
        if place is not None and place not in self._known:
            file, line, column = place
            add = self._module.add_debug_info
            scope = add("DILexicalBlockFile", {"scope": self._scope, "file": self._file(file), "discriminator": 0})
            self._known[place] = add("DILocation", {"line": line, "column": min(column + 1, 0xFFFF), "scope": scope})
        return self._known.get(place)
