"""Memory, modules and launches, and PTX that is wrong."""

import ctypes
import random
import re

import numpy as np
import pytest

from fusile import FusileError
from fusile.simulator.machine import Machine

ONE = (1, 1, 1)


def module(body, *, before="", directive="", target=80):
    return f""".version 8.0
.target sm_{target}
.address_size 64
{before}
.visible .entry k(.param .u64 x) {directive}
{{
.reg .b32 %r<8>; .reg .b64 %x, %d; .reg .pred %p;
ld.param.u64 %x, [x];
{body}
}}"""


def launch(machine, ptx, address=0, grid=ONE, block=ONE, shared=0, name="k"):
    argument = ctypes.c_uint64(address)
    parameters = ctypes.c_void_p(ctypes.addressof(argument))
    machine.launch(machine.load(ptx).function(name), grid, block, shared, ctypes.addressof(parameters))


def result_of(ptx, count=1, **options):
    machine, result = Machine(), np.zeros(count, np.uint32)
    machine.register(result.ctypes.data, result.nbytes)
    launch(machine, ptx, result.ctypes.data, **options)
    return result


def test_allocations():
    machine = Machine(memory_bytes=1000)
    address = machine.allocate(600)
    assert address % 256 == 0 and np.isnan(np.frombuffer(ctypes.string_at(address, 600), np.float32)).all()
    assert [machine.allocation_at(address + offset) for offset in (-1, 599, 600)] == [None, (address, 600), None]
    with pytest.raises(MemoryError, match="400 free"):
        machine.allocate(600)
    machine.free(address)
    assert machine.free_bytes == 1000
    with pytest.raises(FusileError, match="not the start of an allocation"):
        machine.free(address)


def test_use_after_free():
    machine = Machine()
    machine.free(address := machine.allocate(64))
    machine.allocate(64)
    with pytest.raises(FusileError, match=r"PTX line 9: .* offset 8 of an allocation of 64 bytes that has been freed"):
        launch(machine, module("st.global.u32 [%x+8], 1;"), address)


def test_host_memory_is_reached_only_while_registered():
    machine, ptx, array = Machine(), module("st.global.u32 [%x], 5;"), np.zeros(4, np.int32)
    machine.register(array.ctypes.data, 16)
    with pytest.raises(FusileError, match="overlap"):
        machine.register(array.ctypes.data + 4, 4)
    launch(machine, ptx, array.ctypes.data)
    machine.unregister(array.ctypes.data)
    with pytest.raises(FusileError, match="out-of-bounds"):
        launch(machine, ptx, array.ctypes.data + 4)
    assert list(array) == [5, 0, 0, 0]


def test_unloading_frees_variables():
    machine = Machine(memory_bytes=100)
    loaded = machine.load(module("", before=".global .u32 table[5] = {1, 2};"))
    assert machine.free_bytes == 80
    machine.unload(loaded)
    assert machine.free_bytes == 100


def test_what_a_function_says_of_itself():
    ptx = module(".shared .align 8 .b8 s[12]; st.shared.u32 [s], 1;", directive=".maxntid 16, 4")
    function = Machine().load(ptx).function("k")
    assert (function.parameter_sizes, function.static_shared_bytes, function.max_threads) == ((8,), 12, 64)


def test_every_thread_of_a_3d_grid_runs_once():
    steps = [(f"%{name}.{axis}", f"%n{name}.{axis}") for name in ("ctaid", "tid") for axis in "zyx"]
    body = "".join(f"mov.u32 %r1, {at}; mov.u32 %r2, {size}; mad.lo.u32 %r0, %r0, %r2, %r1;" for at, size in steps)
    body = f"mov.u32 %r0, 0; {body} mad.wide.u32 %x, %r0, 4, %x; red.global.add.u32 [%x], %r0; exit; trap;"
    np.testing.assert_array_equal(result_of(module(body), 2520, grid=(2, 3, 4), block=(7, 5, 3)), np.arange(2520))


def test_literals_and_scopes():
    body = """mov.b32 %r0, 0x10; add.s32 %r0, %r0, -010; { .reg .b32 %r0; mov.b32 %r0, 9; bra L; trap; L: } { L: }
    add.f32 %r1, 0d3FF0000000000000, 1.5e0; /* a; comment */ st.global.v2.b32 [%x], {%r0, %r1}; // another }"""
    assert list(result_of(module(body), 2)) == [8, np.float32(2.5).view(np.uint32)]


def test_the_clock_advances():
    body = "mov.u32 %r0, %clock; L: mov.u32 %r1, %clock; sub.u32 %r1, %r1, %r0; setp.lt.u32 %p, %r1, 50000; @%p bra L;"
    assert result_of(module(f"{body} st.global.u32 [%x], %r1;")) >= 50000


def test_division_by_zero_does_not_trap():
    assert result_of(module("mov.u32 %r0, 0; div.s32 %r0, 7, %r0; st.global.u32 [%x], %r0;")) == 2**32 - 1


def test_a_loop_that_never_ends():
    machine = Machine()
    machine.iteration_limit = 10**6
    with pytest.raises(FusileError, match="has not ended after 1,000,000 iterations"):
        launch(machine, module("L: add.u64 %d, %d, 1; bra L;"), block=(40, 1, 1))


