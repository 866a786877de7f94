"""Run ONNX's node tests. A full, compiled run that succeeds also writes docs/onnx-operators.md."""

import argparse
import collections
import functools
import os
import re
import sys
import tempfile

from .cases import all_cases
from .table import COLUMNS, PAGE, page_text
from .verdicts import CRASH, KINDS, PASS, WRONG, judge
from .workers import judge_all

TARGETS = {"cpu": 1650, "sim": 1500, "cuda": 1500}  # Of 1,987.


def parse(argv):
    parser = argparse.ArgumentParser(prog="conformance", description=__doc__)
    parser.add_argument("filter", nargs="?", help="a regular expression for a test's name, or an operator's whole name")
    parser.add_argument("--device", choices=COLUMNS, default="cpu")
    parser.add_argument("--interpret", action="store_true", help="use the NumPy interpreter in place of the compiler")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="how many processes to use")
    parser.add_argument("--timeout", type=float, default=300, help="the seconds after which a test counts as hung")
    arguments = parser.parse_args(argv)
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def main(argv=None):
    arguments = parse(argv)
    pattern = arguments.filter or ""
    cases = [case for case in all_cases() if re.search(pattern, case.name) or re.fullmatch(pattern, case.operator)]
    run = functools.partial(judge, device=None if arguments.interpret else arguments.device)
    results = []
    with tempfile.TemporaryDirectory(prefix="fusile-cache-") as cache:
        os.environ["FUSILE_CACHE_DIR"] = cache
        for case, verdict in judge_all(cases, run, arguments.jobs, arguments.timeout):
            results.append((case, verdict))
            if verdict.kind != PASS:
                print(f"{verdict.kind:8} {case.name}: {verdict.detail}", flush=True)
    counts = collections.Counter(verdict.kind for _, verdict in results)
    print(f"{len(cases)} tests: {', '.join(f'{counts[kind]} {kind}' for kind in KINDS)}")
    if not cases or counts[WRONG] or counts[CRASH]:
        return 1
    if not pattern and counts[PASS] < TARGETS[arguments.device]:
        print(f"at least {TARGETS[arguments.device]} must pass")
        return 1
    if not pattern and not arguments.interpret:
        PAGE.write_text(page_text(PAGE.read_text() if PAGE.exists() else "", arguments.device, results))
    return 0


if __name__ == "__main__":
    sys.exit(main())
