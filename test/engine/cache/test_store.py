"""The cache's folder under damage, a full disk, killed and racing writers, and its bound."""

import mmap
import os
import re
import resource
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fusile import FusileError, InferenceSession, ops
from fusile.engine.cache import digests
from fusile.engine.cache.store import Store, configured_store
from fusile.tools import doctor
from support import assert_same, graph_of, outputs

A, B, C, D = (letter * 64 for letter in "abcd")
LARGE = np.arange(1 << 20, dtype=np.float32)  # Its entry is mapped.
pytestmark = pytest.mark.cpu_only


@pytest.fixture
def store(cache_folder):
    return Store(str(cache_folder), 1 << 30)


def load(weights):
    return InferenceSession().load(graph_of(lambda x: x + ops.constant(weights), weights))


def check(model, weights):
    assert_same(*outputs(model, weights), 2 * weights)


def largest(folder):
    return max(folder.iterdir(), key=lambda file: file.stat().st_size)


def test_every_flipped_byte_and_every_truncation_is_found(store, cache_folder):
    store.write(A, [bytes(range(50)), memoryview(bytes(50))])
    whole = (file := largest(cache_folder)).read_bytes()
    assert store.read(A).tobytes() == bytes(range(50)) + bytes(50)
    for position in range(len(whole)):
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]):
            file.write_bytes(damaged)
            assert store.read(A) is None
    file.write_bytes(whole)
    file.rename(cache_folder / f"{B}.fusile")
    assert store.read(B) is None


