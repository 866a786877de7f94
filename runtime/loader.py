"""Loading object files into this process."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

llvm: Any = importlib.import_module("llvmlite.binding")


@cache
def _initialize() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def _unload(tracker: Any, jit: Any) -> None:
    tracker.close()
    jit.close()


class LoadedObject:
    """Machine code that stays mapped for as long as this object lives."""

    def __init__(self, object_files: Sequence[bytes], entry_point: str, *others: str) -> None:
        _initialize()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for each in object_files:
            builder.add_object_img(each)
        for name in (entry_point, *others):
            builder.export_symbol(name)
        # A shared one would keep 12 KB for each library that it ever had. JITLink maps an object in one piece. The
        # older linker maps each section by itself, and aborts if they land more than 2 GB apart.
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        tracker = builder.link(jit, "fusile")
        weakref.finalize(self, _unload, tracker, jit).atexit = False  # Workers may outlive the interpreter.
        self.address: int = tracker[entry_point]
        self.others: list[int] = [tracker[name] for name in others]
