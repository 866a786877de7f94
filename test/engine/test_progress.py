"""The line that a long compile shows, on a pseudo-terminal and by a clock of the test's own."""

import io
import itertools
import os
import pty
import select
import sys
import termios

import pytest
from xdsl.passes import ModulePass

from fusile import DType, FusileError, Graph, InferenceSession, TensorType
from fusile.engine import progress
from fusile.passes import default_pipeline

ERASE = "\r\x1b[K"


class Terminal:
    def __init__(self):
        self.screen, descriptor = pty.openpty()
        self.file, self.text = open(descriptor, "w"), ""  # noqa: SIM115

    def read_until(self, wanted):
        while wanted not in self.text:
            assert select.select([self.screen], [], [], 60)[0], f"{wanted!r} never came after {self.text!r}"
            self.text += os.read(self.screen, 4096).decode()

    def everything(self):
        print("END", end="", file=self.file, flush=True)
        self.read_until("END")
        return self.text.removesuffix("END")


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0.002)
    monkeypatch.setattr(progress, "monotonic", itertools.chain([0], itertools.repeat(3)).__next__)
    yield (made := Terminal())
    made.file.close()
    os.close(made.screen)


def test_a_slow_pass_is_named_and_the_line_is_gone_before_its_error(terminal, monkeypatch):
    class Slow(ModulePass):
        name = "slow"

        def apply(self, ctx, op):
            terminal.read_until(f"{ERASE}fusile: compiling for 3 s: pass 1 of {len(pipeline.names)}, slow\r")
            raise FusileError("too slow")

    monkeypatch.setattr(sys, "stderr", terminal.file)
    pipeline = default_pipeline().insert_before(default_pipeline().names[0], Slow())
    with pytest.raises(FusileError, match=r"^too slow"):
        InferenceSession().load(Graph("negate", lambda x: -x, [TensorType(DType.float32, [4])]), pipeline=pipeline)
    assert terminal.everything().endswith(f"\r{ERASE}") and "\n" not in terminal.text


def test_the_line_fits_a_narrow_terminal(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal.file)
    termios.tcsetwinsize(terminal.file, (24, 18))
    with progress.compiling("waiting"):
        terminal.read_until(f"{ERASE}fusile: compiling\r")
    assert set(terminal.everything().split(ERASE)) == {"", "fusile: compiling\r"}


def test_a_quick_compile_shows_nothing(terminal, monkeypatch):
    readings = []
    monkeypatch.setattr(sys, "stderr", terminal.file)
    monkeypatch.setattr(progress, "monotonic", lambda: readings.append(0) or 0.9 * (len(readings) > 1))
    with progress.compiling("waiting"):
        while len(readings) < 4:
            os.sched_yield()
    assert terminal.everything() == ""


def test_only_a_terminal_that_can_erase_gets_it(terminal, monkeypatch, tmp_path):
    with open(tmp_path / "log", "w") as file:
        for stream, expected in [(file, None), (io.StringIO(), None), (None, None), (terminal.file, terminal.file)]:
            monkeypatch.setattr(sys, "stderr", stream)
            assert progress._our_terminal() == (expected and expected.fileno())
    monkeypatch.setenv("TERM", "dumb")
    assert progress._our_terminal() is None
