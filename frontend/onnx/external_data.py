"""Tensors that a model keeps in other files. A model from a stranger must not be able to read just any file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.files import refuse_lfs_pointer

_HUB_STORE_MARKER = ".huggingface-shared-blobs"


class ExternalData:
    """The files beside one model. `before_reading` is given each one's path from the model's folder."""

    def __init__(self, model: Path, before_reading: Callable[[str], None] | None = None) -> None:
        self._model, self._before_reading = model, before_reading
        self._found: dict[str, Path] = {}

    def read(self, tensor: onnx.TensorProto, dtype: DType) -> Array:
        """The bytes never pass through protobuf, which cannot hold more than 2 GB."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            if location not in self._found:
                self._found[location] = self._find(location)
            return _read(self._found[location], entries, dtype, tuple(tensor.dims))
        except (FusileError, OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise FusileError(f"cannot read the external data of {tensor.name!r} from {location!r}: {reason}") from None

    def _find(self, location: str) -> Path:
        if not location or os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
            raise FusileError("the path must be relative, and must not lead outside the model's folder")
        path = Path(os.path.realpath(self._model.parent / location))
        if not self._is_the_models(path):
            raise FusileError(f"it is a link to {path}, which is outside the model's folder")
        if not path.is_file():
            raise FusileError("it is not a regular file" if path.exists() else "there is no such file beside the model")
        if self._before_reading is not None:
            self._before_reading(location)
        with path.open("rb") as file:
            refuse_lfs_pointer(file.peek(), "it")
        return path

    def _is_the_models(self, path: Path) -> bool:
        """In Hugging Face's cache, the model and its data are both links into one folder of blobs.

        Those may in turn be links into a store that all of the cache's repositories share.
        """
        folder = self._model.parent.resolve()
        if path.is_relative_to(folder):
            return True
        if not self._model.is_symlink():
            return False
        blobs = (folder / self._model.readlink()).parent.resolve()
        store = blobs.parent.parent / "blobs"
        return path.parent == blobs or (path.parent.parent == store and (store / _HUB_STORE_MARKER).is_file())


def locations_in(proto: Message) -> Iterator[str]:
    """Where the tensors anywhere in a model keep their data, from the model's folder."""
    if isinstance(proto, onnx.TensorProto):
        yield from (entry.value for entry in proto.external_data if entry.key == "location")
        return
    for field, value in proto.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from locations_in(inner)


def _read(path: Path, entries: dict[str, str], dtype: DType, shape: tuple[int, ...]) -> Array:
    needed = math.prod(shape) * dtype.numpy.itemsize
    offset, length = entries.get("offset") or "0", entries.get("length") or "0"
    if not offset.isdecimal() or not length.isdecimal():
        raise FusileError(f"its offset and length must be numbers of bytes, but are {offset!r} and {length!r}")
    if int(length) not in (0, needed):
        raise FusileError(f"its length is {length} bytes, but {dtype}{list(shape)} takes {needed}")
    if (end := int(offset) + needed) > (size := path.stat().st_size):
        raise FusileError(f"the file is cut short: it has {size} bytes, but the tensor ends at {end}")
    return np.fromfile(path, np.uint8, needed, offset=int(offset)).view(dtype.numpy).reshape(shape)
