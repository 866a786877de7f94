"""`--device` runs the tests that compile through `support` on the simulator or on a GPU."""

import gc
import os
import re
import tempfile
from pathlib import Path

import pytest

import nvidia_tools
import support
from fusile import CPU, Accelerator, Simulator
from fusile.codegen.machine import MachineCode

DEVICES = {"cpu": CPU, "sim": Simulator, "cuda": Accelerator}


def pytest_addoption(parser):
    parser.addoption("--device", choices=DEVICES, default="cpu", help="where the tests' models run")
    parser.addoption("--target", help="the GPU target of --device sim or cuda, such as sm_90a")
    parser.addoption("--assemble", action="store_true", help="have ptxas assemble all PTX for sm_80 and sm_90")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: it tests something that a GPU does not have")
    # Collection and wider fixtures must not reach the user's cache either.
    config.add_cleanup((shared_cache := tempfile.TemporaryDirectory(prefix="fusile-cache-")).cleanup)
    os.environ.update(FUSILE_CACHE_DIR=shared_cache.name, FUSILE_CACHE_SIZE="")
    device, target = config.getoption("--device"), config.getoption("--target")
    if target and device == "cpu":
        raise pytest.UsageError("--target needs --device sim or --device cuda")
    support.DEVICE = DEVICES[device](**{"target": target} if target else {})


def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") != "cpu":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("cpu_only")])
        items[:] = [item for item in items if not item.get_closest_marker("cpu_only")]


def pytest_collection_finish():
    gc.freeze()  # What is imported by now stays, and each full collection would walk all of it.


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch):
    """Each test starts with an empty compile cache, so that what it patches in the compiler takes effect."""
    with tempfile.TemporaryDirectory(prefix="fusile-cache-") as parent:
        monkeypatch.setenv("FUSILE_CACHE_DIR", str(folder := Path(parent, "cache")))
        yield folder


@pytest.fixture(scope="session", autouse=True)
def assembled_by_ptxas(request):
    plain = MachineCode.assembly

    def assembly(code):
        text = plain(code)
        if target := re.search(r"^\.target (\w+)", text, re.MULTILINE):
            for arch in ("sm_80", "sm_90") if target[1] == "sm_80" else target.groups():
                nvidia_tools.assemble(text, arch)
        return text

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--assemble"):
            patch.setattr(MachineCode, "assembly", assembly)
        yield
