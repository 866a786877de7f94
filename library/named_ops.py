"""The kernel for each op that the graph dialect names. Internal."""

from .kv_cache.append import cache_append
from .kv_cache.slots import cache_slots
from .linalg.matmul import matmul, matmul_to_int32
from .nn.attention import attention
from .nn.conv import conv
from .nn.sample import sample
from .ordering.scan import scan
from .ordering.scatter import scatter
from .ordering.search import search
from .ordering.sort import argsort
from .quantization.kernels import decode, decoded_matmul

KERNELS = {
    "matmul": matmul,
    "matmul_to_int32": matmul_to_int32,
    "conv": conv,
    "attention": attention,
    "cache_slots": cache_slots,
    "cache_append": cache_append,
    "sample": sample,
    "scan": scan,
    "scatter": scatter,
    "argsort": argsort,
    "search": search,
    "decode": decode,
    "decoded_matmul": decoded_matmul,
}
