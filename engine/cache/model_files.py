"""The key of a model file without custom ops, found without parsing it.

Its other files, such as ONNX's external data, are known only once it has been imported. So their names are an entry
too, under the key of the main file alone.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from .digests import file_digest, key_of
from .store import Store


class _Version(NamedTuple):
    stamp: tuple[int, int] | None  # It shows a file that was changed, and changed back.
    digest: str | None  # None for a file that is missing.


class ModelFiles:
    def __init__(self, path: Path, settings: Any, store: Store) -> None:
        self._path, self._settings, self._store = path, settings, store
        self._read = {path.name: self._version(path.name)}  # By the path from the model's folder.
        self._names_key = key_of("side files", path.name, self._read[path.name].digest)

    def known_key(self) -> str | None:
        """The key as the files are now, if the model has been imported before."""
        if (names := self._store.read(self._names_key)) is None:
            return None
        return self._key({name: self._read.get(name) or self._version(name) for name in json.loads(names.tobytes())})

    def before_reading(self, name: str) -> None:
        """The importer calls this for each side file."""
        if name not in self._read:
            self._read[name] = self._version(name)

    def key_after_import(self) -> str | None:
        """None if a file has changed meanwhile, since there is no telling which version was imported."""
        if self._read[self._path.name].digest is None or self._read != {x: self._version(x) for x in self._read}:
            return None
        self._store.write(self._names_key, [json.dumps(list(self._read)).encode()])
        return self._key(self._read)

    def _version(self, name: str) -> _Version:
        path = self._path.parent / name
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return _Version(None, None)
        return _Version((status.st_ino, status.st_ctime_ns), file_digest(path, self._store))

    def _key(self, versions: dict[str, _Version]) -> str:
        return key_of("model file", {name: version.digest for name, version in versions.items()}, self._settings)
