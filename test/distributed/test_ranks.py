"""Jobs under a real `mpiexec`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from launching import all_done, mpiexec

HERE, EXAMPLES = Path(__file__).parent, Path(__file__).parents[2] / "examples"
long = pytest.mark.long


@pytest.mark.parametrize(
    ("device", "ranks"), [("cpu", 1), ("cpu", 2), ("cpu", 3), ("sim", 2), pytest.param("sim", 3, marks=long)]
)
@pytest.mark.parametrize("script", ["collectives.py", "symmetric.py"])
def test_each_call_matches_numpy(script, device, ranks):
    all_done(ranks, HERE / script, device, *["--every-dtype"] * ((device, ranks) == ("cpu", 2)))


@pytest.mark.parametrize(
    ("mistake", "ranks", "message"),
    [
        ("shapes", 2, r"mistakes.py:\d+: all_reduce: the ranks disagree: rank 0 .* float32\[4\], but .* float32\[5\]"),
        ("order", 2, r"rank 0 calls broadcast from rank 0 of float32\[4\], but rank 1 calls all_reduce \(sum\)"),
        ("caught", 2, r"(?s)an earlier call has failed.*ends the job: .*\(min\).*\(max\)"),
        ("fails_partway", 2, r"out of range.*\n\[4. 4.\]\n.*but rank 1 has failed partway through a model"),
        ("all_receive", 3, r"deadlock: rank 0 calls recv of float32\[4\] and waits for rank 1; rank 1 .*; rank 2"),
        ("never_received", 2, r"rank 0 calls send of float32\[4\], but rank 1 is ending"),
        ("raises", 2, "rank 1 ends the job: it has died of ZeroDivisionError"),
        ("exits", 2, "rank 0 calls shmem.init .*, but rank 1 is ending"),
        ("killed", 2, "(?i)killed|signal 9"),
        ("heaps", 2, r"rank 0 calls shmem.zeros of int64\[1\], but rank 1 calls shmem.zeros of int64\[2\]"),
        ("no_signal", 2, "deadlock: rank 0 calls shmem.wait_until and waits for a signal; rank 1 is ending"),
    ],
    ids=lambda value: value if str(value).isidentifier() else "",
)
def test_a_mistake_ends_the_job_with_a_message(mistake, ranks, message):
    finished = mpiexec(ranks, HERE / "mistakes.py", mistake, seconds=90)
    assert finished.returncode != 0 and re.search(message, finished.stdout), finished.stdout


def test_a_slow_rank_is_no_deadlock():
    all_done(3, HERE / "mistakes.py", "only_slow")


@pytest.mark.parametrize(("example", "said"), [("parallel_mlp", "the largest error is"), ("ring", "has the sum")])
def test_the_examples(example, said):
    finished = mpiexec(3, EXAMPLES / f"distributed/{example}.py")
    assert finished.returncode == 0 and said in finished.stdout, finished.stdout


def test_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs/distributed.md").read_text()
    blocks = [*re.findall(r"```python\n(.*?)```", page, re.DOTALL), 'print(f"rank {rank} of {size} is done")']
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    all_done(2, tmp_path / "manual.py")


def test_without_mpi_only_ranks_are_missing():
    code = """
import sys
sys.modules["mpi4py"] = None
import numpy as np, fusile
from fusile import distributed, ops, shmem
types = [fusile.TensorType(fusile.DType.float32, [2])]
print(fusile.InferenceSession().load(fusile.Graph("g", ops.abs, types)).execute(-np.ones(2, "f"))[0].to_numpy())
for attempt in (distributed.rank, shmem.init, lambda: fusile.Graph("g", ops.all_reduce, types)):
    try:
        attempt()
    except fusile.FusileError as error:
        print(error)
"""
    printed = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("[1. 1.]") and printed.count('run `pip install "fusile[mpi]"`') == 3
