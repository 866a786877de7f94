"""Contenders from each framework, with its best settings and with inputs that are already its own kind of tensor.

A name such as "ONNX Runtime (fused)" is a second way to use one peer. The tables show each peer's faster way.
"""

import ctypes
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
import torch
import torch._inductor.config
import transformers
from peers import onnx_runtime
from timing import Contenders

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def configure(threads: int) -> None:
    """Call it before any framework has run."""
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    os.environ["PJRT_NPROC"] = str(threads)  # The size of XLA's pool.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Handing a call to another thread only delays it.
    # PyTorch and XLA take every tensor from malloc. If that gave memory back to the system, they would be timed on page
    # faults, which a deployment avoids with another allocator.
    for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(option, value)


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as the frameworks' own tensors do."""
    return torch.tensor(array).numpy()


def onnx_model(signature: str, body: str, constants: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    opsets = '"" : 18' + ', "com.microsoft" : 1' * ("com.microsoft" in body)
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> g {signature} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def ort(model: str | onnx.ModelProto, inputs: Mapping[str, np.ndarray], threads: int) -> Callable[[], object]:
    """`run` uses a NumPy array where it is, and hands its outputs over without a copy."""
    session = onnx_runtime(model if isinstance(model, str) else model.SerializeToString(), threads)
    return functools.partial(session.run, [session.get_outputs()[0].name], dict(inputs))


def pytorch(function: Callable[..., torch.Tensor], inputs: Sequence[np.ndarray]) -> Contenders:
    """Eager and compiled. Inductor gets the fixed shape, and may fold and pack a module's weights.

    Call it, and what it gives, in inference mode.
    """
    tensors = [*map(torch.from_numpy, inputs)]
    torch.compiler.reset()  # Or it would stop compiling a function after a few shapes.
    compiled = torch.compile(function, dynamic=False)
    with torch._inductor.config.patch(freezing=True):
        compiled(*tensors)
    return {"torch.compile": functools.partial(compiled, *tensors), "PyTorch": functools.partial(function, *tensors)}


def xla(function: Callable[..., Any], inputs: Sequence[np.ndarray]) -> Contenders:
    arrays, compiled = [*map(jax.device_put, inputs)], jax.jit(function)
    return {"XLA": lambda: compiled(*arrays).block_until_ready()}
