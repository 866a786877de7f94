"""Exporting: the command, the example, and what a failure leaves."""

import errno
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exporting import output_of

from fusile import FusileError
from fusile.base.target import NAMED_TARGETS
from fusile.codegen.machine import host_target
from fusile.engine import export
from fusile.tools import cli

ROOT = Path(__file__).parents[3]
MODEL = str(Path(__file__).with_name("released") / "v1.mlir")


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """The working folder holds an earlier export, and must hold just that afterwards."""
    (folder := tmp_path / "out").mkdir()
    monkeypatch.chdir(folder)
    files = {name: f"the earlier {name}" for name in ("libnet.so", "mine.h")}
    files["libnet.weights"] = "FUSILEWT and the earlier weights"
    files["net.h"] = Path(MODEL).with_suffix(".h").read_text()
    for name, text in files.items():
        Path(name).write_text(text)
    yield
    assert {file.name: file.read_text() for file in folder.iterdir()} == files


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(export, "MAX_LINKED_WEIGHT_BYTES", 64)
    assert cli.main(["compile", MODEL, "--prefix", "mine", "--shape", "x=1x3"]) == 0
    assert sorted(os.listdir()) == ["libv1.so", "libv1.weights", "mine.h"]
    assert "#define MINE_INPUT_X 0 /* x: float32[1, 3] */" in Path("mine.h").read_text()
    np.save("x.npy", np.float32([[1, 0, 0]]))
    np.save("total.npy", np.float32([0, 0]))
    assert cli.main(["run", "libv1.so", "--input", "x=x.npy", "--input", "total=total.npy"]) == 0
    assert "[[11. 22.]]" in capsys.readouterr().out
    assert cli.main(["explain", "libv1.so"]) == 0 and "matmul" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MODEL, "-o", "net.ll"], "must end in .so"),
        ([MODEL, "-o", "missing/libnet.so"], "there is no folder"),
        ([MODEL, "--prefix", "my-net"], "must be a C identifier"),
        ([MODEL, "-o", "libpthread.so"], "would clash with the C library's"),
        ([MODEL, "-o", "libfusile.so"], "would clash with Fusile's"),
        ([MODEL, "-o", "libmine.so"], "mine.h is not a header that Fusile wrote"),
        ([MODEL, "--emit", "ir", "--external-weights"], "are for --emit so"),
        (["libnet.so"], "is compiled already"),
    ],
)
def test_mistakes_on_the_command_line(earlier, capsys, arguments, message):
    assert cli.main(["compile", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_missing_or_failing_linker(jit, earlier, monkeypatch):
    monkeypatch.setenv("CC", "cc --no-such-option")
    with pytest.raises(FusileError, match=r"(?s)could not link the library.*no-such-option"):
        jit.export("libnet.so")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FusileError, match="CC names 'cc', which is not there"):
        jit.export("libnet.so")
    monkeypatch.delenv("CC")
    with pytest.raises(FusileError, match=r"there is no cc on the PATH.*apt install gcc"):
        jit.export("libnet.so")
    with pytest.raises(FusileError, match=r"apt install gcc-(aarch64|x86-64)-linux-gnu"):
        export.plan_export("libnet.so", NAMED_TARGETS["aarch64" if host_target().is_x86 else "x86-64"])


def test_a_full_disk(jit, earlier, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setenv("CC", """sh -c 'ulimit -f 30; exec cc "$@"' cc""")  # The linker's write fails partway.
        with pytest.raises(FusileError, match="could not link"):
            jit.export("libnet.so", external_weights=True)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FusileError, match=r"cannot write .*libnet\.so: No space left"):
        jit.export("libnet.so", external_weights=True)


def test_a_killed_compile_leaves_only_a_folder_that_the_next_one_removes(jit, earlier, monkeypatch):
    monkeypatch.setenv("CC", "sh -c 'echo half > library; kill -KILL $PPID'")
    command = [sys.executable, "-m", "fusile.tools.cli", "compile", MODEL, "-o", "libnet.so", "--external-weights"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert len(list(Path().glob(".fusile-partial-*/library"))) == 1
    monkeypatch.setenv("CC", "false")
    with pytest.raises(FusileError, match="exit status was 1"):
        jit.export("libnet.so")


def test_the_example(tmp_path):
    folder = shutil.copytree(ROOT / "examples/aot", tmp_path / "aot", ignore=shutil.ignore_patterns("build"))
    printed = output_of("make", "--silent", f"FUSILE={sys.executable} -m fusile.tools.cli", cwd=folder)
    rows = re.findall(r"\((\S+), (\S+)\) is nearest to the (\w+) corner, with probability (\S+)", printed)
    corners = {"left": (-1, 0), "right": (1, 0), "top": (0, 2)}
    assert len(rows) == 4 and printed in (folder / "README.md").read_text()
    for x, y, name, probability in rows:
        scores = {key: np.exp(-((float(x) - a) ** 2) - (float(y) - b) ** 2) for key, (a, b) in corners.items()}
        assert name == max(scores, key=scores.get)
        assert float(probability) == pytest.approx(scores[name] / sum(scores.values()), abs=0.0051)


def test_the_manual_runs(tmp_path, monkeypatch):
    manual = (ROOT / "docs/deploying.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    runpy.run_path("manual.py")
    Path("main.c").write_text(re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1])
    command, expected = re.search(r"```console\n\$ (cc .*?)\n(.*?)```", manual, re.DOTALL).groups()
    assert output_of("sh", "-c", command) == expected
