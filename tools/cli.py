"""The `fusile` command."""

from __future__ import annotations

import argparse
import io
import mmap
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import __version__
from ..base.errors import FusileError, suggest
from ..base.exported import is_library_name
from ..base.files import write_atomically
from ..base.target import GPU_TARGET_NAMES, NAMED_TARGETS
from .exits import reporting_errors
from .input_arrays import by_name, named_file, read_inputs

if TYPE_CHECKING:
    from ..runtime.devices import Device


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(.+)=((?:[0-9]+[x,])*[0-9]+|)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected NAME=1x128, but got {text!r}")
    return match[1], tuple(map(int, re.findall("[0-9]+", match[2])))


def _size(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)=([0-9]{1,18})", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected NAME=128, but got {text!r}")
    return match[1], int(match[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fusile", description="Compile and run machine-learning models.")
    parser.add_argument("--version", action="version", version=f"fusile {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", metavar="MODEL", help="a .onnx, .onnxtxt, .pt2, .mlir or .so file, or script.py:graph")
    shared.add_argument("--custom-ops", metavar="PATH", help="a Python file or package that defines ops")
    shared.add_argument(
        "--shape", metavar="NAME=1x128", type=_shape, action="append", default=[], help="pin an input's shape"
    )

    targeted = argparse.ArgumentParser(add_help=False, parents=[shared])
    targeted.add_argument("--target", choices=["host", *NAMED_TARGETS], default="host")

    compile_ = commands.add_parser("compile", parents=[targeted], help="write a model as a library, or as text")
    compile_.add_argument("-o", "--output", metavar="FILE", help="by default libMODEL.so, or standard output")
    compile_.add_argument(
        "--emit", choices=["so", "ir", "llvm", "asm", "ptx"], default="so", help="ir is the graph before any pass"
    )
    compile_.add_argument("--prefix", help="of the library's C names; by default its file's stem without lib")
    compile_.add_argument("--external-weights", action="store_true", help="keep the weights in a file of their own")
    compile_.set_defaults(command=_compile)

    run = commands.add_parser("run", parents=[shared], help="run a model on .npy files")
    run.add_argument("--input", metavar="NAME=FILE.npy", type=named_file, action="append", default=[])
    run.add_argument("-o", "--output", metavar="FILE.npz", help="save the outputs by name, instead of printing them")
    run.add_argument("--device", choices=["cpu", "cuda", "sim"], default="cpu", help="sim is a simulated GPU")
    run.add_argument("--target", choices=GPU_TARGET_NAMES, help="what to compile for, with --device cuda or sim")
    run.add_argument("--checked", action="store_true", help="report accesses out of bounds and unwritten outputs")
    run.set_defaults(command=_run)

    explain = commands.add_parser("explain", parents=[targeted], help="show what fused, what did not, and why")
    explain.add_argument("--html", metavar="FILE", help="write a page with a picture, and each kernel's code")
    explain.set_defaults(command=_explain)

    bench = commands.add_parser("bench", parents=[shared], help="time a model and each of its kernels")
    bench.add_argument("--input", metavar="NAME=FILE.npy", type=named_file, action="append", default=[])
    bench.add_argument(
        "--size", metavar="NAME=128", type=_size, action="append", default=[], help="run with a symbolic size at this"
    )
    bench.add_argument("--device", choices=["cpu", "cuda", "sim"], default="cpu", help="sim cannot be timed")
    bench.add_argument("--target", choices=GPU_TARGET_NAMES, help="what to compile for, with --device cuda")
    bench.add_argument("--threads", metavar="N", type=int, help="by default, one for each core")
    bench.add_argument("--seconds", metavar="S", type=float, default=1.0, help="how long to time the model for")
    bench.add_argument("--trace", metavar="FILE.json", help="write a trace for ui.perfetto.dev")
    bench.set_defaults(command=_bench)

    doctor = commands.add_parser("doctor", help="show what this machine has, and what to do about what it lacks")
    doctor.set_defaults(command=_doctor)
    return parser


def _check_output(option: str, path: str | None, sources: Sequence[str]) -> None:
    """Find a mistake in the name of an output file before the work, not after it."""
    if path is None:
        return
    if os.path.isdir(path or "."):
        raise FusileError(f"{option} must name a file, but {path!r} is a folder")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise FusileError(f"cannot write {path}: there is no folder {folder}")
    for source in sources:
        for read in [source, *_external_data(source, path)] if os.path.isfile(path) and os.path.isfile(source) else ():
            if os.path.isfile(read) and os.path.samefile(path, read):
                raise FusileError(f"{option} would overwrite {read}, which this command reads")


def _external_data(model: str, output: str) -> list[str]:
    """An ONNX model's other files. Parsing it would slow a cached run, so that waits until it mentions the output."""
    if not model.lower().endswith((".onnx", ".onnxtxt")) or os.path.getsize(model) == 0:
        return []
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if all(content.find(os.fsencode(os.path.basename(name))) < 0 for name in (output, os.path.realpath(output))):
            return []
    from ..frontend.onnx.external_data import locations_in
    from ..frontend.onnx.files import read_model

    names = set(locations_in(read_model(Path(model))))
    return [os.path.join(os.path.dirname(model), os.fsdecode(name)) for name in names]


def _is_script(path: str) -> bool:
    return path.lower().endswith(".py")


def _model_file(arguments: argparse.Namespace) -> str:
    script = arguments.model.rpartition(":")[0]
    return script if _is_script(script) else arguments.model


def _model_files(arguments: argparse.Namespace) -> list[str]:
    """The model, the weights beside its IR, and its custom ops."""
    model, ops = _model_file(arguments), arguments.custom_ops
    stem, suffix = os.path.splitext(model)
    weights = [f"{stem}.safetensors", f"{stem}.SAFETENSORS"] if suffix.lower() == ".mlir" else []
    return [model, *weights, *([] if ops is None else [ops, *map(str, Path(ops).rglob("*.py"))])]


@contextmanager
def _as_script(path: str) -> Iterator[None]:
    """A user's code must not see our arguments as its own, nor end our process."""
    ours, sys.argv = sys.argv, [path]
    try:
        yield
    except SystemExit:
        raise FusileError(f'{path} exits when it is imported; put that under `if __name__ == "__main__":`') from None
    finally:
        sys.argv = ours


def _model_source(arguments: argparse.Namespace) -> object:
    """The path, or the Graph that `script.py:name` stands for."""
    file = _model_file(arguments)
    if arguments.custom_ops is None and not _is_script(file):
        return file  # The compiler may not be needed at all.
    from ..engine.user_code import load_ops, load_python

    if arguments.custom_ops is not None:
        with _as_script(arguments.custom_ops):
            load_ops(arguments.custom_ops)
    if not _is_script(file):
        return file
    name = arguments.model[len(file) + 1 :]
    if not name:
        raise FusileError(f"name the Graph in the script, as in {file}:graph")
    with _as_script(file):
        found = vars(load_python(file))
    if name not in found:
        raise FusileError(f"{file} defines no {name!r}{suggest(name, found)}")
    if callable(found[name]):
        raise FusileError(f"{name!r} in {file} must be a Graph, not a function or class that makes one")
    return found[name]


def _export(arguments: argparse.Namespace) -> None:
    from ..engine.cache.lookup import Request, artifact_for
    from ..engine.compiler import resolve_target
    from ..engine.export import export, plan_export
    from ..engine.session import InferenceSession

    target, read = resolve_target(arguments.target), _model_files(arguments)
    path = f"lib{Path(_model_file(arguments)).stem}.so" if arguments.output is None else arguments.output
    _check_output("-o", path, read)
    destination = plan_export(path, target, arguments.prefix)
    for beside in (destination.header, destination.weights):
        _check_output("-o", str(beside), read)
    shapes, threads = by_name("--shape", arguments.shape), InferenceSession().num_threads
    artifact = artifact_for(Request(_model_source(arguments), shapes, None, False, target, threads))
    export(artifact, destination, external_weights=arguments.external_weights)


def _compile(arguments: argparse.Namespace) -> None:
    if is_library_name(arguments.model):
        raise FusileError(f"{arguments.model} is compiled already; give the model that it was compiled from")
    if arguments.emit == "so":
        return _export(arguments)
    if arguments.prefix is not None or arguments.external_weights:
        raise FusileError(f"--prefix and --external-weights are for --emit so, not --emit {arguments.emit}")
    _write_text(arguments)


def _write_text(arguments: argparse.Namespace) -> None:
    from ..engine.compiler import compile_source, generating_code, resolve_target
    from ..engine.sources import import_source
    from ..ir.module import module_text, save_module

    target = resolve_target(arguments.target)
    if arguments.emit == "ptx" and not target.is_gpu:
        raise FusileError(f"--emit ptx needs a GPU target, such as --target sm_80, but the target is {target.name}")
    _check_output("-o", arguments.output, _model_files(arguments))
    source = import_source(_model_source(arguments), by_name("--shape", arguments.shape))
    if arguments.emit != "ir":
        _, code = compile_source(source, target)
        with generating_code(source, target):
            text = code.llvm_ir() if arguments.emit == "llvm" else code.assembly()  # A GPU's assembly is PTX.
    elif arguments.output is None:
        text = module_text(source.module) + "\n"
    else:
        return save_module(source.module, arguments.output)
    if arguments.output is None:
        sys.stdout.write(text)
    else:
        write_atomically(arguments.output, [text.encode()])


def _explain_library(arguments: argparse.Namespace) -> None:
    from ..runtime.exported import read_description

    if arguments.html or arguments.shape or arguments.custom_ops or arguments.target != "host":
        raise FusileError(f"{arguments.model} is compiled already, so it has only the text, and takes no options")
    print(read_description(arguments.model).explanation)


def _explain(arguments: argparse.Namespace) -> None:
    if is_library_name(arguments.model):
        return _explain_library(arguments)
    from ..engine.compiler import resolve_target
    from ..engine.explain.command import explain
    from ..engine.session import InferenceSession
    from ..engine.sources import import_source

    _check_output("--html", arguments.html, _model_files(arguments))
    source = import_source(_model_source(arguments), by_name("--shape", arguments.shape))
    target, threads = resolve_target(arguments.target), InferenceSession().num_threads
    if arguments.html is None:
        print(explain(source, target, threads, as_page=False))
    else:
        write_atomically(arguments.html, [explain(source, target, threads, as_page=True).encode()])


def _device(arguments: argparse.Namespace) -> Device:
    from ..runtime.devices import CPU, Accelerator
    from ..simulator.device import Simulator

    kind = {"cpu": CPU, "cuda": Accelerator, "sim": Simulator}[arguments.device]
    if arguments.target is None:
        return kind()
    if kind is CPU:
        raise FusileError(f"--target {arguments.target} is a GPU's, so it needs --device cuda or --device sim")
    return kind(target=arguments.target)


def _run(arguments: argparse.Namespace) -> None:
    from ..engine.explain.printable import printable
    from ..engine.session import InferenceSession
    from ..runtime.devices import CPU
    from ..runtime.tensor import Tensor

    device = _device(arguments)
    _check_output("-o", arguments.output, [*_model_files(arguments), *(path for _, path in arguments.input)])
    inputs = {name: Tensor.from_numpy(array).to(device) for name, array in read_inputs(arguments.input).items()}
    shapes = by_name("--shape", arguments.shape)
    model = InferenceSession([device]).load(_model_source(arguments), input_shapes=shapes, checked=arguments.checked)
    outputs = dict(zip(model.output_names, [each.to(CPU()) for each in model.execute(inputs)], strict=True))
    if arguments.output is None:
        for name, tensor in outputs.items():
            print(f"{printable(name)}: {tensor.dtype}{list(tensor.shape)}\n{tensor.to_numpy()}")
        return
    # `np.savez` would take an output named "file" for its own argument.
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for name, tensor in outputs.items():
            with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, tensor.to_numpy())
    write_atomically(arguments.output, [archive.getbuffer()])


def _bench(arguments: argparse.Namespace) -> None:
    from ..engine.session import InferenceSession
    from .bench import bench

    session = InferenceSession([_device(arguments)], arguments.threads)
    _check_output("--trace", arguments.trace, [*_model_files(arguments), *(path for _, path in arguments.input)])
    shapes, sizes = by_name("--shape", arguments.shape), by_name("--size", arguments.size)
    source, given = _model_source(arguments), read_inputs(arguments.input)
    for line in bench(session, source, shapes, given, sizes, arguments.seconds, arguments.trace):
        print(line, flush=True)


def _doctor(_: argparse.Namespace) -> None:
    from .doctor import findings

    for finding in findings():
        print(finding, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return reporting_errors("fusile", lambda: arguments.command(arguments))


if __name__ == "__main__":
    sys.exit(main())
