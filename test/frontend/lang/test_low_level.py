"""Atomics, raw pointers, intrinsics and inline assembly: right answers, and the fusion that they rule out."""

import dataclasses

import numpy as np
import pytest

import support
from fusile import CPU, DType, FusileError, Graph, InferenceSession, Tensor, TensorType, lang, ops
from fusile.base.target import NAMED_TARGETS
from fusile.codegen.machine import host_target
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from support import FLOATS, assert_same, graph_of, load, outputs, random_array, run

llvm, asm = lang.intrinsics.llvm, lang.intrinsics.asm


@lang.op("count_values", shape=lambda x: TensorType(DType.int32, [16]))
def count_values(counts: lang.Output, x: lang.Input) -> None:
    lang.foreach(counts, lambda _: 0)
    lang.foreach(x.shape, lambda index: lang.atomic_add(counts, x[index], 1))


def test_atomics_take_a_prologue_but_no_epilogue():
    x = np.random.default_rng(0).integers(0, 1 << 20, 400_003)
    model = load(graph_of(lambda x: count_values(x % 16) * 2, x, shapes=[["n"]]))
    assert_same(outputs(model, x)[0], np.int32(2 * np.bincount(x % 16)))
    assert "remainder" in model.kernels[0].ops and "multiply" not in model.kernels[0].ops
    assert "the kernel updates its output with atomics" in model.explain()


def test_every_atomic_on_every_kind_of_dtype():
    updates = {lang.atomic_add: np.add, lang.atomic_min: np.minimum, lang.atomic_max: np.maximum}
    bitwise = {lang.atomic_and: np.bitwise_and, lang.atomic_or: np.bitwise_or}

    @lang.op("fold_atomically", shape=lambda x: TensorType(x.dtype, [3 if x.dtype.is_float else 5]))
    def fold_atomically(out: lang.Output, x: lang.Input):
        for number, update in enumerate([*updates, *bitwise][: out.shape[0]]):
            out[number] = x[0]
            for i in lang.parallel_range(1, x.shape[0]):
                update(out, number, x[i])

    small = np.random.default_rng(0).integers(-2, 3, 100)
    arrays = [small.astype(dtype.numpy) for dtype in FLOATS] + [np.float32([1, np.nan, 2])]
    narrowest = DType.int8 if CPU() == support.DEVICE else DType.int16
    arrays += [random_array(999, dtype) | 5 for dtype in (narrowest, DType.uint16, DType.uint32, DType.int64)]
    for x, result in zip(arrays, run(lambda *xs: [*map(fold_atomically, xs)], *arrays), strict=True):
        functions = [*updates.values(), *bitwise.values()][: len(result)]
        assert_same(result, np.array([function.reduce(x, dtype=x.dtype) for function in functions]))


