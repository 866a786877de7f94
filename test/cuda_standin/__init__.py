"""A stand-in for libcuda, backed by the simulator. It must be loaded before anything asks for a GPU.

`python -m cuda_standin pytest --device cuda ...`, with `test` on PYTHONPATH, runs a module or a script with it.
"""

import ctypes
import importlib.util
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .backend import Backend

_Handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_uint64))


class StandIn:
    def __init__(self):
        folders = importlib.util.find_spec("nvidia").submodule_search_locations
        headers = [f"-I{folder}/cu13/include" for folder in folders]
        source = Path(__file__).with_name("libcuda.c")
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/libcuda.so.1"
            options = ["-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
            subprocess.run(["cc", *options, *headers, source, "-o", path], check=True)
            self._library = ctypes.CDLL(path)  # From now on, this is what that name loads.
        self.backend = Backend()
        self._handler = _Handler(self.backend.handle)
        self._set("handler", ctypes.c_void_p, ctypes.cast(self._handler, ctypes.c_void_p).value)

    def _set(self, name, kind, value):
        kind.in_dll(self._library, f"standin_{name}").value = value

    @contextmanager
    def failing(self, function, code):
        name = function.encode()
        self._set("failure", ctypes.c_int, code)
        self._set("failing", ctypes.c_char_p, name)
        try:
            yield
        finally:
            self._set("failing", ctypes.c_char_p, None)

    def skip_launches(self):
        self._set("skips_launches", ctypes.c_int, 1)


@cache
def install():
    return StandIn()
