"""Noticing that a weight has changed. A tensor's version counter will not do, since it misses writes through `.data`.

Memory that is PyTorch's alone is marked copy-on-write, with no other owner: anything that then asks for a pointer to
write through clears the mark, and copies nothing. Other memory, such as NumPy's or a mapped file's, can change unseen,
so every call compares it with a copy.
"""

from __future__ import annotations

import ctypes
import hashlib
import threading
import weakref
from collections.abc import Callable, Hashable

import torch

from ...frontend.torch.tensors import is_dense

# A weight that changes more often is state, and compiling it in would cost more than packing it saves.
_MOST_CHANGES = 3
_WHOLE = "whole"

_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


class Contents:
    """Stands for what some memory holds. It is dropped when that changes, or when the memory is freed."""

    def __init__(self, evidence: bytes, changes: int) -> None:
        self.evidence, self.changes = evidence, changes


Records = dict[Hashable, Contents | None]  # By the part of a storage. None is for one that keeps changing.

_records: weakref.WeakKeyDictionary[torch.UntypedStorage, Records] = weakref.WeakKeyDictionary()
_looking = threading.Lock()


def contents_of(tensor: torch.Tensor) -> Contents | None:
    """None if the tensor cannot be taken as a constant."""
    storage = tensor.untyped_storage()
    with _looking:
        records = _records.setdefault(storage, {})
        if _WHOLE in records and (records[_WHOLE] is None or torch._C._is_cow_tensor(tensor)):  # type: ignore
            return records[_WHOLE]
        if storage.resizable() and _mark(tensor):  # Lending a storage to NumPy makes it fixed in size.
            return _update(records, _WHOLE, lambda: _digest(tensor))
        records.pop(_WHOLE, None)
        return _by_comparing(records, tensor) if tensor.is_cpu else None


def _mark(tensor: torch.Tensor) -> bool:
    try:
        tensor.detach()._lazy_clone()
    except RuntimeError:  # It is shared with another process, or comes from another allocator.
        return False
    return True


def _digest(tensor: torch.Tensor) -> bytes:
    """Some operators clear the mark though they only read, which must not count as a change."""
    elements = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
    return hashlib.sha256(elements.to("cpu", copy=True).numpy().data).digest()


def _by_comparing(records: Records, tensor: torch.Tensor) -> Contents | None:
    address, size = part = tensor.data_ptr(), tensor.nbytes
    if not (tensor.is_contiguous() or is_dense(tensor)):
        return None
    if (known := records.get(part)) is not None and _memcmp(address, known.evidence, size) == 0:
        return known
    return _update(records, part, lambda: bytes((ctypes.c_char * size).from_address(address)))


def _update(records: Records, part: Hashable, read: Callable[[], bytes]) -> Contents | None:
    if part not in records:
        records[part] = Contents(read(), 0)
    elif (before := records[part]) is not None and (evidence := read()) != before.evidence:
        records[part] = Contents(evidence, before.changes + 1) if before.changes < _MOST_CHANGES else None
    return records[part]
