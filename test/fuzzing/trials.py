"""Making a mutant, and seeing what becomes of it."""

import contextlib
import io
import os
import random
import resource
import signal
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from conformance.verdicts import CRASH, PASS, REFUSED, Verdict
from conformance.workers import judge_all
from fusile import FusileError, InferenceSession, Tensor
from fusile.base.errors import InternalError
from fusile.engine.sources import import_source
from fusile.ir import graph
from fusile.ir.attributes import BufferAttr, ShapedAttr, type_of
from fusile.ir.expr import evaluate, leaves
from fusile.ir.verifier import verify
from fusile.tools import opt

from . import seeds
from .protos import mutate_model
from .text import mutate_bytes, mutate_text

_CPU_SECONDS = 20
_BLOW_UP_BYTES, _ADDRESS_SPACE_BYTES = 1 << 30, 8 << 30
_SYMBOL_SIZE = 3
_MOST_ELEMENTS, _MOST_ITERATIONS = 1 << 20, 16  # A mutant may rightly ask for more work than a test can wait for.


def _own_onnx(rng):
    return rng.choice(seeds.own_onnx())


def _node_test(rng):
    return rng.choice(rng.choice(seeds.node_tests()))


# Each gives a file's suffix and its content.
KINDS = {
    "ir": lambda rng: (".mlir", mutate_text(rng.choice(seeds.graph_ir()), rng).encode()),
    "ir-generic": lambda rng: (".mlir", mutate_text(rng.choice(seeds.generic_ir()), rng).encode()),
    "ir-by-hand": lambda rng: (".mlir", mutate_text(rng.choice(seeds.inputs_of_passes()), rng).encode()),
    "ir-bytes": lambda rng: (".mlir", mutate_bytes(rng.choice(seeds.graph_ir()).encode(), rng)),
    "opt": lambda rng: (".mlir", mutate_text(rng.choice(seeds.graph_ir()), rng).encode()),
    "opt-dialects": lambda rng: (".mlir", mutate_text(rng.choice(seeds.any_ir()), rng).encode()),
    "onnx": lambda rng: (".onnx", mutate_model(_own_onnx(rng), rng).SerializeToString()),
    "onnx-text": lambda rng: (".onnxtxt", mutate_text(onnx.printer.to_text(_own_onnx(rng)), rng).encode()),
    "onnx-bytes": lambda rng: (".onnx", mutate_bytes(_own_onnx(rng).SerializeToString(), rng)),
    "operators": lambda rng: (".onnx", mutate_model(_node_test(rng), rng).SerializeToString()),
    "operator-bytes": lambda rng: (".onnx", mutate_bytes(_node_test(rng).SerializeToString(), rng)),
}


class Trial(NamedTuple):
    kind: str
    seed: int
    compiles: bool = True  # Most faults show on import, which is a hundred times as quick.

    def write(self, folder):
        suffix, content = KINDS[self.kind](random.Random(f"{self.kind} {self.seed}"))
        (path := Path(folder, f"{self.kind}-{self.seed}{suffix}")).write_bytes(content)
        return path


def run_trials(trials, jobs=1):
    """Yield each with its verdict. They run in other processes, which have limits on their time and memory."""
    with tempfile.TemporaryDirectory() as folder:
        for trial in {trial.kind: trial for trial in trials}.values():
            trial.write(folder)  # So that each process starts with the seeds.
    return judge_all(trials, _judge, jobs, seconds=30 * _CPU_SECONDS)


def _judge(trial):
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))
    signal.signal(signal.SIGPROF, _out_of_time)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    peak = _peak_bytes()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        tempfile.tempdir, os.environ["FUSILE_CACHE_SIZE"] = folder, "0"
        try:
            verdict = (_through_opt if trial.kind.startswith("opt") else _through_session)(trial, trial.write(folder))
        except FusileError as error:
            # Without the limit on its address space, the compiler would have taken that memory.
            is_fault = isinstance(error, InternalError) or str(error).endswith("out of memory")
            verdict = Verdict(CRASH, _trace(error.__cause__ or error)) if is_fault else Verdict(REFUSED, str(error))
        except (Exception, _OutOfTime) as error:
            verdict = Verdict(CRASH, _trace(error))
        finally:
            tempfile.tempdir = None
            signal.setitimer(signal.ITIMER_PROF, 0)
    return Verdict(CRASH, f"memory blew up: {verdict.detail}") if _peak_bytes() - peak > _BLOW_UP_BYTES else verdict


class _OutOfTime(BaseException):
    pass


def _out_of_time(*_):
    raise _OutOfTime


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _trace(error):
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames if frame.name != "_out_of_time"]
    return f"{type(error).__name__} at {' < '.join(places[:-5:-1])}: {str(error)[:200]}"


def _through_opt(trial, path):
    passes = ["-p", "default"] if trial.kind == "opt" and trial.compiles else []
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors := io.StringIO()):
        status = opt.main([str(path), "--traceback", *passes])
    if "left invalid IR" in errors.getvalue():
        return Verdict(CRASH, errors.getvalue())
    return Verdict(REFUSED if status else PASS, errors.getvalue())


def _through_session(trial, path):
    module = import_source(path).module
    verify(module)
    if trial.compiles:
        model = InferenceSession(num_threads=1).load(path)
        if _is_quick(module):
            rng = np.random.default_rng(trial.seed)
            model.execute(*(_input(argument, rng) for argument in graph.function_of(module).block.args))
    return Verdict(PASS, "")


def _value(size):
    return int(evaluate(size, dict.fromkeys(leaves(size), _SYMBOL_SIZE)))


def _is_quick(module):
    values = [value for op in module.walk() for value in op.results] + [*graph.function_of(module).block.args]
    shapes = [type_of(value).shape for value in values if isinstance(value.type, ShapedAttr)]
    limits = [op.get("at_most") for op in module.walk() if isinstance(op, graph.WhileOp)]
    are_small = all(np.prod([float(abs(_value(size)) or 1) for size in shape]) <= _MOST_ELEMENTS for shape in shapes)
    return are_small and all(limit is not None and _value(limit) <= _MOST_ITERATIONS for limit in limits)


def _input(argument, rng):
    tensor = type_of(argument)
    array = np.asarray(rng.uniform(-2, 4, [max(_value(size), 0) for size in tensor.shape])).astype(tensor.dtype.numpy)
    return Tensor.from_numpy(array) if isinstance(argument.type, BufferAttr) else array
