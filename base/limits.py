"""Fixed limits, each with its reason."""

# The native tensor descriptor has this many shape slots. Intermediates may have any rank.
MAX_RANK = 8

# Workspace slices, outputs and weights start on a cache line.
ALIGNMENT = 64

# A `lang.local` lives on the stack of whichever thread runs the kernel.
MAX_LOCAL_BYTES = 32 * 1024

# Constants with more elements than this print as references into a weights file.
MAX_INLINE_ELEMENTS = 128

# More threads than this are a mistake, and the pool has one slot for each.
MAX_THREADS = 1024

# Sizes and offsets are signed 64-bit numbers, with room left for sums of them.
MAX_TENSOR_BYTES = 2**56

# Of every GPU from sm_80 on.
WARP_SIZE = 32
MAX_BLOCK_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_PARAMETER_BYTES = 32764  # From PTX 8.1 on.
MAX_STATIC_SHARED_BYTES = 48 * 1024
# Kernels take it that a tensor in a GPU's memory starts at a multiple of this.
GPU_ALIGNMENT = 16
# How many of a GPU's threads can have scratch memory of their own at a time.
GPU_SCRATCH_THREADS = 2048
