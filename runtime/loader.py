"""Loading an object file into this process."""

from __future__ import annotations

import importlib
import itertools
import threading
from functools import cache
from typing import Any

llvm: Any = importlib.import_module("llvmlite.binding")

_numbers = itertools.count()
_loading = threading.Lock()


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


class LoadedObject:
    """Machine code that stays mapped for as long as this object lives."""

    def __init__(self, object_file: bytes, entry_point: str, *others: str) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(object_file).add_current_process()
        for name in (entry_point, *others):
            builder.export_symbol(name)
        with _loading:
            self._tracker = builder.link(_jit(), f"fusile{next(_numbers)}")
        self.address: int = self._tracker[entry_point]
        self.others: list[int] = [self._tracker[name] for name in others]
