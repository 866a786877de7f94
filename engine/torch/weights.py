"""Noticing that a weight has changed, without reading it.

A tensor's version counter misses writes through `.data`. So its storage is marked copy-on-write, with no other owner:
anything that then asks PyTorch for a pointer to write through clears the mark, and copies nothing.
"""

from __future__ import annotations

import hashlib
import threading
import weakref

import torch

# A weight that changes more often is state, and compiling it in would cost more than packing it saves.
_MOST_CHANGES = 3


class Contents:
    """Stands for what a storage holds. It is dropped when that changes, or when the storage is freed."""

    def __init__(self, digest: bytes, changes: int) -> None:
        self.digest, self.changes = digest, changes


_watched: weakref.WeakKeyDictionary[torch.UntypedStorage, Contents | None] = weakref.WeakKeyDictionary()
_marking = threading.Lock()


def contents_of(tensor: torch.Tensor) -> Contents | None:
    """None if the tensor cannot be taken as a constant."""
    storage = tensor.untyped_storage()
    if torch._C._is_cow_tensor(tensor) and (known := _watched.get(storage)) is not None:  # type: ignore[attr-defined]
        return known
    with _marking:
        if storage not in _watched or _watched[storage] is not None:
            _watched[storage] = _watch(tensor, _watched.get(storage))
        return _watched[storage]


def _watch(tensor: torch.Tensor, before: Contents | None) -> Contents | None:
    storage = tensor.untyped_storage()
    if not storage.resizable():  # NumPy or a mapped file has the same memory, and PyTorch sees no write through those.
        return None
    elements = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
    digest = hashlib.sha256(elements.to("cpu", copy=True).numpy().data).digest()
    try:
        elements._lazy_clone()
    except RuntimeError:  # Shared memory, or that of another allocator.
        return None
    if before is None or before.digest == digest:
        return before or Contents(digest, 0)
    return Contents(digest, before.changes + 1) if before.changes < _MOST_CHANGES else None
