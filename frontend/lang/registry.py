"""Ops by name: those that this process has defined, and those that installed packages offer."""

from __future__ import annotations

from importlib import metadata
from typing import TYPE_CHECKING

from ...base.errors import FusileError, suggest

if TYPE_CHECKING:
    from .op import Op

ENTRY_POINTS = "fusile.ops"

_ops: dict[str, Op] = {}
_tried: dict[metadata.EntryPoint, str | None] = {}  # With the reason, for those that did not load.


def register(op: Op) -> None:
    _ops[op.full_name] = op


def registered() -> list[Op]:
    return list(_ops.values())


def find_op(name: str, domain: str | None = None) -> Op:
    """The op last defined under a name, or else an installed one. With `domain`, other domains' do not count."""
    if not isinstance(name, str):
        raise FusileError(f"an op's name is a string, not {name!r}")
    if not (found := _matches(name, domain)):
        _load_installed()
        found = _matches(name, domain)
    if len(found) > 1:
        raise FusileError(f"several ops are named {name!r}; say which: {', '.join(op.full_name for op in found)}")
    if not found:
        elsewhere = "".join(f"; there is one in the domain {op.domain!r}" for op in _matches(name, None))
        near = elsewhere or suggest(name, {op.name for op in _ops.values()})
        raise FusileError(f"there is no op named {name!r}{near}{''.join(filter(None, _tried.values()))}")
    return found[0]


def defined_op(name: str, domain: str) -> Op | None:
    """Like `find_op`, but without importing the installed packages."""
    return next(iter(_matches(name, domain)), None)


def _matches(name: str, domain: str | None) -> list[Op]:
    in_domains = [op for op in _ops.values() if op.name == name and op.domain is not None]
    exact = [_ops[name]] if name in _ops else []
    return (exact or in_domains) if domain is None else ([op for op in in_domains if op.domain == domain] or exact)


def _load_installed() -> None:
    own = dict(_ops)
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        if entry not in _tried:
            try:
                _tried[entry] = None
                entry.load()
            except Exception as error:  # One broken package must not hide the others' ops.
                _tried[entry] = f"; the installed ops in {entry.value!r} did not load ({type(error).__name__}: {error})"
    _ops.update(own)