def test_atomics_give_the_old_value_once_for_each_iteration_and_lane():
    @lang.op("tickets", shape=lambda x: (x, x, x))
    def tickets(each: lang.Output, lanes: lang.Output, swapped: lang.Output, x: lang.Input):
        counter = lang.scratch(x.dtype, [2])
        counter[0] = counter[1] = 0
        lang.foreach(each, lambda _: lang.atomic_add(counter, 0, 1))
        for start in range(0, x.shape[0], 4):
            i = start + lang.lanes(4)
            if i < x.shape[0]:
                lanes[i] = lang.atomic_add(counter.pointer(), 1, 1) if x[i] % 2 else -1
        for i in range(x.shape[0]):
            swapped[i] = lang.atomic_compare_exchange(counter, 0, x.shape[0], 7) + lang.atomic_exchange(counter, 1, i)

    x = np.arange(11)
    each, lanes, swapped = run(tickets, x)
    assert sorted(each) == list(range(11))
    assert_same(lanes, np.where(x % 2, x // 2, -1))
    assert_same(swapped, np.array([11 + 5, *(7 + x[:-1])]))


@lang.op("transpose_by_pointer", shape=lambda x: TensorType(x.dtype, x.shape[::-1]))
def transpose_by_pointer(out: lang.Output, x: lang.Input) -> None:
    for column in lang.parallel_range(x.shape[1]):
        source, destination = x.pointer(0, column), out.pointer(column, 0)
        for row in range(x.shape[0]):
            destination[row] = source[0]
            source += x.strides[0]


def test_raw_pointers_see_dense_tensors_and_fuse_with_nothing():
    x = random_array((5, 7))
    for before in (lambda x: x * 2, lambda x: x.T[::-1]):
        model = load(graph_of(lambda x, before=before: transpose_by_pointer(before(x)) + 1, x, shapes=[["n", "m"]]))
        assert_same(outputs(model, x)[0], before(x).T + 1)
        assert len(model.kernels) == 3
        assert "reaches its input through a raw pointer" in model.explain()
        assert "reaches its output through a raw pointer" in model.explain()


def test_a_pointer_can_be_cast_and_can_come_from_data():
    @lang.op("bytes_of", shape=lambda x: TensorType(DType.uint8, [x.size * x.dtype.itemsize]))
    def bytes_of(out: lang.Output, x: lang.Input):
        raw = (x.pointer(1) - 1).cast(DType.uint8)
        lang.foreach(out, lambda index: raw[index[0]])

    @lang.op("walk_list", shape=lambda head: head)
    def walk_list(out: lang.Output, head: lang.Input):
        node, total = lang.Pointer.at(head[()], DType.uint64), 0
        while node.address != 0:
            total += node[0]
            node = lang.Pointer.at(node[1], DType.uint64)
        out[()] = total

    nodes = []
    for value in (1, 20, 300):
        nodes.append(Tensor.from_numpy(np.uint64([value, nodes[-1].data_ptr if nodes else 0])).to(support.DEVICE))
    x = random_array(9)
    raw, total = run(lambda x, head: (bytes_of(x), walk_list(head)), x, np.array(nodes[-1].data_ptr, np.uint64))
    assert_same(raw, x.view(np.uint8))
    assert total == 321


def test_a_frozen_dataclass_is_carried_and_merged():
    @dataclasses.dataclass(frozen=True)
    class Best:
        value: object
        at: object
        label: str = "largest"

    @lang.op("best", shape=lambda x: TensorType(x.dtype, [2]))
    def best(out: lang.Output, x: lang.Input):
        found = Best(-np.inf, 0)
        for i in range(x.shape[0]):
            if x[i] > found.value:
                found = Best(x[i], i)
        out[0], out[1] = found.value, found.at

    x = random_array(30)
    assert_same(run(best, x), np.float32([x.max(), x.argmax()]))


def test_a_dataclass_merges_all_its_attributes_and_stays_static_if_it_does_not_change():
    @dataclasses.dataclass(frozen=True)
    class Square:
        side: object

        def __post_init__(self):
            object.__setattr__(self, "area", self.side * self.side)

    @lang.op("areas", shape=lambda x: x)
    def areas(out: lang.Output, x: lang.Input):
        fixed, total = Square(2), 0
        for i in range(x.shape[0]):
            fixed, chosen = (fixed, Square(2)) if x[i] > 1 else (fixed, Square(3))
            total += chosen.area + sum(lang.static_range(fixed.area))
            out[i] = total

    assert run(areas, np.arange(4)).tolist() == [15, 30, 40, 50]


def test_pointers_compare_and_subtract():
    @lang.op("compare_pointers", shape=lambda x: TensorType(x.dtype, [5]))
    def compare_pointers(out: lang.Output, x: lang.Input):
        here, end, total = x.pointer(), x.pointer() + x.size, 0
        while here != end:
            total += here[0]
            here += 1
        same = lang.Pointer.at(x.pointer(2).address, x.dtype)
        out[0], out[1], out[2], out[3] = total, end - same, same == x.pointer(2), same < x.pointer(1)
        out[4] = (1 if same else 0) + (10 if lang.Pointer.at(x[0], x.dtype) else 0)

    assert run(compare_pointers, np.arange(7), shapes=[["n"]]).tolist() == [21, 5, 1, 0, 1]


def elementwise(function):
    @lang.op("escape", shape=lambda x: x)
    def escape(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: function(x[index]))

    return escape


def test_intrinsics_fuse_and_the_elementwise_ones_become_vectors():
    def forward(x):
        ones = elementwise(lambda v: llvm("llvm.ctpop", v.dtype, v, elementwise=True))
        zeros = elementwise(lambda v: llvm("llvm.ctlz", v.dtype, v, False, elementwise=True))
        rotated = elementwise(lambda v: llvm("llvm.fshl", v.dtype, v, v, 8, elementwise=True))
        overflows = elementwise(lambda v: llvm("llvm.uadd.with.overflow", [v.dtype, DType.bool], v, v)[1])
        return ones(~x) + 1, zeros(x), rotated(x), overflows(x)

    x = random_array(21, DType.uint32) >> np.arange(21, dtype=np.uint32)
    ones, zeros, rotated, overflows = run(forward, x)
    assert_same(ones, np.uint32(np.bitwise_count(~x) + 1))
    assert zeros.tolist() == [32 - int(v).bit_length() for v in x]
    assert_same(rotated, x << 8 | x >> 24)
    assert_same(overflows, x >> 31)
    module, code = compile_source(import_source(graph_of(forward, x)), NAMED_TARGETS["x86-64-v3"])
    assert "llvm.ctpop.v8i32" in code.llvm_ir()
    assert str(module).count("host.launch") == 4


@pytest.mark.cpu_only
def test_inline_assembly_is_chosen_by_target():
    @lang.op("swap_bytes", shape=lambda x: (x, x))
    def swap_bytes(swapped: lang.Output, copied: lang.Output, x: lang.Input):
        on_x86 = lang.target().is_x86
        swap = ("bswap $0", "=r,0") if on_x86 else ("rev ${0:w}, ${1:w}", "=r,r")
        store = "movl $1, ($0)" if on_x86 else "str ${1:w}, [$0]"
        for i in range(x.shape[0]):
            swapped[i] = asm(*swap, x.dtype, x[i], effects=False)
            asm(store, "r,r,~{memory}", None, copied.pointer(i), x[i])

    x = random_array(5, DType.uint32)
    swapped, copied = run(swap_bytes, x)
    assert_same(np.stack([swapped, copied]), np.stack([x.byteswap(), x]))
    foreign = NAMED_TARGETS["aarch64" if host_target().is_x86 else "x86-64"]
    with pytest.raises(FusileError, match="can assemble only for the architecture that it runs on"):
        compile_source(import_source(graph_of(swap_bytes, x)), foreign)


def labelled(v):
    return asm("again:", "=r,0", v.dtype, v)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda v: llvm("llvm.no.such.thing", v.dtype, v), r"llvm\.no\.such\.thing for host: .*unknown intrinsic"),
        (lambda v: llvm("llvm.ctpop", v.dtype, v, v), r"llvm\.ctpop for host: .*signature"),
        (
            lambda v: llvm("llvm.ctpop", v.dtype, v) + llvm("llvm.nvvm.read.ptx.sreg.tid.x", v.dtype),
            r"llvm\.nvvm.*no such instruction",
        ),
        (lambda v: asm("frobnicate $0", "=r,0", v.dtype, v), "inline assembly for host: .*instruction"),
        (lambda v: asm("", "=r", v.dtype, v), "inline assembly for host: .*constraint"),
        (lambda v: labelled(labelled(v)), "inline assembly for host: .*already defined"),
    ],
)
@pytest.mark.cpu_only
def test_what_would_end_llvms_process_is_an_error_at_the_line(function, reason):
    with pytest.raises(
        FusileError, match=rf"test_low_level\.py:\d+: escape: LLVM cannot compile .*{reason}.*\n.*\n *\^"
    ):
        run(elementwise(function), np.int32([1, 2]))


@pytest.mark.cpu_only
def test_assembly_that_calls_a_missing_function_is_an_error():
    call = "call no_such_function@PLT" if host_target().is_x86 else "bl no_such_function"
    with pytest.raises(FusileError, match=r"test_low_level\.py:\d+: escape: .*not found.*no_such_function"):
        run(elementwise(lambda v: asm(call, "=r,0", v.dtype, v)), np.int32([1]))


def test_the_gpu_path_of_an_op_is_not_traced_for_a_cpu():
    @lang.kernel
    def fill(out: lang.Output):
        out[lang.thread_idx.x] = 1

    @lang.op("ones", shape=lambda anywhere: TensorType(DType.int8, [3]))
    def ones(out: lang.Output, *, anywhere):
        if lang.target().is_gpu or not anywhere:
            lang.launch(fill, out, grid_dim=1, block_dim=3)
        else:
            lang.foreach(out, lambda _: 1)

    assert run(lambda: ops.negative(ones(anywhere=True))).tolist() == [-1] * 3
    with pytest.raises(FusileError, match=r"test_low_level\.py:\d+: ones: lang.launch needs a GPU"):
        InferenceSession().load(Graph("ones", lambda: ones(anywhere=False)))
