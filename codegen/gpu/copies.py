"""An `asynchronous` store of what was just loaded from a tensor is one `cp.async`. LLVM then drops the unused load.

Once a prologue or a strided view has been spliced in, the store is a plain one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from xdsl.ir import BlockArgument

from ...base.dtypes import DType
from ...ir import kernel
from ..llvm import VOID, Value, ir
from .accesses import GpuAccess
from .shared_memory import SHARED_POINTER

if TYPE_CHECKING:
    from .threads import ThreadFunction

_GLOBAL_POINTER = ir.PointerType(addrspace=1)
# By size in bytes. Only the largest can bypass L1.
_CACHING = {4: "ca", 8: "ca", 16: "cg"}


def emit_asynchronous_store(function: ThreadFunction, store: kernel.StoreOp) -> None:
    emit, load = function.emit, store.value.owner
    destination: GpuAccess = function.access_of(store)
    size = destination.lanes * destination.align
    from_global = isinstance(load, kernel.LoadOp) and isinstance(load.ref, BlockArgument)
    to_shared = isinstance(store.ref.owner, kernel.SharedOp)
    if not from_global or not to_shared or size not in _CACHING or destination.dtype is DType.bool:
        return destination.store(function.values[store.value])
    assert isinstance(load, kernel.LoadOp)
    source: GpuAccess = function.access_of(load)
    to, start = destination.start_of_whole_vector(), source.start_of_whole_vector()
    if to is None or start is None:
        return destination.store(function.values[store.value])

    def copy() -> None:
        pointers = emit.addrspacecast(to, SHARED_POINTER), emit.addrspacecast(start, _GLOBAL_POINTER)
        function.nvvm(f"cp.async.{_CACHING[size]}.shared.global.{size}", VOID, *pointers)

    tests: list[Value] = [*destination.alignment_tests(to), *source.alignment_tests(start)]
    source.if_all(tests, copy, lambda: destination.store(source.load_by_lane(start)))
