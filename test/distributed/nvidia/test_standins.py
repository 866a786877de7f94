"""The NCCL and NVSHMEM paths, against stand-ins that are compiled with those libraries' own headers."""

import importlib.util
import subprocess
from pathlib import Path

import pytest

from launching import all_done, mpiexec

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder, roots = tmp_path_factory.mktemp("standins"), importlib.util.find_spec("nvidia").submodule_search_locations
    headers = [f"-isystem{root}/{name}/include" for root in roots for name in ("cu13", "nccl", "nvshmem")]
    for source, name in (("nccl.c", "libnccl.so.2"), ("nvshmem.c", "libnvshmem_host.so.3")):
        # Not all warnings are errors, since NVSHMEM's own initialisers give one in C.
        strict = [f"-Werror={x}" for x in ("implicit-function-declaration", "incompatible-pointer-types")]
        options = ["-shared", "-fPIC", *strict, f"-Wl,-soname,{name},-Bsymbolic"]
        subprocess.run(["cc", *options, *headers, HERE / source, "-o", folder / name], check=True)
    return folder


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("script", ["collectives.py", "symmetric.py"])
def test_each_call_matches_numpy(libraries, script, ranks):
    all_done(ranks, HERE / "standins.py", libraries, HERE.parent / script, "cuda")


def test_two_sends_that_would_hang_the_gpus_are_an_error(libraries):
    finished = mpiexec(2, HERE / "standins.py", libraries, HERE.parent / "mistakes.py", "both_send_on_gpus")
    assert finished.returncode and "rank 0 calls send of float32[4], but rank 1 calls send" in finished.stdout


def test_the_real_libraries_have_each_function_that_the_standins_have(libraries):
    def exported(path):
        listing = subprocess.run(["nm", "-D", "--defined-only", path], capture_output=True, text=True, check=True)
        return {line.split()[-1].partition("@")[0] for line in listing.stdout.splitlines()}

    roots = importlib.util.find_spec("nvidia").submodule_search_locations
    for standin in libraries.iterdir():
        real = next(path for root in roots for path in Path(root).glob(f"*/lib/{standin.name}"))
        assert exported(standin) - exported(real) == {"standin_handler"}
