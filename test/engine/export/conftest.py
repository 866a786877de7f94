import pytest
from exporting import build, net

from fusile import InferenceSession


@pytest.fixture(scope="session")
def jit():
    return InferenceSession(num_threads=2).load(net())


@pytest.fixture(scope="session")
def linked(jit, tmp_path_factory):
    """A folder with libnet.so, net.h and `run`. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("linked")
    jit.export(folder / "libnet.so")
    build("run.c", folder)
    return folder
