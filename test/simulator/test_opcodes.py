"""Every instruction, against exact arithmetic and against what GPUs have given."""

import re
from pathlib import Path

import numpy as np
import pytest
from opcode_corpus import CASES, differences, run_case

from fusile import DeviceContext, Simulator
from fusile.simulator.opcodes.table import opcode_names
from nvidia_tools import assemble

RECORDINGS = [np.load(path) for path in sorted(Path(__file__).with_name("recorded").glob("*.npz"))]
FAMILIES = sorted({re.match(r"\w+", name)[0] for name in CASES})


def context_for(case):
    return DeviceContext(Simulator(case.target if case.is_specific else "sm_100"))


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family):
    cases = {name: case for name, case in CASES.items() if re.match(r"\w+", name)[0] == family}
    results = {name: run_case(case, context_for(case)) for name, case in cases.items()}
    assert differences(results, {name: case.expected_bits() for name, case in cases.items()}) == []
    for recording in RECORDINGS:
        assert differences(results, recording) == []


@pytest.mark.parametrize("target", sorted({case.target for case in CASES.values()}))
def test_ptxas_takes_the_corpus(target):
    cases = [case for case in CASES.values() if case.target == target]
    ptx = cases[0].header() + "".join(case.entry(f"case{index}") for index, case in enumerate(cases))
    assert assemble(ptx, target).cubin


def test_one_wrong_bit_is_a_difference():
    right = {"add.rn.f32": CASES["add.rn.f32"].expected_bits()}
    wrong = {"add.rn.f32": right["add.rn.f32"].copy()}
    wrong["add.rn.f32"][0] ^= np.uint64(1 << 31)
    (line,) = differences(wrong, right)
    assert line.endswith("in thread 0, [[0.0], [0.0]] gives [-0.0], not [0.0]")


def test_the_corpus_and_the_manual_have_every_opcode():
    used = set(re.findall(r"[;:\n]\s*(?:@\S+ )?([a-z]\w*)", "".join(case.entry("run") for case in CASES.values())))
    assert set(opcode_names()) - used == {
        "brkpt",
        "call",
        "exit",
        "setmaxnreg",
        "trap",
        "wmma",
    }  # Other tests have these.
    manual = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text()
    assert set(opcode_names()) <= set(re.findall(r"`(\w+)", manual))
