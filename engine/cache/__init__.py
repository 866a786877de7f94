"""The compile cache. `lookup.py` is the way in, and only `ir_digest.py` and `compiling.py` import the compiler."""
