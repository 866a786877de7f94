"""Arrays that are made only when they are needed, and of which a process holds one copy.

A weight in a file is one, and so is whatever the compiler makes of it: its transpose, its cast, its packed form.
Equal keys mean equal contents, in any graph and in any process.
"""

from __future__ import annotations

import hashlib
import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, densified, is_dense
from .mapped_file import MappedFile
from .weight_memory import weight_copy

_held: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Deferred:
    """`compute(*operands)`, which has this dtype and shape. `recipe` must say exactly what `compute` does."""

    def __init__(
        self,
        recipe: object,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        compute: Callable[..., Array],
        operands: Sequence[Array | Deferred] = (),
    ) -> None:
        self.dtype, self.shape, self.size = dtype, tuple(shape), math.prod(shape)
        self.compute, self.operands = compute, operands
        facts = recipe, dtype.name, self.shape, [*map(digest_of, operands)]
        self.key = hashlib.sha256(ascii(facts).encode()).hexdigest()
        self.files: set[MappedFile] = {file for x in operands if isinstance(x, Deferred) for file in x.files}

    @staticmethod
    def in_file(file: MappedFile, offset: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Deferred:
        def view() -> Array:
            raw = file.bytes[offset : offset + math.prod(shape) * dtype.itemsize]
            is_bool_beyond_one = dtype == np.bool_ and raw.max(initial=0) > 1  # Generated code knows only 0 and 1.
            return (raw != 0 if is_bool_beyond_one else raw.view(dtype)).reshape(shape)

        deferred = Deferred((file.key, offset), dtype, shape, view)
        deferred.files.add(file)
        return deferred

    @staticmethod
    def copy_of(array: Array) -> Deferred:
        deferred = Deferred(digest_of(array), array.dtype, array.shape, lambda: copy)
        copy = hold(deferred.key, weight_copy(array))
        return deferred

    def check_files(self) -> None:
        for file in self.files:
            file.check_unchanged()


def derive(
    recipe: object,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    compute: Callable[..., Array],
    operands: Sequence[Array | Deferred],
) -> Array | Deferred:
    """`compute(*operands)`: deferred if an operand is, and otherwise now."""
    is_deferred = any(isinstance(operand, Deferred) for operand in operands)
    return Deferred(recipe, dtype, shape, compute, operands) if is_deferred else compute(*operands)


def digest_of(array: Array | Deferred) -> str:
    if isinstance(array, Deferred):
        return array.key
    contents = hashlib.sha256(densified(array).reshape(-1).view(np.uint8).data)
    return f"{array.dtype}{array.shape}{contents.hexdigest()}"


def held(key: str) -> Array | None:
    return _held.get(key)


def hold(key: str, array: Array) -> Array:
    """The process's one copy, which is this one unless there is another. It goes with its last user."""
    array.flags.writeable = False
    with _lock:
        return _held.setdefault(key, array)


def keys_by_id() -> dict[int, str]:
    """For each array that is held now."""
    with _lock:
        return {id(array): key for key, array in _held.items()}


def materialize(wanted: Sequence[Array | Deferred]) -> list[Array]:
    """Dense arrays. Each step runs once, and its result is dropped as soon as nothing needs it."""
    results = {each.key for each in wanted if isinstance(each, Deferred)}
    values: dict[str, Array] = {}
    steps = _steps(sorted(wanted, key=lambda x: x.size), values)  # The largest intermediates come while little is held.
    uses = Counter(x.key for step in steps for x in step.operands if isinstance(x, Deferred))
    for step in steps:
        step.check_files()  # A page past the end of a file that was cut short cannot be read.
        values[step.key] = step.compute(*(values[x.key] if isinstance(x, Deferred) else x for x in step.operands))
        if step.key in results:
            values[step.key] = _kept(step, values[step.key])
        for key in [x.key for x in step.operands if isinstance(x, Deferred)]:
            uses[key] -= 1
            if not uses[key] and key not in results:
                del values[key]
    return [values[each.key] if isinstance(each, Deferred) else each for each in wanted]


def _steps(wanted: Iterable[Array | Deferred], known: dict[str, Array]) -> list[Deferred]:
    """What must be computed, last wanted first, each after its operands. What is held goes in `known`."""
    steps: dict[str, Deferred] = {}
    pending = [(each, False) for each in wanted]
    while pending:
        step, is_ready = pending.pop()
        if not isinstance(step, Deferred) or step.key in steps or step.key in known:
            continue
        if is_ready:
            steps[step.key] = step
        elif (array := held(step.key)) is not None:
            step.check_files()
            known[step.key] = array
        else:
            pending += [(step, True), *((operand, False) for operand in step.operands)]
    return list(steps.values())


def _kept(step: Deferred, array: Array) -> Array:
    """A dense view of a file stays one. Anything else gets memory of its own, and the file's pages are let go."""
    if not (is_dense(array) and MappedFile.place_of(array)):
        array = weight_copy(array)
        for file in step.files:
            file.release_pages()
        step.check_files()
    return hold(step.key, array.view())
