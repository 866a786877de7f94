"""Programs that run as several ranks, under `mpiexec`. The collectives themselves are in `ops`."""

from .engine.ranks import local_rank, local_size, rank, share, size

__all__ = ["local_rank", "local_size", "rank", "share", "size"]
