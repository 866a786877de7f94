"""The passes that `fusile-opt` knows by name: those in `--load` files, then Fusile's, then installed packages'."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from xdsl.context import Context
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from ..base.errors import FusileError, suggest
from ..engine.user_code import load_ops
from ..passes.pipeline import OPTIONAL_PASSES, default_pipeline

WHOLE_PIPELINE = "default"


class KnownPasses:
    def __init__(self, files: Sequence[str]) -> None:
        loaded = [each for file in files for each in vars(load_ops(file)).values()]
        classes = [*map(type, (*default_pipeline(), *OPTIONAL_PASSES)), *loaded]
        self._classes: dict[str, type[ModulePass]] = {each.name: each for each in classes if _is_pass(each)}
        self._plugins = _Plugins()

    def parse(self, text: str) -> Iterator[ModulePass]:
        """The passes in `name,name{option=value}`."""
        try:
            specs = list(parse_pipeline(",".join(part.strip() for part in text.split(","))))
        except ArgSpecParseError as error:
            raise FusileError(str(error).rstrip()) from None
        for spec in specs:
            if spec.name == WHOLE_PIPELINE:
                yield from default_pipeline()
                continue
            try:
                yield self._named(spec.name).from_spec(spec)
            except (TypeError, ValueError) as error:
                raise FusileError(f"the options of {spec.name!r} are wrong: {error}") from None

    def register_dialects(self, context: Context) -> None:
        """Let the context load the plugins' dialects when the IR uses them."""
        for name, make in self._plugins.dialects.items():
            if name not in context.registered_dialect_names and context.get_optional_dialect(name) is None:
                context.register_dialect(name, make)

    def _named(self, name: str) -> type[ModulePass]:
        if name in self._classes:
            return self._classes[name]
        if name in self._plugins.offers:
            return self._plugins.load_pass(name)
        known = list(dict.fromkeys([*self._classes, *self._plugins.offers]))
        hint = suggest(name, known) or f"; the passes are {', '.join(known)}"
        broken = "".join(f"\nIt may be in a broken plugin: {problem}" for problem in self._plugins.problems)
        raise FusileError(f"there is no pass {name!r}{hint}{broken}")


class _Plugins:
    """What installed packages offer. A broken one is an error only for a user who wants something of it."""

    def __init__(self) -> None:
        self.offers: dict[str, list[tuple[EntryPoint, Callable[[], Any]]]] = {}
        self.dialects: dict[str, Callable[[], Any]] = {}
        self.problems: list[str] = []
        for entry in entry_points(group="fusile.passes"):
            self.offers.setdefault(entry.name, []).append((entry, entry.load))
        for entry in entry_points(group="xdsl.universe"):
            if entry.module != "xdsl.universe":  # xDSL's own passes are for dialects that Fusile does not use.
                try:
                    self._add_universe(entry)
                except FusileError as error:
                    self.problems.append(str(error))

    def _add_universe(self, entry: EntryPoint) -> None:
        from xdsl.universe import Universe  # Slow to import, and most environments have no such plugin.

        universe = _loaded(entry, entry.load)
        if not isinstance(universe, Universe):
            raise FusileError(f"{_describe(entry)} is not an xDSL Universe")
        self.dialects.update(universe.all_dialects)
        for name, load in universe.all_passes.items():
            self.offers.setdefault(name, []).append((entry, load))

    def load_pass(self, name: str) -> type[ModulePass]:
        found = {_pass_class(name, entry, load): entry for entry, load in self.offers[name]}
        if len(found) > 1:
            places = " and ".join(sorted(map(_describe, found.values())))
            raise FusileError(f"{places} each have a pass {name!r}; choose one by importing it in a --load file")
        return next(iter(found))


def _pass_class(name: str, entry: EntryPoint, load: Callable[[], Any]) -> type[ModulePass]:
    found = _loaded(entry, load)
    if not _is_pass(found) or found.name != name:
        raise FusileError(f"{_describe(entry)} must give a ModulePass class named {name!r}, but it gives {found!r}")
    return found


def _loaded(entry: EntryPoint, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except (Exception, SystemExit) as error:
        raise FusileError(f"{_describe(entry)} failed to load: {type(error).__name__}: {error}") from error


def _describe(entry: EntryPoint) -> str:
    return f"the entry point {entry.value!r}" + (f" of the package {entry.dist.name}" if entry.dist else "")


def _is_pass(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, ModulePass) and hasattr(value, "name")
