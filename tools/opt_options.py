"""The arguments of `fusile-opt`, and the passes that they ask for."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from xdsl.passes import ModulePass

from ..base.errors import FusileError, suggest
from ..base.target import NAMED_TARGETS
from ..passes.pipeline import OPTIONAL_PASSES, default_pipeline
from .input_arrays import named_file
from .ir_files import SEPARATOR
from .pass_names import WHOLE_PIPELINE, KnownPasses

_FLAGS = {
    "--print-between-passes": "print the IR after each pass, to standard error",
    "--print-changed": "the same, but only after the passes that changed it",
    "--print-op-generic": "print MLIR's generic syntax",
    "--print-debuginfo": "print source locations",
    "--time-passes": "print each pass's time, to standard error",
    "--check-passes": "name the first graph pass that changes what the graph computes",
    "--split-input-file": f"treat the parts between `{SEPARATOR}` lines as separate inputs",
    "--verify-diagnostics": "print an input's error in place of its IR, and check `// expected-error` comments",
    "--traceback": "show Python's traceback when a pass crashes",
}


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fusile-opt",
        description="Parse Fusile IR, run passes on it, and print it.",
        epilog=f"The passes, in order: {', '.join(default_pipeline().names)}. `-p {WHOLE_PIPELINE}` runs them all. "
        f"Only on request: {', '.join(step.name for step in OPTIONAL_PASSES)}.",
    )
    add, add_stop = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("file", metavar="FILE", nargs="?", default="-", help="a .mlir file (default: standard input)")
    add("-o", "--output", metavar="FILE", default="-", help="where to write the IR; its weights go beside it")
    add("-p", "--passes", metavar="PASS,PASS", action="append", default=[], help="the passes to run")
    add("--load", metavar="FILE", action="append", default=[], help="Python that defines passes or ops")
    add(
        "--target",
        "--cpu",
        dest="cpu",
        choices=["host", *NAMED_TARGETS],
        default="host",
        help="the machine to compile for",
    )
    add("--start-at", metavar="PASS", help="skip the passes before this one")
    add_stop("--stop-before", metavar="PASS", help="skip this pass and those after it")
    add_stop("--stop-after", metavar="PASS", help="skip the passes after this one")
    add("--print-after", metavar="PASS,PASS", action="append", default=[], help="print the IR after these passes")
    add("--input", metavar="NAME=FILE.npy", type=named_file, action="append", default=[], help="for --check-passes")
    for flag, meaning in _FLAGS.items():
        add(flag, action="store_true", help=meaning)
    options = parser.parse_args(argv)
    if options.input and not options.check_passes:
        parser.error("--input is only for --check-passes")
    options.print_after = [name.strip() for names in options.print_after for name in names.split(",")]
    # Kernels are named after source locations, so IR that will be resumed must keep them.
    options.print_debuginfo |= options.stop_before is not None or options.stop_after is not None
    return options


def chosen_passes(options: argparse.Namespace, known: KnownPasses) -> list[ModulePass]:
    """Without `-p`, an option that names a place in the pipeline means the whole one, and so does a check."""
    places = (options.start_at, options.stop_before, options.stop_after)
    implies_pipeline = options.check_passes or options.print_after or any(name is not None for name in places)
    texts = options.passes or ([WHOLE_PIPELINE] if implies_pipeline else [])
    passes = [step for text in texts for step in known.parse(text)]
    if options.start_at is not None:
        passes = passes[_position("--start-at", options.start_at, passes) :]
    if options.stop_before is not None:
        passes = passes[: _position("--stop-before", options.stop_before, passes)]
    if options.stop_after is not None:
        passes = passes[: _position("--stop-after", options.stop_after, passes) + 1]
    for name in options.print_after:
        _position("--print-after", name, passes)
    return passes


def _position(option: str, name: str, passes: Sequence[ModulePass]) -> int:
    names = [step.name for step in passes]
    if name not in names:
        hint = suggest(name, names) or f"; those are {', '.join(names) or 'none'}"
        raise FusileError(f"{option}: {name!r} is not among the passes to run{hint}")
    return names.index(name)
