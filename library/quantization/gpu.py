"""The product with quantized weights on a GPU."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..linalg.product import dot
from .formats import Format


def multiply_on_gpu(out: lang.Ref, x: lang.Ref, blocks: lang.Ref, stored: Format) -> None:
    def element(index: tuple[Any, ...]) -> Any:
        return dot(lambda k: (x[*index[:-1], k], stored.element(blocks, index[-1:], k)), x.shape[-1], DType.float32)

    lang.foreach(out, element)
