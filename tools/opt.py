"""The `fusile-opt` command: parse IR, run passes on it, and print it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from io import StringIO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..base.errors import FusileError
from ..engine.compiler import resolve_target
from ..engine.garbage import collecting_rarely
from ..engine.pass_checker import PassChecker
from ..engine.pass_runner import Crash, run_pass
from ..engine.providers import Provider
from ..engine.sources import Source
from ..ir import graph
from ..ir.module import attach_weights, new_context, reading_ir, weights_path
from ..ir.parser import BoundedParser
from ..ir.scopes import check_symbols
from ..ir.verifier import verify
from ..passes.host.bufferize import Bufferize
from .exits import reporting_errors
from .expected_errors import LocatingParser, check_expectations, take_expectations, verify_with_line
from .input_arrays import read_inputs
from .ir_files import parts_of, read_text, write_result
from .opt_options import chosen_passes, parse_options
from .pass_names import KnownPasses


@collecting_rarely()
def _run(options: argparse.Namespace) -> None:
    known = KnownPasses(options.load)
    passes = chosen_passes(options, known)
    context = new_context(Provider(resolve_target(options.cpu)))
    known.register_dialects(context)
    name = "<stdin>" if options.file == "-" else options.file
    text = read_text(options.file)
    parts = [
        take_expectations(part, name) if options.verify_diagnostics else (part, [])
        for part in (parts_of(text) if options.split_input_file else [text])
    ]
    expects_errors = any(expectations for _, expectations in parts)
    modules: list[ModuleOp] = []
    printed: list[str] = []
    for part, expectations in parts:
        failure = None
        try:
            module = _parse(part, name, context, options, with_lines=expects_errors)
            _transform(module, passes, context, options)
        except FusileError as error:
            failure = _reported(error, options)
            if not options.verify_diagnostics:
                raise failure from None
            printed.append(f"error: {failure}\n")
        else:
            modules.append(module)
            printed.append(_text(module, options))
        if expects_errors:
            check_expectations(expectations, failure, name)
    # Nothing is written until all has gone well, so a failure leaves an earlier output whole.
    write_result(printed, modules, options.output, options.file)


def _parse(text: str, name: str, context: Context, options: argparse.Namespace, *, with_lines: bool) -> ModuleOp:
    parser, check = (LocatingParser, verify_with_line) if with_lines else (BoundedParser, verify)
    with reading_ir(text, name, "invalid IR"):
        module = parser(context, text.encode(), name).parse_module()
        check(module)
    if options.file != "-":
        attach_weights(module, weights_path(options.file))
    return module


def _transform(module: ModuleOp, passes: Sequence[ModulePass], context: Context, options: argparse.Namespace) -> None:
    checker = PassChecker(Source(module), read_inputs(options.input)) if options.check_passes else None
    is_one_model = sum(isinstance(op, graph.FuncOp) for op in module.ops) == 1
    if is_one_model and any(isinstance(step, Bufferize) for step in passes):
        check_symbols(module)  # Earlier passes can work on a fragment.
    shows_all = options.print_between_passes or options.print_changed
    times: list[tuple[str, float]] = []
    for step in passes:
        is_shown = step.name in options.print_after if options.print_after else shows_all
        before = _text(module, options) if is_shown and options.print_changed else None
        times.append((step.name, run_pass(step, module, context)))
        if is_shown and (after := _text(module, options)) != before:
            _note(f"After {step.name}\n{after}")
        if checker is not None:
            checker.check_after(step)
    if checker is not None:
        checked = checker.finish()
        _note(f"These passes keep the result: {', '.join(checked)}")
        if rest := passes[len(checked) :]:
            _note(f"These are past graph IR, and were not checked: {', '.join(step.name for step in rest)}")
    if options.time_passes:
        total = sum(seconds for _, seconds in times)
        for name, seconds in [*times, ("total", total)]:
            _note(f"{seconds * 1000:9.1f} ms {seconds / (total or 1):5.0%}  {name}")


def _note(text: str) -> None:
    print(f"// {text}", file=sys.stderr)


def _reported(error: FusileError, options: argparse.Namespace) -> FusileError:
    """The error to show. With `--traceback`, an exception of Python's that lies behind it is raised instead."""
    cause = error.__cause__
    if cause is None or isinstance(cause, ParseError | DiagnosticException):
        return error
    if options.traceback:
        raise cause
    return FusileError(f"{error} (--traceback shows where)") if isinstance(error, Crash) else error


def _text(module: ModuleOp, options: argparse.Namespace) -> str:
    stream = StringIO()
    printer = Printer(stream, print_generic_format=options.print_op_generic, print_debuginfo=options.print_debuginfo)
    printer.print_op(module)
    return stream.getvalue() + "\n"


def main(argv: Sequence[str] | None = None) -> int:
    options = parse_options(argv)
    return reporting_errors("fusile-opt", lambda: _run(options))


if __name__ == "__main__":
    sys.exit(main())
