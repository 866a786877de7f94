"""The functions of `onnx.backend.base.Backend`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...frontend.graph.graph import Graph
from ...frontend.onnx.external_data import ExternalData
from ...frontend.onnx.files import read_model
from ...frontend.onnx.meanings import NEWEST_OPSET, Meanings
from ...runtime.devices import CPU, Accelerator, Device, accelerator_count
from ...simulator.device import Simulator
from ..session import InferenceSession
from ..user_code import load_ops
from .prepared import PreparedModel, Run, as_array


def prepare(
    model: onnx.ModelProto | str | os.PathLike[str],
    device: str | Device = "CPU",
    *,
    num_threads: int | None = None,
    custom_ops_path: str | os.PathLike[str] | None = None,
    **kwargs: Any,
) -> PreparedModel:
    """Compile a model or its file for `"CPU"`, `"CUDA"`, `"CUDA:1"`, `"SIM"` or a Fusile device.

    If an input's value decides a rank or an axis, compiling waits for `run`. Other keywords are ignored,
    since ONNX's test runner passes its own.
    """
    session = InferenceSession([_device_of(device)], num_threads)
    if custom_ops_path is not None:
        load_ops(custom_ops_path)

    def compile_graph(graph: Graph) -> Run:
        compiled = session.load(graph)
        return lambda feed: [tensor.to_numpy() for tensor in compiled.execute(feed)]

    if isinstance(model, onnx.ModelProto):
        return PreparedModel(model, compile_graph)
    if not isinstance(model, str | os.PathLike):
        raise FusileError(f"cannot prepare a {type(model).__name__}; give an onnx.ModelProto or the path of its file")
    try:
        return PreparedModel(read_model(Path(model)), compile_graph, ExternalData(Path(model).absolute()))
    except OSError as error:
        raise FusileError(f"cannot read {error.filename or model}: {error.strerror}") from None


def run_model(
    model: onnx.ModelProto | str | os.PathLike[str], inputs: Any, device: str | Device = "CPU", **kwargs: Any
) -> tuple[Array, ...]:
    """`prepare` a model, and run it once."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str | Device = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int = NEWEST_OPSET,
    **kwargs: Any,
) -> tuple[Array, ...]:
    """Run one node on a value for each input that it names, in a list or a dict. `outputs_info` is not needed."""
    names = [name for name in node.input if name]
    if not isinstance(inputs, Mapping):
        listed = inputs if isinstance(inputs, list | tuple) else [inputs]
        names = names if len(listed) == len(names) else list(dict.fromkeys(names))
        if len(listed) != len(names):
            raise FusileError(f"the node takes the inputs {names}, but got {len(listed)}")
        inputs = dict(zip(names, listed, strict=True))
    feed = {name: as_array(name, value) for name, value in inputs.items()}
    declared = [onnx.helper.make_tensor_value_info(name, DType.of(x.dtype).value, x.shape) for name, x in feed.items()]
    graph = onnx.helper.make_graph([node], "node", declared, [onnx.ValueInfoProto(name=x) for x in node.output if x])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset_version)])
    return run_model(model, feed, device, **kwargs)


def supports_device(device: str | Device) -> bool:
    """Whether this machine has the device."""
    try:
        _device_of(device)
    except FusileError:
        return False
    return True


def is_compatible(model: onnx.ModelProto, device: str | Device = "CPU", **kwargs: Any) -> bool:
    """Whether this machine has the device, and the model's opset and operators are supported."""
    try:
        return not Meanings(model).random_nodes and supports_device(device)
    except FusileError:
        return False


def _device_of(device: str | Device) -> Device:
    if not isinstance(device, str):
        return InferenceSession([device]).devices[0]
    if (parts := re.fullmatch(r"(CPU|SIM|CUDA)(?::([0-9]{1,9}))?", device.upper())) is None:
        raise FusileError(f"the device must be 'CPU', 'CUDA', 'CUDA:n', 'SIM' or a Fusile device, not {device!r}")
    if parts[1] != "CUDA":
        return CPU() if parts[1] == "CPU" else Simulator()
    if (index := int(parts[2] or 0)) >= (count := accelerator_count()):
        raise FusileError(f"there is no device {device!r}: this machine has {count} GPUs; 'SIM' simulates one")
    return Accelerator(index)
