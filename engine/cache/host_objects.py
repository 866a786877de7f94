"""Code for this CPU that depends on nothing but the compiler, such as the thread pool."""

from __future__ import annotations

from collections.abc import Callable

from ...codegen.machine import host_target
from .digests import key_of, target_facts, usable_store
from .versions import is_unchanged


def host_object(name: str, build: Callable[[], bytes]) -> bytes:
    if (store := usable_store()) is None:
        return build()
    key = key_of("host object", name, target_facts(host_target()))
    if (found := store.read(key)) is not None:
        return found.tobytes()
    code = build()
    if is_unchanged():
        store.write(key, [code])
    return code
