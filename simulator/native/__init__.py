"""Making host code without a C compiler: LLVM text, from traced values or from a small subset of Python."""
