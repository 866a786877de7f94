"""Several processes that run one job. MPI joins them, and NCCL and NVSHMEM their GPUs."""
