"""The kernel language: Python that is traced into kernel IR."""
