"""The `fusile-opt` command: parse IR, run passes on it, and print it."""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.passes import ModulePass
from xdsl.printer import Printer
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError

from ..base.errors import FusileError, error_in_traceback, is_own_file, suggest
from ..base.files import write_atomically
from ..base.target import NAMED_TARGETS
from ..engine.compiler import resolve_target
from ..engine.providers import Provider
from ..engine.user_code import load_python
from ..ir.module import attach_weights, constant_names, new_context, save_weights, verify, weights_path
from ..passes import default_pipeline
from .exits import reporting_errors

_WHOLE_PIPELINE = "default"
_SEPARATOR = "// -----"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fusile-opt",
        description="Parse Fusile IR, run passes on it, and print it.",
        epilog=f"The passes, in order: {', '.join(default_pipeline().names)}. `-p {_WHOLE_PIPELINE}` runs them all.",
    )
    add = parser.add_argument
    add("input", metavar="FILE", nargs="?", default="-", help="a .mlir file (default: standard input)")
    add("-o", "--output", metavar="FILE", default="-", help="where to write the IR; its weights go beside it")
    add("-p", "--passes", metavar="PASS,PASS", action="append", default=[], help="the passes to run")
    add("--load", metavar="FILE", action="append", default=[], help="Python that defines passes or ops")
    add("--cpu", choices=["host", *NAMED_TARGETS], default="host", help="the machine to compile for")
    for flag, meaning in {
        "--print-between-passes": "print the IR after each pass, to standard error",
        "--print-op-generic": "print MLIR's generic syntax",
        "--print-debuginfo": "print source locations",
        "--split-input-file": f"treat the parts between `{_SEPARATOR}` lines as separate inputs",
        "--verify-diagnostics": "print an input's error in place of its IR, and go on",
        "--traceback": "show Python's traceback when a pass crashes",
    }.items():
        add(flag, action="store_true", help=meaning)
    return parser


def _known_passes(files: Sequence[str]) -> dict[str, type[ModulePass]]:
    loaded = [each for file in files for each in vars(load_python(file)).values() if inspect.isclass(each)]
    classes = [*map(type, default_pipeline()), *loaded]
    return {each.name: each for each in classes if issubclass(each, ModulePass) and hasattr(each, "name")}


def _passes(text: str, known: dict[str, type[ModulePass]]) -> Iterator[ModulePass]:
    """The passes in `name,name{option=value}`."""
    try:
        specs = list(parse_pipeline(",".join(part.strip() for part in text.split(","))))
    except ArgSpecParseError as error:
        raise FusileError(str(error).rstrip()) from None
    for spec in specs:
        if spec.name == _WHOLE_PIPELINE:
            yield from default_pipeline()
        elif spec.name not in known:
            hint = suggest(spec.name, known) or f"; the passes are {', '.join(known)}"
            raise FusileError(f"there is no pass {spec.name!r}{hint}")
        else:
            try:
                yield known[spec.name].from_spec(spec)
            except (TypeError, ValueError) as error:
                raise FusileError(f"the options of {spec.name!r} are wrong: {error}") from None


def _read(name: str) -> str:
    if name != "-" and Path(name).is_file() and Path(name).suffix.lower() not in (".mlir", ""):
        raise FusileError(f"{name} is not a .mlir file; `fusile compile {name} --emit ir` prints a model's IR")
    try:
        return (sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise FusileError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FusileError(f"{name} is not IR text in UTF-8") from None


def _parts(text: str) -> Iterator[str]:
    """Each part keeps its line numbers."""
    lines_before = 0
    for part in text.split(_SEPARATOR):
        yield "\n" * lines_before + part
        lines_before += part.count("\n")


@contextmanager
def _reporting(problem: str, traceback: bool, *, is_ours: bool = True) -> Iterator[None]:
    try:
        yield
    except FusileError:
        raise
    except (ParseError, DiagnosticException) as error:
        raise FusileError(f"{problem}: {str(error).rstrip()}") from None
    except Exception as error:
        if traceback:
            raise
        message = f"{problem}: {type(error).__name__}: {error}"
        if is_ours:
            raise FusileError(f"{message} (--traceback shows where)") from None
        raise error_in_traceback(message, error.__traceback__) from None


def _transform(text: str, passes: Sequence[ModulePass], context: Context, options: argparse.Namespace) -> ModuleOp:
    name = "<stdin>" if options.input == "-" else options.input
    with _reporting("invalid IR", options.traceback):
        module = Parser(context, text.encode(), name).parse_module()
        verify(module)
    if options.input != "-":
        attach_weights(module, weights_path(options.input))
    for step in passes:
        is_ours = is_own_file(type(step).apply.__code__.co_filename)
        with _reporting(f"the pass {step.name!r} failed", options.traceback, is_ours=is_ours):
            step.apply(context, module)
        with _reporting(f"the pass {step.name!r} left invalid IR", options.traceback):
            verify(module)
        if options.print_between_passes:
            print(f"// After {step.name}\n{_text(module, options)}", file=sys.stderr)
    return module


def _text(module: ModuleOp, options: argparse.Namespace) -> str:
    stream = StringIO()
    printer = Printer(stream, print_generic_format=options.print_op_generic, print_debuginfo=options.print_debuginfo)
    printer.print_op(module)
    return stream.getvalue() + "\n"


def _save_weights(modules: Sequence[ModuleOp], options: argparse.Namespace) -> None:
    output = Path(options.output)
    named = [module for module in modules if constant_names(module)]
    if not named or (output.exists() and not output.is_file()):
        return
    if len(named) > 1:
        raise FusileError("several parts of the input have weights, but -o can keep those of only one")
    weights, source = weights_path(output), Path(options.input)
    is_the_inputs = weights.resolve() == weights_path(source).resolve() and output.resolve() != source.resolve()
    if is_the_inputs or weights == output:
        raise FusileError(f"the weights of {output} would overwrite {weights}; give the output another name")
    save_weights(named[0], weights)


def _run(options: argparse.Namespace) -> None:
    known = _known_passes(options.load)
    passes = [step for text in options.passes for step in _passes(text, known)]
    context = new_context(Provider(resolve_target(options.cpu)))
    text = _read(options.input)
    modules: list[ModuleOp] = []
    printed: list[str] = []
    for part in _parts(text) if options.split_input_file else [text]:
        try:
            modules.append(_transform(part, passes, context, options))
            printed.append(_text(modules[-1], options))
        except FusileError as error:
            if not options.verify_diagnostics:
                raise
            printed.append(f"error: {error}\n")
    # Nothing is written until all has gone well, so a failure leaves an earlier output whole.
    result = f"{_SEPARATOR}\n".join(printed)
    if options.output == "-":
        sys.stdout.write(result)
    else:
        _save_weights(modules, options)
        write_atomically(options.output, [result.encode()])


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    return reporting_errors("fusile-opt", lambda: _run(options))


if __name__ == "__main__":
    sys.exit(main())
