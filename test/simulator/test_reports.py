"""A planted bug of each kind, and code that only looks like one."""

from pathlib import Path

import numpy as np
import pytest

from fusile import FusileError, Simulator

SOURCE = (Path(__file__).with_name("foreign") / "bugs.cu").read_text().splitlines()

# For each kernel: its blocks, the start of the line to blame, the thread, and what the report must say.
BUGS = {
    "past_the_end": (
        1,
        "x[ME + 1]",
        63,
        "out-of-bounds write of 4 bytes of global memory, at offset 256 of the 256-byte",
    ),
    "before_the_start": (1, "if (ME == 5)", 5, "out-of-bounds read of 4 bytes of global memory, at offset -4 of"),
    "null_pointer": (1, "**(int**)x", 0, "at address 0x0, which is near no memory that the GPU has"),
    "past_shared": (1, "x[ME] = s[ME + 1]", 63, "out-of-bounds read of 4 bytes of shared memory, at offset 256 of"),
    "past_dynamic_shared": (1, "dynamic[ME]", 25, "at offset 100 of the 100-byte dynamic shared memory"),
    "past_local": (1, "x[ME] = own[ME]", 8, "out-of-bounds read of 4 bytes of local memory, at offset 32 of 32"),
    "misaligned": (1, "if (ME == 1)", 1, "misaligned write of 16 bytes of global memory, at offset 4"),
    "misaligned_shared": (1, "*(int*)", 1, "misaligned write of 4 bytes of shared memory, at offset 2"),
    "uninitialised": (1, "x[ME] = s[ME]", 63, "uninitialised read of 4 bytes of shared memory, at offset 252"),
    "half_initialised": (1, "x[ME] = ((volatile", 0, "no thread of the block had written it"),
    "no_barrier_before_reading": (1, "s[ME] = ME", 32, "the read by thread (31, 0, 0) is here; no barrier comes"),
    "no_barrier_before_writing": (1, "x[ME] = s[ME ^ 32]", 0, "the write by thread (32, 0, 0) is here"),
    "writes_what_all_read": (1, "if (ME == 63)", 63, "against the read by thread (32, 0, 0)"),
    "lanes_in_lockstep": (1, "x[ME] += s", 0, "data race: read of 4 bytes of shared memory, at offset 4"),
    "warp_barrier_for_a_block": (1, "x[ME] = s[ME % 32]", 32, "against the write by thread (0, 0, 0)"),
    "bytes_overlap": (1, "((char*)x)", 7, "data race: write of 1 byte of global memory, at offset 4"),
    "sum_without_atomics": (1, "x[0] += 1", 1, "data race: read of 4 bytes of global memory, at offset 0"),
    "blocks_overlap": (2, "x[ME] = blockIdx", 0, "thread (0, 0, 0) of block (0, 0, 0) is here; blocks run in no order"),
    "atomic_against_read": (1, "x[ME % 63 + 1]", 0, "against the atomic or volatile write by thread"),
    "last_block_without_a_fence": (2, "if (atomicAdd", 0, "against the write by thread (0, 0, 0) of block (0, 0, 0)"),
    "copy_without_a_wait": (1, "x[ME] = s[ME]", 32, "started the copy here, and has not waited for it"),
    "reads_its_own_write_uncached": (1, "if (__ldg", 32, "a cache that does not see the kernel's own writes"),
    "barrier_in_a_branch": (1, "if (ME < 16)", 0, "barrier divergence: threads 16-63 wrote to memory, and exited"),
    "two_barriers": (1, "x[ME] = __syncthreads_count", 0, "thread (32, 0, 0) waits at this one"),
    "shuffle_from_exited_lane": (1, "if (ME < 20)", 12, "needs lane 20 of the warp, which did not take part"),
    "shuffle_in_a_branch": (1, "if (ME < 16)", 0, "waiting here at barrier 0: threads 16-63"),
    "shuffle_outside_its_mask": (1, "x[ME] = __shfl", 16, "the mask 0x0000ffff, which leaves out the lane"),
    "barrier_for_too_many": (1, "asm volatile", 0, "deadlock: a barrier waits for more threads than can come"),
    "waits_for_nobody": (1, "if (ME == 3)", 3, "deadlock: a loop waits for something that no thread of the block"),
    "asserts": (1, "assert(", 9, "the assertion `ME != 9` failed"),
    "traps": (1, "if (ME == 33)", 33, "the kernel executed `trap`"),
    "prints_garbage": (1, "printf(", 0, "out-of-bounds read by printf"),
}


@pytest.fixture(scope="module")
def run(nvcc, launch):
    def run(name, blocks=1, checks=True):
        arguments = nvcc("bugs.cu"), name, np.zeros(64, np.int32)
        return launch(Simulator(checks=checks), *arguments, grid=blocks, block=64, shared=100)[0]

    return run


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug(run, name):
    blocks, code, thread, explanation = BUGS[name]
    with pytest.raises(FusileError) as caught:
        run(name, blocks)
    start = next(index for index, line in enumerate(SOURCE) if line.startswith(f"KERNEL {name}("))
    number, line = next((at, line) for at, line in enumerate(SOURCE, 1) if at > start and line.strip().startswith(code))
    heading, quotation, *_ = str(caught.value).splitlines()
    assert heading.startswith(f"bugs.cu:{number}: ")
    assert heading.endswith(f"(kernel {name}, block ({blocks - 1}, 0, 0), thread ({thread}, 0, 0))")
    assert quotation.strip() == line.strip()
    assert explanation in str(caught.value)


def test_a_wait_for_a_later_block(run):
    assert run("waits_for_a_later_block")[0] == 1
    with pytest.raises(FusileError, match=r"deadlock: .* blocks run one after another here"):
        run("waits_for_a_later_block", blocks=2)


def test_endless_recursion(run):
    with pytest.raises(FusileError, match="stack overflow"):
        run("recurses_for_ever")


@pytest.mark.parametrize(
    ("name", "blocks", "expected"),
    [
        ("fine_early_return", 1, [*range(39, -1, -1), *[0] * 24]),
        ("fine_same_value", 1, np.arange(64) + 7),
        ("fine_warp_barriers", 1, np.arange(64) ^ 15),
        ("fine_bytes", 3, [0x010101] * 64),
        ("fine_volatile_lanes", 1, [64, *[0] * 63]),
    ],
)
def test_no_false_alarm(run, name, blocks, expected):
    np.testing.assert_array_equal(run(name, blocks), expected)


def test_without_checks_races_pass_but_stray_accesses_do_not(run):
    assert run("sum_without_atomics", checks=False)[0] == 64
    assert list(run("barrier_in_a_branch", checks=False)) == [1] * 64
    assert list(run("copy_without_a_wait", checks=False)) == [-1] * 64
    with pytest.raises(FusileError, match="out-of-bounds write"):
        run("past_the_end", checks=False)
