"""The `fusile-opt` command: parse IR, run passes on it, and print it."""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from ..base.errors import FusileError, suggest
from ..base.target import NAMED_TARGETS
from ..engine.compiler import resolve_target
from ..engine.loading import load_python
from ..engine.providers import Provider
from ..ir.module import attach_weights, new_context, save_weights, verify, weights_path
from ..passes import default_pipeline
from .exits import reporting_errors

_WHOLE_PIPELINE = "default"


def _add_own_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--load", metavar="FILE", action="append", default=[], help="Python that defines passes or ops")
    parser.add_argument("--cpu", choices=["host", *NAMED_TARGETS], default="host", help="the machine to compile for")


class FusileOpt(xDSLOptMain):
    def __init__(self, argv: Sequence[str] | None) -> None:
        early = argparse.ArgumentParser(prog="fusile-opt", add_help=False)
        _add_own_arguments(early)
        self._own, _ = early.parse_known_args(argv)
        super().__init__(f"Run passes on Fusile IR. `-p {_WHOLE_PIPELINE}` runs them all.", argv)

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        _add_own_arguments(arg_parser)

    def register_all_dialects(self) -> None:
        self.ctx = new_context(Provider(resolve_target(self._own.cpu)))

    def register_all_passes(self) -> None:
        loaded = [each for path in self._own.load for each in vars(load_python(path)).values() if inspect.isclass(each)]
        for each in [*map(type, default_pipeline()), *loaded]:
            if issubclass(each, ModulePass) and hasattr(each, "name"):
                self.register_pass(each.name, lambda each=each: each)

    def setup_pipeline(self) -> None:
        requested = [name.strip() for name in self.args.passes.split(",")]
        whole = ",".join(default_pipeline().names)
        self.args.passes = ",".join(whole if name == _WHOLE_PIPELINE else name for name in requested)
        try:
            super().setup_pipeline()
        except (ValueError, ArgSpecParseError) as error:
            unknown = next((name for name in requested if name not in (*self.available_passes, _WHOLE_PIPELINE)), "")
            hint = suggest(unknown, self.available_passes) or f"; the passes are {', '.join(self.available_passes)}"
            raise FusileError(f"{error}{hint}") from None

    def parse_chunk(self, chunk: IO[Any], file_extension: str, start_offset: int = 0) -> ModuleOp | None:
        module = super().parse_chunk(chunk, file_extension, start_offset)
        if module is not None and self.args.input_file is not None:
            attach_weights(module, weights_path(self.args.input_file))
        return module

    def apply_passes(self, prog: ModuleOp) -> None:
        verify(prog)
        super().apply_passes(prog)
        verify(prog)
        if self.args.output_file is not None:
            save_weights(prog, weights_path(Path(self.args.output_file)))


def _run(argv: Sequence[str] | None) -> None:
    try:
        FusileOpt(argv).run()
    except (ParseError, DiagnosticException) as error:
        raise FusileError("\n".join([str(error), *getattr(error, "__notes__", ())])) from None
    except ValueError as error:
        if "file extension" not in str(error):
            raise
        raise FusileError(f"{error}; the input must be a .mlir file") from None


def main(argv: Sequence[str] | None = None) -> int:
    return reporting_errors("fusile-opt", lambda: _run(argv))


if __name__ == "__main__":
    sys.exit(main())
