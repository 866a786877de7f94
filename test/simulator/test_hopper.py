"""A planted misuse of each of Hopper's instructions, and code that only looks like one."""

import re
from pathlib import Path

import numpy as np
import pytest

from fusile import FusileError, Simulator
from fusile.runtime.devices import gpu_of

SOURCE = (Path(__file__).with_name("foreign") / "hopper.cu").read_text()
KERNELS = {name: kind for kind, name in re.findall(r"^(KERNEL|PAIR)\b.* (\w+)\(int\* x\)", SOURCE, re.MULTILINE)}

# How each report starts. It must blame the kernel's line that ends in "// !".
BUGS = {
    "reads_before_the_phase": "race with an asynchronous copy: read of 4 bytes of shared memory",
    "overwrites_before_the_phase": "race with an asynchronous copy: write of 4 bytes of shared memory",
    "one_warp_does_not_wait": "race with an asynchronous copy: read of 4 bytes of shared memory, at offset 384",
    "copies_over_a_middle_warps_read": r"data race: write of 16 bytes .* against the read by thread \(95, 0, 0\)",
    "reads_a_copy_before_the_phase": "race with an asynchronous copy: read",
    "exits_before_the_phase": "race with a block's exit: an asynchronous copy",
    "waits_for_too_few_groups": "race with an asynchronous copy: write of 4 bytes of shared memory, at offset 256",
    "reads_a_store_before_it_lands": "race with an asynchronous copy: read of 4 bytes of global .*, without `.read`",
    "fences_before_writing": "missing proxy fence",
    "copies_an_odd_size": "`cp.async.bulk.*` copies a multiple of 16 bytes, not 24",
    "copies_past_the_end": "out-of-bounds read of 16 bytes of global memory, at offset 1024",
    "has_no_tensor_map": "`cp.async.bulk.tensor.*` needs the generic address of a tensor map",
    "never_initialises": "`mbarrier.arrive.*` needs an mbarrier in shared memory, but none is initialised",
    "expects_nobody": "an mbarrier counts 1 to 1048575 arrivals",
    "counts_while_it_waits": "deadlock or endless loop.* which lacks 1 of 129 arrivals",
    "multiplies_without_a_proxy_fence": "missing proxy fence",
    "multiplies_without_a_fence": "missing `wgmma.fence` before the first wgmma",
    "scales_after_the_fence": "missing `wgmma.fence` between another use of a register and this wgmma",
    "reads_an_accumulator_early": "race with a wgmma: `cvt.*` uses a register that is an accumulator",
    "never_commits": "race with a wgmma: `cvt.*` uses a register that is an accumulator",
    "overwrites_a_early": "race with a wgmma: `ld.*` uses a register that is a part of A",
    "overwrites_b_early": "race with a wgmma: write of 4 bytes of shared memory",
    "multiplies_garbage": "uninitialised read of 16 bytes of shared memory",
    "multiplies_past_the_end": "out-of-bounds read of 16 bytes of shared memory, at offset 8192",
    "has_a_descriptor_for_each_warp": "the threads of a warpgroup give `wgmma.*` different descriptors",
    "multiplies_with_three_warps": r"divergence: `wgmma.*` needs all 128 threads.* thread \(96, 0, 0\) exited",
    "wants_too_many_registers": "deadlock: `setmaxnreg.inc` waits for more registers",
    "decreases_upwards": "`setmaxnreg.dec.*` goes the wrong way from the 168 registers",
    "syncs_only_its_block": r"data race: read .* against the write by thread \(96, 0, 0\) of block \(0, 0, 0\)",
    "writes_between_arriving_and_waiting": "data race: read",
    "visits_a_block_that_has_exited": r"race with a block's exit: .* of block \(0, 0, 0\), which has exited",
    "visits_a_block_that_may_exit": "race with a block's exit: another block may still use its shared memory",
    "names_a_third_block": "`mapa.*` names the block of rank 2, but the cluster has 2",
    "waits_without_arriving": "a thread must arrive at the cluster's barrier and wait at it in turn",
    "waits_for_a_block_that_waits": "deadlock: a warpgroup or a cluster waits for threads that wait elsewhere",
}


@pytest.fixture(scope="module")
def ptx(nvcc):
    return nvcc("hopper.cu", target="sm_90a")


@pytest.fixture
def run(ptx, launch, monkeypatch):
    def run(name, checks=True):
        device, blocks = Simulator("sm_90a", checks=checks), 1 + (KERNELS[name] == "PAIR")
        monkeypatch.setattr(gpu_of(device).driver._machine, "iteration_limit", 1 << 20)
        return launch(device, ptx, name, np.arange(256, dtype=np.int32), grid=blocks, block=128, shared=8192)[0]

    return run


@pytest.mark.parametrize("name", [name for name in KERNELS if not name.startswith(("fine_", "places"))])
def test_a_planted_bug(run, name):
    line = SOURCE.count("\n", 0, SOURCE.index("// !", SOURCE.index(f" {name}("))) + 1
    with pytest.raises(FusileError, match=rf"(?s)^hopper.cu:{line}: {BUGS[name]}"):
        run(name)


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("name", [name for name in KERNELS if name.startswith("fine_")])
def test_no_false_alarm(run, name, checks):
    np.testing.assert_array_equal(run(name, checks), np.arange(256) % 128)


def test_the_special_registers_of_clusters(ptx, launch):
    (found,) = launch(Simulator("sm_90a"), ptx, "places", np.zeros((6, 2, 4, 6), np.int32), grid=(4, 2, 6), block=6)
    z, y, x = np.indices((6, 2, 4))
    np.testing.assert_array_equal(found, np.stack([x // 2, y, z // 3, x % 2, z % 3, x % 2 + z % 3 * 2], axis=-1))


@pytest.mark.parametrize(
    ("target", "old", "new", "name", "reason"),
    [
        ("sm_90a", "", "", "places", r"the grid is \(1, 1, 1\), which is not made of whole clusters of \(2, 1, 3\)"),
        ("sm_90a", "percluster 2, 1, 3", "percluster 9", "places", "a cluster has 1 to 8 blocks"),
        ("sm_90a", ".reqnctapercluster 2, 1, 3", "", "places", "neither it nor the launch gives the cluster's shape"),
        ("sm_90a", "sm_90a", "sm_80", "places", "has clusters, which need sm_90"),
        (
            "sm_90a",
            "sm_90a",
            "sm_90",
            "never_commits",
            "`wgmma.fence.sync.aligned` needs sm_90a, but the target is sm_90",
        ),
        ("sm_90a", "u32 232", "u32 100", "decreases_upwards", "takes a multiple of 8 from 24 to 256, not 100"),
        ("sm_100", "", "", "never_commits", "this PTX is for sm_90a, but the simulated GPU is sm_100"),
    ],
)
def test_a_refusal(ptx, launch, target, old, new, name, reason):
    with pytest.raises(FusileError, match=reason):
        launch(Simulator(target), ptx.replace(old, new), name, np.zeros(6, np.int32), block=128)
