"""Finding the files that hold a model's weights."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from ...base.errors import FusileError
from ...base.files import check_nesting, decode_text
from ...base.mapped_file import MappedFile
from .weight import Unusable, Weight, Weights

_Contents = tuple[dict[str, Weight | Unusable], dict[str, Any]]

# What a folder is searched for, in this order. As in transformers, a whole model goes before shards beside it.
_PATTERNS = ("model.safetensors", "*.safetensors.index.json", "*.safetensors", "*-00001-of-*.gguf", "*.gguf")
_GGUF_PART = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})(\.gguf)", re.IGNORECASE)


def load_weights(path: str | os.PathLike[str]) -> Weights:
    """Map a `.safetensors` or `.gguf` file, the shards that a `.safetensors.index.json` lists, or a folder of those.

    Only the names, types and metadata are read now.
    """
    if not isinstance(path, str | os.PathLike):
        raise FusileError(f"load_weights takes the path of a file or a folder, not {path!r}")
    found = _file_in(Path(path)) if os.path.isdir(path) else Path(path)
    if part := _GGUF_PART.fullmatch(found.name):
        return Weights(found, *_read_parts(found.parent, *part.groups()))
    return Weights(found, *(_read_shards if found.suffix.lower() == ".json" else _read_file)(found))


def _file_in(folder: Path) -> Path:
    for pattern in _PATTERNS:
        match sorted(path for path in folder.glob(pattern) if not path.name.startswith(".")):
            case [only]:
                return only
            case [*several] if several:
                names = ", ".join(path.name for path in several)
                raise FusileError(f"{folder} has several weight files and no one index of them; name one of {names}")
    raise FusileError(f"{folder} has no .safetensors or .gguf file")


def _read_file(path: Path) -> _Contents:
    file = MappedFile.open(path)
    if file[:4] == b"GGUF" or path.suffix.lower() == ".gguf":
        from .gguf_file import read
    else:
        from .safetensors_file import read
    contents = read(file)
    file.check_unchanged()
    return contents


def _read_parts(folder: Path, stem: str, count: str, suffix: str) -> _Contents:
    """Of a GGUF file that was split. The first has the metadata."""
    parts = [_read_file(folder / f"{stem}-{n:05}-of-{count}{suffix}") for n in range(1, max(int(count), 1) + 1)]
    return {name: entry for entries, _ in parts for name, entry in entries.items()}, parts[0][1]


def _read_shards(path: Path) -> _Contents:
    index = _read_index(path)
    shards = {name: _read_file(path.parent / name) for name in dict.fromkeys(index["weight_map"].values())}
    for name, shard in index["weight_map"].items():
        if name not in shards[shard][0]:
            raise FusileError(f"{path} says that {name!r} is in {shard}, which has no such tensor")
    metadata = {key: value for _, own in shards.values() for key, value in own.items()}
    entries = {name: shards[shard][0][name] for name, shard in index["weight_map"].items()}
    return entries, metadata | (index.get("metadata") or {})


def _read_index(path: Path) -> dict[str, Any]:
    text = decode_text(MappedFile.open(path)[:], path, "JSON")
    check_nesting(text, path, comment="//")
    try:
        index = json.loads(text)
    except ValueError as error:
        raise FusileError(f"{path} is not valid JSON: {error}") from None
    files = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(files, dict) or not all(isinstance(name, str) for name in files.values()):
        raise FusileError(f'{path} is not an index of shards: it needs a "weight_map" from tensors to file names')
    if not isinstance(index.get("metadata"), dict | None):
        raise FusileError(f'{path} is not an index of shards: its "metadata" must be an object')
    for name in files.values():
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise FusileError(f"{path} names the shard {name!r}, which is outside its folder")
    return index
