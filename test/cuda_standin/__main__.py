import os
import runpy
import sys

from . import install

standin = install()
del sys.argv[0]
if sys.argv[0] == "--skip-launches":
    standin.skip_launches()
    del sys.argv[0]
if sys.argv[0].endswith(".py"):
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
else:
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