def test_a_machine_works_after_a_fault_and_after_its_time_starts_again(monkeypatch):
    machine = Machine()
    address, racy = machine.allocate(4), module("mov.u32 %r0, %tid.x; st.global.u32 [%x], %r0; bar.sync 0;")
    monkeypatch.setattr("fusile.simulator.launch._LATEST_START", 5)
    for _ in range(5):
        with pytest.raises(FusileError, match="data race"):
            launch(machine, racy, address, block=(64, 1, 1))
        launch(machine, racy, address)


@pytest.mark.parametrize(
    ("options", "directive", "message"),
    [
        ({"block": (64, 32, 1)}, "", "too many threads: 2048, where a block can have at most 1024"),
        ({"block": (65, 1, 1)}, ".maxntid 64, 1, 1", "65, where the kernel was compiled for at most 64"),
        ({"block": (16, 2, 1)}, ".reqntid 32", "the kernel requires (32, 1, 1)"),
        ({"block": (1, 1, 65)}, "", "the block is (1, 1, 65)"),
        ({"grid": (0, 1, 1)}, "", "the grid is (0, 1, 1)"),
        ({"grid": (1, 65536, 1)}, "", "the grid is (1, 65536, 1)"),
        ({"shared": 163 * 1024 + 1}, "", "too much shared memory: 0 static and 166913 dynamic bytes"),
    ],
)
def test_a_bad_launch(options, directive, message):
    with pytest.raises(FusileError, match=f"cannot launch k: .*{re.escape(message)}"):
        launch(Machine(), module("", directive=directive), **options)


@pytest.mark.parametrize(
    ("ptx", "message"),
    [
        ("", "this is not PTX"),
        ("int main() {}", "PTX line 1: the simulator cannot parse this"),
        (module("")[:-1], "the body of k never ends"),
        (module("").replace("k(", "kk("), "no kernel named 'k'; did you mean 'kk'?"),
        (module("", target=90), "this PTX is for sm_90, but the simulated GPU is sm_80"),
        (
            module("tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [t, {%r4}];"),
            "PTX line 9: the simulator lacks the opcode `tex`",
        ),
        (module("add.rs.f32 %r0, %r0, %r0;"), "lacks `add.rs.f32`: its `add` does not take .rs"),
        (module("mul.s32 %r0, %r0, %r0;"), "also needs .lo or .hi"),
        (module("add.rn.bf16x2 %r0, %r0, %r0;"), "`add.rn.bf16x2` needs sm_90, but the target is sm_80"),
        (module("add.s32 %r0, %r0;"), "too few operands"),
        (module("add.s32 %r0, %r0, 1, 2;"), "too many operands"),
        (module("add.s32 1, %r0, 1;"), "needs a register where it has a value"),
        (module("bra %r0;"), "needs a label where it has a register"),
        (module("mov.u32 %r8, 1;"), "%r8 is not declared"),
        (module("mov.u32 %r0, %pm0;"), "a special register that the simulator lacks"),
        (module("call f;", before=".extern .func f();"), "the module defines no such device function"),
        (module("call %x, (), p;"), "`call` to 0x0, which is none of its targets"),
        (module("T: .branchtargets L; brx.idx 1, T; L:"), "`brx.idx` to 0x1"),
        (module(".shared .b8 s[50000]; st.shared.u8 [s], 0;"), "50000 bytes of shared memory, but the most is 49152"),
        (module(".local .b8 l[600000];"), "600000 bytes of local memory"),
        (module("", before=".global .b8 g[99999999999];"), "cannot allocate 99999999999 bytes"),
        (module("", before=".global .b8 g[1] = {1, 2};"), "more initial values than elements"),
        (module("st.global.u8 [c], 0;", before=".const .b8 c[1];"), "read-only"),
        (module("ld.param.u32 %r0, [x+8];"), "out-of-bounds read of 4 bytes of parameter memory"),
        (module("bar.sync 16;"), "barriers are numbered 0 to 15"),
        (module("cp.async.ca.shared.global [%r0], [%x], 4, 8;"), "reads at most as many, not 4 and 8"),
        (module("movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;"), "needs lanes 1-31 of the warp"),
    ],
    ids=lambda each: each[-30:],
)
def test_bad_ptx(ptx, message):
    with pytest.raises(FusileError, match=re.escape(message)):
        launch(Machine(), ptx)


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.long)])
def test_mangled_ptx_runs_or_is_refused(nvcc, count):
    rng, machine = random.Random(count), Machine()
    machine.iteration_limit = 10**5
    original, address, outcomes = nvcc("bugs.cu"), machine.allocate(256), set()
    for _ in range(count):
        entry = rng.choice(list(re.finditer(r"\.entry (\w+)(.*?)\n}\n", original, re.DOTALL)))
        tokens = re.findall(r"[%$\w]+|\s+|.", entry[2])
        for _ in range(rng.randint(1, 2)):
            at = rng.choice([index for index, token in enumerate(tokens) if not token.isspace()])
            alike = [token for token in tokens if token[:1] == tokens[at][:1]]
            tokens[at] = rng.choice([rng.choice(alike)] * 3 + [rng.choice(tokens), "", "-1", "4294967292"])
        ptx = original[: entry.start(2)] + "".join(tokens) + original[entry.end(2) :]
        try:
            launch(machine, ptx, address, block=(64, 1, 1), name=entry[1])
            outcomes.add("ran")
        except FusileError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
