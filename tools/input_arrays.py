"""The commands' `--input NAME=FILE.npy`."""

from __future__ import annotations

import argparse
import tokenize
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.files import refuse_lfs_pointer

T = TypeVar("T")


def named_file(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=FILE.npy, but got {text!r}")
    return name, value


def by_name(option: str, pairs: Sequence[tuple[str, T]]) -> dict[str, T]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise FusileError(f"{option} gives {repeated[0]!r} twice")
    return dict(pairs)


def read_inputs(files: Sequence[tuple[str, str]]) -> dict[str, Array]:
    return {name: _read_array(path) for name, path in by_name("--input", files).items()}


def _read_array(path: str) -> Array:
    try:
        with open(path, "rb") as file:
            refuse_lfs_pointer(file.peek(), path)
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise FusileError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError):
        raise FusileError(f"{path} is not a .npy file of numbers, or it is cut short") from None
    if array.dtype == np.dtype("V2"):  # NumPy saves bfloat16 as anonymous pairs of bytes.
        array = array.view(DType.bfloat16.numpy)
    try:
        return array.astype(DType.of(array.dtype).numpy, order="C", copy=False)
    except FusileError as error:
        raise FusileError(f"{path}: {error}") from None
