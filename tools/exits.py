"""How the commands end: a user's mistake is a message and status 1, never a traceback."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable

from ..base.errors import FusileError


def reporting_errors(program: str, run: Callable[[], object]) -> int:
    def show_warning(message: object, *_: object) -> None:
        print(f"{program}: warning: {message}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning  # type: ignore[assignment]
            run()
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would complain again when it closes the stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (FusileError, OSError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"{program}: error: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
