"""Fixed limits, each with its reason."""

# The native tensor descriptor has this many shape slots.
MAX_RANK = 8
# Constants are folded in NumPy, which broadcasts no more axes than this.
MAX_INTERMEDIATE_RANK = 32

# A symbolic size is written out in full, so one that uses an earlier size twice at each step would double each time.
MAX_EXPRESSION_CHARACTERS = 300_000
# Of `min`, `max`, `//` and `%` inside one another, and of brackets in a text file. Both are read by recursion.
MAX_EXPRESSION_DEPTH = 100
MAX_TEXT_NESTING = 128

LINE_BYTES = 64  # Of a CPU's caches.
# Workspace slices, outputs and weights start on a cache line.
ALIGNMENT = LINE_BYTES

# A `lang.local` lives on the stack of whichever thread runs the kernel.
MAX_LOCAL_BYTES = 32 * 1024

# Constants with more elements than this print as references into a weights file.
MAX_INLINE_ELEMENTS = 128

# A folded constant has no more elements than those it is made from, or than this. The rest is left to run time.
MAX_FOLDED_ELEMENTS = 1024

# More threads than this are a mistake, and the pool has one slot for each.
MAX_THREADS = 1024

# Sizes and offsets are signed 64-bit numbers, with room left for sums of them.
MAX_TENSOR_BYTES = 2**56

# Branches, loops and subgraphs inside one another. Each level takes a few dozen of Python's stack frames.
MAX_NESTED_BODIES = 24
# Of a whole model. The host program repeats a subgraph's launches for each call, and calls inside calls multiply.
MAX_UNFOLDED_OPS = 1_000_000

# A profile has this many of one call's launches. Only a loop makes more.
MAX_TIMED_LAUNCHES = 2**18

# Of every GPU from sm_80 on.
WARP_SIZE = 32
ALL_LANES = 2**WARP_SIZE - 1
MAX_BLOCK_THREADS = 1024
MAX_BLOCK_REGISTERS = 2**16
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_PARAMETER_BYTES = 32764  # From PTX 8.1 on.
MAX_STATIC_SHARED_BYTES = 48 * 1024
# Kernels take it that a tensor in a GPU's memory starts at a multiple of this.
GPU_ALIGNMENT = 16
# How many of a GPU's threads can have scratch memory of their own at a time.
GPU_SCRATCH_THREADS = 2048

# Of every GPU from sm_90 on.
WARPGROUP_SIZE = 4 * WARP_SIZE
MAX_CLUSTER = 8
MAX_BARRIER_COUNT = 2**20 - 1  # Of an mbarrier's arrivals, and of the bytes that it waits for.
# The time to verify a schedule grows with the cube of its depth.
MAX_PIPELINE_DEPTH = 8

# Of ONNX subgraphs and function calls. Each level takes a dozen of Python's thousand frames.
MAX_ONNX_NESTING = 40
# With functions inlined: a few lines of them can stand for any number of nodes.
MAX_ONNX_NODES = 250_000
# Each tensor of an ONNX sequence is a value of its own in the graph.
MAX_SEQUENCE_LENGTH = 10_000
