"""An artifact for whatever a session loads: from the cache if it is there, and otherwise compiled and kept."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base.target import Target
from ...codegen.machine import host_target
from ..artifact import Artifact
from ..garbage import collecting_rarely
from ..progress import compiling
from .digests import target_facts, usable_store
from .entries import decode, encode
from .model_files import ModelFiles
from .store import Store
from .versions import is_unchanged
from .weights import WeightIsGone


@dataclass(frozen=True)
class Request:
    """The arguments of a `load`, not yet checked, and what its session adds."""

    source: Any
    input_shapes: Any
    pipeline: Any
    checked: bool
    target: Target
    threads: int

    def settings(self) -> tuple[Any, ...]:
        """A GPU's host program is for this CPU, and the explanation has figures for the thread count."""
        return self.checked, target_facts(self.target), target_facts(host_target()), self.threads

    def file_settings(self) -> tuple[Any, ...] | None:
        """With the pinned shapes. None unless it is a file, for the default passes, and the shapes are well formed."""
        if not isinstance(self.source, str | os.PathLike) or self.pipeline is not None:
            return None
        shapes = {} if self.input_shapes is None else self.input_shapes
        if not isinstance(shapes, Mapping) or not all(_is_pin(*pin) for pin in shapes.items()):
            return None
        return *self.settings(), [(name, [*map(int, sizes)]) for name, sizes in shapes.items()], _own_operators()


def _own_operators() -> list[str]:
    """The ops of this process that may take the place of standard ONNX operators, whose names are capitalised."""
    registry = sys.modules.get("fusile.frontend.lang.registry")  # Without it there are none, and no need to import it.
    ops = registry.registered() if registry else []
    return sorted(op.full_name for op in ops if op.name[:1].isupper() and op.domain in (None, "", "ai.onnx"))


def _is_pin(name: Any, sizes: Any) -> bool:
    return type(name) is str and isinstance(sizes, list | tuple) and all(isinstance(n, numbers.Integral) for n in sizes)


def artifact_for(request: Request) -> Artifact:
    store, settings, files = usable_store(), request.file_settings(), None
    if store is not None and settings is not None:
        files = ModelFiles(Path(request.source), settings, store)
        if found := find(store, files.known_key(), request.target):
            return found
    with compiling("loading the model"), collecting_rarely():
        from .compiling import compile_and_keep

        return compile_and_keep(request, store, files)


def find(store: Store, key: str | None, target: Target) -> Artifact | None:
    content = None if key is None else store.read(key)
    try:
        return None if content is None else decode(content, target, store)
    except WeightIsGone:
        return None


def keep(store: Store, key: str | None, artifact: Artifact) -> None:
    if key is not None and is_unchanged():
        entry, weights = encode(artifact)
        store.write(key, entry, needs=weights)