def test_a_damaged_model_is_rebuilt(cache_folder, compiles):
    load(LARGE)
    whole = (file := largest(cache_folder)).read_bytes()
    code = whole.index(b"\x7fELF")
    for position in (code + 100, len(whole) // 2, None):
        damaged = bytearray(whole[: None if position else -4096])
        damaged[position or 0] ^= bool(position)
        file.write_bytes(damaged)
        check(load(LARGE), LARGE)
        assert file.read_bytes() == whole
    assert len(compiles) == 4


def test_a_running_model_outlives_its_entry(store, cache_folder, compiles):
    load(LARGE)
    model, file = load(LARGE), largest(cache_folder)
    assert len(compiles) == 1 and str(file) in Path("/proc/self/maps").read_text()
    store.write(file.stem, [bytes(file.stat().st_size)])
    check(model, LARGE)
    Store(store.folder, 100).write(A, [b"evicts the rest"])
    assert not file.exists()
    check(model, LARGE)
    del model
    assert str(file) not in Path("/proc/self/maps").read_text()


def test_the_least_recently_used_go_and_nothing_else(cache_folder, tmp_path):
    store = Store(str(cache_folder), 3500)
    store.write(A, [bytes(1000)])
    others = [cache_folder / name for name in ("notes.txt", "mine.fusile", f"{A}.fusile.bak", "x.partial.fusile")]
    for file in others:
        file.write_bytes(bytes(5000))
    (link := cache_folder / f"{'e' * 64}.fusile").symlink_to(others[0])
    for key in (B, C):
        store.write(key, [bytes(1000)])
    store.read(A)
    store.write(D, [bytes(1000)])
    store.write(B, [bytes(4000)])  # It could never fit, so it displaces nothing.
    assert [store.read(key) is not None for key in (A, B, C, D)] == [True, False, True, True]
    assert all(file.exists() for file in (*others, link))


def test_a_killed_writer_leaves_the_cache_whole(store, cache_folder):
    store.write(A, [b"earlier"])
    script = f"""
import os, sys
from fusile.engine.cache.store import Store
os.replace = lambda *paths: (print(flush=True), sys.stdin.read())
Store({store.folder!r}, 1 << 30).write({A!r}, [b"later"])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"\n"
        store.write(B, [b""])
        assert len([*cache_folder.glob("*.partial.*")]) == 1  # Its writer is still alive.
        writer.send_signal(signal.SIGKILL)
        writer.wait()
    assert store.read(A).tobytes() == b"earlier"
    store.write(B, [b""])
    assert sorted(file.stem for file in cache_folder.iterdir()) == [A, B]


def test_a_full_disk_leaves_the_cache_whole(cache_folder, compiles):
    load(LARGE[:40])
    before, limits = (
        {file: file.read_bytes() for file in cache_folder.iterdir()},
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGE.nbytes // 2, limits[1]))  # The write fails halfway.
    try:
        model = load(LARGE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    check(model, LARGE)
    assert {file: file.read_bytes() for file in cache_folder.iterdir()} == before
    check(load(LARGE[:40]), LARGE[:40])
    assert len(compiles) == 2


def test_racing_writers_never_show_a_part(store, cache_folder):
    def race(number):
        seen = set()
        for _ in range(30):
            store.write(A, [bytes([number]) * 50_000] * 2)
            content = store.read(A)
            seen.add((len(content), len(np.unique(content))))
        return seen

    store.write(A, [bytes(100_000)])
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(race, range(4))] == [{(100_000, 1)}] * 4
    assert len([*cache_folder.iterdir()]) == 1


def test_only_what_others_cannot_write_is_trusted(store, cache_folder):
    mask = os.umask(0)
    store.write(A, [b"code"])
    os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in (cache_folder, largest(cache_folder))] == [0o700, 0o600]
    largest(cache_folder).chmod(0o660)
    os.mkfifo(cache_folder / f"{B}.fusile")
    (cache_folder / f"{C}.fusile").mkdir()
    store.write(C, [b"code"])
    assert [store.read(key) for key in (A, B, C)] == [None] * 3


def test_a_cache_that_is_unusable_or_off_fails_no_load(cache_folder, monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_SIZE", "0")
    check(load(LARGE[:40]), LARGE[:40])
    assert not cache_folder.exists() and "off" in doctor._cache().text
    monkeypatch.delenv("FUSILE_CACHE_SIZE")
    cache_folder.write_text("a file")
    check(load(LARGE[:40]), LARGE[:40])
    assert cache_folder.read_text() == "a file" and "FUSILE_CACHE_DIR" in doctor._cache().advice


def test_the_doctor_shows_the_place_and_the_size(store):
    store.write(A, [bytes(3 << 20)])
    assert str(doctor._cache()) == f"ok  Cache      {store.folder}, 3.0 of 4096 MiB"


def test_the_environment_sets_the_place_and_the_bound(monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_DIR", "")
    monkeypatch.setenv("HOME", "/home/me")
    for xdg, folder in {"/var/me": "/var/me/fusile", "relative": "/home/me/.cache/fusile"}.items():
        monkeypatch.setenv("XDG_CACHE_HOME", xdg)
        assert configured_store() == Store(folder, 4 << 30)
    for text, limit in {"1000": 1000, "500M": 500 << 20, "1.5 GiB": 3 << 29, "2kb": 2048}.items():
        monkeypatch.setenv("FUSILE_CACHE_SIZE", text)
        assert configured_store().limit == limit
    for text in ("-1", "lots", "1e9"):
        monkeypatch.setenv("FUSILE_CACHE_SIZE", text)
        with pytest.raises(FusileError, match=f"FUSILE_CACHE_SIZE must be a size .* not '{text}'"):
            configured_store()


def test_a_large_file_is_hashed_again_until_it_has_settled(store, tmp_path, monkeypatch):
    (file := tmp_path / "weights").write_bytes(bytes(2 << 20))
    hashed, plain = [], digests._hashed
    monkeypatch.setattr(digests, "_hashed", lambda file: hashed.append(file) or plain(file))
    first = digests.file_digest(file, store)
    assert digests.file_digest(file, store) == first and len(hashed) == 2

    monkeypatch.setattr(digests, "_SETTLING_NS", 0)
    assert [digests.file_digest(file, store) for _ in range(2)] == [first] * 2 and len(hashed) == 3
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
            mapped[5000] = 1
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.file_digest(file, store) != first


def test_the_manuals_example_runs(tmp_path, compiles):
    manual = (Path(__file__).parents[3] / "docs/cache.md").read_text()
    (tmp_path / "manual.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    runpy.run_path(str(tmp_path / "manual.py"))
    assert len(compiles) == 2
