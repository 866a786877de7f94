"""A compiled program as a shared library: its C header, the C code around it, and linking."""
