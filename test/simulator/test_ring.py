"""A ring of tiles between a producer and consumers in a cluster, and its mutants."""

import re
from pathlib import Path

import numpy as np
import pytest

from fusile import DeviceContext, FusileError, Simulator, Tensor
from nvidia_tools import assemble

SOURCE = (Path(__file__).with_name("foreign") / "ring.cu").read_text()
NUMBERS = re.findall(r"\w+", re.search(r"enum Bug \{(.*?)\}", SOURCE, re.DOTALL)[1])

# For each mutant: how the report starts, and a part of the line that it blames.
MUTANTS = {
    "NO_FULL_WAIT": ("race with an asynchronous copy: read", "MULTIPLY("),
    "ONE_CONSUMER_SKIPS_FULL_WAIT": ("race with an asynchronous copy: read", "MULTIPLY("),
    "NO_EMPTY_WAIT": ("race", ""),
    "BUFFER_TOO_FEW": ("race with an asynchronous copy: write", "LOAD_BOX("),
    "FULL_PARITY_FLIPPED": ("(race|deadlock)", ""),
    "FULL_PARITY_STUCK": ("(race|deadlock)", ""),
    "EMPTY_PARITY_FLIPPED": ("deadlock: threads wait for an mbarrier's phase", "WAIT(empty"),
    "EMPTY_PARITY_STUCK": ("race", ""),
    "EARLY_RELEASE": ("race with a wgmma: write", "_BOX("),
    "FIRST_RELEASES_EARLY": ("race with a wgmma: write", "_BOX("),
    "NO_REMOTE_RELEASE": ("race with an asynchronous copy: write", "MULTICAST_BOX("),
    "TOO_FEW_BYTES": ("(race|deadlock)", ""),
    "TOO_MANY_BYTES": ("deadlock: threads wait for an mbarrier's phase", "WAIT("),
    "NO_FIRST_SYNC": ("data race: use of the mbarrier", "MULTICAST_BOX("),
    "NO_LAST_SYNC": ("race with a block's exit", ""),
    "NO_STORE_WAIT": ("race with an asynchronous copy: write", "= sums[i]"),
    "NO_PROXY_FENCE": ("missing proxy fence", "STORE_BOX("),
    "NO_STAGING_BARRIER": ("data race", ""),
}


@pytest.fixture(scope="module")
def ptx(nvcc):
    return nvcc("ring.cu", target="sm_90a")


def run(ptx, depth, bug="NONE", checks=True):
    """The kernel's product, and the exact one."""
    rng, rows, columns = np.random.default_rng(0), 300, 36
    a, b = (rng.integers(-8, 9, (size, depth)).astype(np.float16) for size in (rows, columns))
    context = DeviceContext(Simulator("sm_90a", checks=checks))
    tensors = [Tensor.from_numpy(each).to(context.device) for each in (np.zeros((rows, columns), np.float32), a, b)]
    boxes = zip(tensors, ([64, 16], [128, 64], [8, 64]), (0, 128, 128), strict=True)
    maps = [context.create_tensor_map(tensor, box, swizzle=swizzle) for tensor, box, swizzle in boxes]
    sizes = np.int32([rows, columns, depth, NUMBERS.index(bug)])
    function = context.load_ptx(ptx, "ring")
    context.enqueue_function(function, *maps, *sizes, grid_dim=4, block_dim=384, shared_mem_bytes=3 * 144 * 128)
    return tensors[0].to_numpy(), a.astype(float) @ b.T


def test_ptxas_takes_it(ptx):
    assert "HGMMA" in assemble(ptx, "sm_90a").machine_code()


@pytest.mark.parametrize(("depth", "checks"), [(8, True), (128, True), (328, True), (328, False)])
def test_the_right_ring(ptx, depth, checks):
    np.testing.assert_array_equal(*run(ptx, depth, checks=checks))


@pytest.mark.parametrize("bug", NUMBERS[1:])
def test_a_mutant(ptx, bug):
    report, code = MUTANTS[bug]
    with pytest.raises(FusileError, match=rf"^ring.cu:\d+: {report}") as caught:
        run(ptx, 328, bug)
    assert code in str(caught.value).splitlines()[1]
