"""Importing `onnx` without `ml_dtypes`, which takes longer to import than the whole compiler and is seldom needed.

Only two of onnx's modules use it. While onnx is imported they have stand-ins, which import them at their first use.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

_USERS_OF_ML_DTYPES = ("onnx._mapping", "onnx.numpy_helper")


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":  # The import system looks for these.
            raise AttributeError(name)
        return getattr(self._real(), name)

    def __dir__(self) -> list[str]:
        return dir(self._real())

    def _real(self) -> ModuleType:
        self.withdraw()
        return importlib.import_module(self.__name__)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)


def import_onnx() -> None:
    if "onnx" in sys.modules or "ml_dtypes" in sys.modules:
        return
    stand_ins = {name: _StandIn(name) for name in _USERS_OF_ML_DTYPES}
    sys.modules.update(stand_ins)
    try:
        onnx = importlib.import_module("onnx")
    finally:
        for each in stand_ins.values():
            each.withdraw()
    for name, each in stand_ins.items():
        vars(onnx).setdefault(name.removeprefix("onnx."), each)
