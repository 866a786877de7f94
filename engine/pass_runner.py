"""Running passes over a module, for the compiler, the pass checker and `fusile-opt` alike."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..base.errors import FusileError, error_in_traceback
from ..ir.verifier import Verifier
from ..passes import default_pipeline


class Crash(FusileError):
    """Fusile's own code raised something that is no message for a user. That exception is the `__cause__`."""


def passes_in(pipeline: Any) -> list[ModulePass]:
    """The passes of a `pipeline=` argument."""
    if pipeline is None:
        return list(default_pipeline())
    passes: list[Any] = list(pipeline) if isinstance(pipeline, Iterable) else [None]
    if not all(isinstance(each, ModulePass) and hasattr(each, "name") for each in passes):
        raise FusileError(f"a pipeline is a list of passes, such as default_pipeline(), but this is {pipeline!r}")
    return passes


def run_pass(
    step: ModulePass, module: ModuleOp, context: Context, *, verify_ours: bool = True, verifier: Verifier | None = None
) -> float:
    """Apply a pass, and give the seconds that it took. The IR is always verified after one that is not Fusile's."""
    is_ours = type(step).__module__.startswith(default_pipeline.__module__.rpartition(".")[0] + ".")
    start = time.perf_counter()
    with explaining(f"the pass {step.name!r} failed", is_ours=is_ours):
        step.apply(context, module)
    seconds = time.perf_counter() - start
    if verify_ours or not is_ours:
        with explaining(f"the pass {step.name!r} left invalid IR", is_ours=is_ours):
            (verifier or Verifier())(module)
    return seconds


@contextmanager
def explaining(problem: str, *, is_ours: bool = True) -> Iterator[None]:
    """Turn any exception into a `FusileError` that starts with `problem`."""
    try:
        yield
    except FusileError:
        raise
    except MemoryError:
        raise FusileError(f"{problem}: out of memory") from None
    except (ParseError, DiagnosticException) as error:
        raise (Crash if is_ours else FusileError)(f"{problem}: {str(error).rstrip()}") from error
    except Exception as error:
        message = f"{problem}: {type(error).__name__}: {error}"
        raise (Crash(message) if is_ours else error_in_traceback(message, error.__traceback__)) from error
