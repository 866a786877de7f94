"""The compile cache. `lookup.py` is the way in, and only `compiling.py` imports the compiler."""
