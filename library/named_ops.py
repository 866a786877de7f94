"""The kernel for each op that the graph dialect names. Internal."""

from .comm.collectives import collective, receive, send
from .kv_cache.append import cache_append
from .kv_cache.slots import cache_slots
from .linalg.grouped import grouped_matmul
from .linalg.matmul import matmul, matmul_to_int32
from .nn.attention import attention
from .nn.conv import conv
from .nn.sample import sample
from .nn.winograd import winograd_conv
from .ordering.scan import scan
from .ordering.scatter import scatter
from .ordering.search import search
from .ordering.sort import argsort
from .quantization.kernels import decode, decoded_grouped_matmul, decoded_matmul
from .state_space.causal_conv import causal_conv
from .state_space.selective_scan import selective_scan

KERNELS = {
    "matmul": matmul,
    "matmul_to_int32": matmul_to_int32,
    "grouped_matmul": grouped_matmul,
    "conv": conv,
    "winograd_conv": winograd_conv,
    "attention": attention,
    "cache_slots": cache_slots,
    "cache_append": cache_append,
    **dict.fromkeys(("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all"), collective),
    "send": send,
    "recv": receive,
    "sample": sample,
    "scan": scan,
    "scatter": scatter,
    "argsort": argsort,
    "search": search,
    "decode": decode,
    "decoded_matmul": decoded_matmul,
    "decoded_grouped_matmul": decoded_grouped_matmul,
    "selective_scan": selective_scan,
    "causal_conv": causal_conv,
}
