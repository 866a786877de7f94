"""Try mutants, and print those that end in anything but a result or a `FusileError`."""

import argparse
import collections
import sys

from conformance.verdicts import CRASH

from .trials import KINDS, Trial, run_trials

parser = argparse.ArgumentParser(prog="fuzzing", description=__doc__)
parser.add_argument("--kind", choices=KINDS, action="append")
parser.add_argument("--seeds", type=int, nargs=2, default=(0, 1000), metavar=("START", "STOP"))
parser.add_argument("--import-only", action="store_true", help="neither compile nor run")
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--keep", metavar="FOLDER", help="write each failing mutant there")
arguments = parser.parse_args()

kinds, counts = arguments.kind or KINDS, collections.Counter()
trials = [Trial(kind, seed, not arguments.import_only) for kind in kinds for seed in range(*arguments.seeds)]
for trial, verdict in run_trials(trials, arguments.jobs):
    counts[verdict.kind] += 1
    if verdict.kind == CRASH:
        print(f"{trial.kind} {trial.seed}: {verdict.detail!a}", flush=True)
        if arguments.keep:
            trial.write(arguments.keep)
print(dict(counts))
sys.exit(counts[CRASH] > 0)
