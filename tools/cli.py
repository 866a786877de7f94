"""The `fusile` command."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import tokenize
import zipfile
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .. import __version__
from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.errors import FusileError, suggest
from ..base.files import write_atomically
from ..base.target import NAMED_TARGETS
from .exits import reporting_errors

if TYPE_CHECKING:
    from ..engine.model import Model

T = TypeVar("T")


def _named(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=FILE.npy, but got {text!r}")
    return name, value


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(.+)=((?:[0-9]+[x,])*[0-9]+|)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"expected NAME=1x128, but got {text!r}")
    return match[1], tuple(map(int, re.findall("[0-9]+", match[2])))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fusile", description="Compile and run machine-learning models.")
    parser.add_argument("--version", action="version", version=f"fusile {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", metavar="MODEL", help="a .onnx, .onnxtxt or .mlir file, or script.py:name for a Graph")
    shared.add_argument("--custom-ops", metavar="PATH", help="a Python file or package that defines ops")
    shared.add_argument(
        "--shape", metavar="NAME=1x128", type=_shape, action="append", default=[], help="pin an input's shape"
    )

    compile_ = commands.add_parser("compile", parents=[shared], help="write a model's IR or machine code")
    compile_.add_argument("-o", "--output", metavar="FILE", help="instead of standard output")
    compile_.add_argument(
        "--emit", choices=["ir", "llvm", "asm"], required=True, help="ir is the graph before any pass"
    )
    compile_.add_argument("--target", choices=["host", *NAMED_TARGETS], default="host")
    compile_.set_defaults(command=_compile)

    run = commands.add_parser("run", parents=[shared], help="run a model on .npy files")
    run.add_argument("--input", metavar="NAME=FILE.npy", type=_named, action="append", default=[])
    run.add_argument("-o", "--output", metavar="FILE.npz", help="save the outputs by name, instead of printing them")
    run.add_argument("--device", choices=["cpu"], default="cpu")
    run.set_defaults(command=_run)

    explain = commands.add_parser("explain", parents=[shared], help="show what fused, what did not, and why")
    explain.set_defaults(command=lambda arguments: print(_load(arguments).explain()))
    return parser


def _by_name(option: str, pairs: Sequence[tuple[str, T]]) -> dict[str, T]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise FusileError(f"{option} gives {repeated[0]!r} twice")
    return dict(pairs)


def _check_output(arguments: argparse.Namespace, sources: Sequence[str]) -> None:
    """Find a mistake in `-o` before the work, not after it."""
    path = arguments.output
    if path is None:
        return
    if os.path.isdir(path or "."):
        raise FusileError(f"-o must name a file, but {path!r} is a folder")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise FusileError(f"cannot write {path}: there is no folder {folder}")
    for source in sources:
        if os.path.isfile(path) and os.path.isfile(source) and os.path.samefile(path, source):
            raise FusileError(f"-o would overwrite {source}, which this command reads")


def _model_file(arguments: argparse.Namespace) -> str:
    script = arguments.model.rpartition(":")[0]
    return script if script.endswith(".py") else arguments.model


def _run_script(path: str) -> dict[str, Any]:
    """The names that a script defines. It must not see our arguments as its own, nor end our process."""
    from ..engine.user_code import load_python

    ours, sys.argv = sys.argv, [path]
    try:
        return vars(load_python(path))
    except SystemExit:
        raise FusileError(f'{path} exits when it is imported; put that under `if __name__ == "__main__":`') from None
    finally:
        sys.argv = ours


def _model_source(arguments: argparse.Namespace) -> object:
    """The path, or the Graph that `script.py:name` stands for."""
    if arguments.custom_ops is not None:
        _run_script(arguments.custom_ops)
    file = _model_file(arguments)
    if not file.endswith(".py"):
        return file
    name = arguments.model[len(file) + 1 :]
    if not name:
        raise FusileError(f"name the Graph in the script, as in {file}:graph")
    found = _run_script(file)
    if name not in found:
        raise FusileError(f"{file} defines no {name!r}{suggest(name, found)}")
    if callable(found[name]):
        raise FusileError(f"{name!r} in {file} must be a Graph, not a function or class that makes one")
    return found[name]


def _load(arguments: argparse.Namespace) -> Model:
    from ..engine.session import InferenceSession

    return InferenceSession().load(_model_source(arguments), input_shapes=_by_name("--shape", arguments.shape))


def _compile(arguments: argparse.Namespace) -> None:
    from ..engine.compiler import compile_source, resolve_target
    from ..engine.sources import import_source
    from ..ir.module import module_text, save_module

    _check_output(arguments, [_model_file(arguments)])
    source = import_source(_model_source(arguments), _by_name("--shape", arguments.shape))
    if arguments.emit != "ir":
        _, code = compile_source(source, resolve_target(arguments.target))
        text = code.llvm_ir() if arguments.emit == "llvm" else code.assembly()
    elif arguments.output is None:
        text = module_text(source.module) + "\n"
    else:
        return save_module(source.module, arguments.output)
    if arguments.output is None:
        sys.stdout.write(text)
    else:
        write_atomically(arguments.output, [text.encode()])


def _read_array(path: str) -> Array:
    try:
        with open(path, "rb") as file:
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


def _run(arguments: argparse.Namespace) -> None:
    from ..runtime.tensor import Tensor

    files = _by_name("--input", arguments.input)
    _check_output(arguments, [_model_file(arguments), *files.values()])
    inputs = {name: Tensor.from_numpy(_read_array(path)) for name, path in files.items()}
    model = _load(arguments)
    outputs = dict(zip(model.output_names, model.execute(inputs), strict=True))
    if arguments.output is None:
        for name, tensor in outputs.items():
            print(f"{name}: {tensor.dtype}{list(tensor.shape)}\n{tensor.to_numpy()}")
        return
    # `np.savez` would take an output named "file" for its own argument.
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        for name, tensor in outputs.items():
            with members.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, tensor.to_numpy())
    write_atomically(arguments.output, [archive.getbuffer()])


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return reporting_errors("fusile", lambda: arguments.command(arguments))


if __name__ == "__main__":
    sys.exit(main())
