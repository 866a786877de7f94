"""Collectives. They hand whole tensors to an engine: MPI or NCCL."""
