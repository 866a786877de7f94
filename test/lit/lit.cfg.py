"""Run with `lit test/lit`. The tools come from the environment that lit itself runs in."""

import atexit
import os
import shutil
import sys
import tempfile

import lit.formats

config = globals()["config"]
config.name = "fusile"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = tempfile.mkdtemp(prefix="fusile-lit-")
atexit.register(shutil.rmtree, config.test_exec_root, ignore_errors=True)
config.environment["FUSILE_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), config.environment["PATH"]])

# The file, without its comments, is exactly what is printed: directly, and after a trip through the generic syntax.
config.substitutions.append(
    (
        "%round-trip",
        "grep -v '^ *//' %s > %t && fusile-opt %s | diff %t - && "
        "fusile-opt %s --print-op-generic > %t.mlir && fusile-opt %t.mlir | diff %t -",
    )
)
