"""The containers that a program's arguments and results come in, which PyTorch calls pytrees."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch.utils import _pytree as pytree

Path = tuple[Any, ...]


def leaf_paths(spec: Any) -> list[Path]:
    """For each leaf, the keys, fields and positions that lead to it."""
    if spec.is_leaf():
        return [()]
    return [(key, *path) for key, child in zip(_keys(spec), spec.children(), strict=True) for path in leaf_paths(child)]


def _keys(spec: Any) -> Any:
    """A dict's context is its keys, a named tuple's is its class, and a dataclass's starts with its fields."""
    context = getattr(spec.context, "_fields", spec.context)
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]
    fits = isinstance(context, list | tuple) and len(context) == spec.num_children
    return context if fits else range(spec.num_children)


@contextmanager
def standing_in_for_classes(program_text: str) -> Iterator[None]:
    """PyTorch loads a file only if its containers' classes have been imported, but we need only their keys."""
    named = set(re.findall(r'\\"type\\": \\"([^\\]+)\\"', program_text))
    missing = named - pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.keys()
    for name in missing:
        _register_stand_in(name)
    try:
        yield
    finally:
        for name in missing:
            del pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]


def _register_stand_in(name: str) -> None:
    class StandIn:
        def __init__(self, children: Any, context: Any) -> None:
            self.children, self.context = list(children), context

    def with_keys(each: StandIn) -> tuple[Any, Any]:
        return [(pytree.SequenceKey(n), child) for n, child in enumerate(each.children)], each.context

    pytree.register_pytree_node(
        StandIn,
        lambda each: (each.children, each.context),
        StandIn,
        serialized_type_name=name,
        to_dumpable_context=json.dumps,
        from_dumpable_context=_parsed,
        flatten_with_keys_fn=with_keys,
    )


def _parsed(context: Any) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(context)
    return context
