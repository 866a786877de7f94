"""Each mistake in a kernel names its cause, and shows the user's line with a caret."""

import collections
import inspect
import re

import numpy as np
import pytest

from fusile import DType, FusileError, TensorType, lang, ops
from support import graph_of, load

MISTAKES = []
TRACED = 0


def mistake(reason, into=MISTAKES):
    """The line that the message must show ends with `# here`."""
    return lambda function: into.append(pytest.param(function, reason, id=function.__name__))


@mistake("'y' has no value here")
def name_bound_in_one_arm(out, x):
    if x[0] > 0:
        y = x[1]
    out[0] = y  # here


@mistake("'last' has no value here")
def name_bound_in_a_loop(out, x):
    for i in range(x.shape[0]):
        last = x[i]
    out[0] = last  # here


@mistake("'y' has no value here")
def name_bound_in_the_arm_without_the_finished_loop(out, x):
    if x[0] > 0:
        for _ in lang.static_range(2):
            break
    else:
        y = x[1]
    out[0] = y  # here


class Holder:
    __slots__ = ("value",)


def leak(value, into=[]):  # noqa: B006
    into.append(value)
    return into


@mistake("computed inside a run-time branch or loop")
def value_escapes(out, x):
    if x[0] > 0:
        leak(x[1])
    out[0] = leak(None)[-2]  # here


@mistake("'total' is float32 before the loop, but float64 after")
def carried_name_changes_dtype(out, x):
    total = x[0]
    for i in range(x.shape[0]):  # here
        total += x[i].astype(DType.float64)


@mistake("'count' is int32 before the loop, but float32 after")
def carried_name_changes_dtype_in_while(out, x):
    count = x[0].astype(DType.int32)
    while count < 10:  # here
        count = x[1]


@mistake("'best' is None before the loop")
def carried_name_changes_structure(out, x):
    best = None
    for i in range(x.shape[0]):  # here
        best = x[i]
    out[0] = best


@mistake("'items' is a Python list")
def list_changed_in_a_loop(out, x):
    items = []
    for i in range(x.shape[0]):  # here
        items.append(x[i])


@mistake("'state' is a Python dict")
def dict_changed_in_a_branch(out, x):
    state = {"counts": ([0],)}
    if x[0] > 0:  # here
        state["counts"][0][0] += 1


@mistake("'holder' is a Python Holder")
def attribute_changed_in_a_while(out, x):
    holder = Holder()
    holder.value = 0
    while x[holder.value] > 0:  # here
        holder.value += 1


@mistake("'counts' is a Python ndarray")
def array_changed_in_a_loop(out, x):
    counts = np.zeros(2)
    for _ in range(x.shape[0]):  # here
        counts[0] += 1


@mistake("'queue' is a Python deque")
def object_changed_in_a_conditional_expression(out, x):
    queue = collections.deque([1, 2])
    out[0] = queue.pop() if x[0] > 0 else 0  # here


@mistake("'seen' is a Python list")
def list_changed_in_foreach(out, x):
    seen = []
    lang.foreach(out, lambda i: seen.append(i) or len(seen))  # here


@mistake("'seen' is a Python list")
def list_changed_by_a_closure(out, x):
    seen = []

    def note():
        seen.append(1)

    if x[0] > 0:  # here
        note()


@mistake("'count' belongs to an outer scope")
def nonlocal_changed_by_a_closure(out, x):
    count = 0

    def bump():
        nonlocal count
        count += 1

    for _ in range(x.shape[0]):  # here
        bump()


@mistake("'count' belongs to an outer scope")
def nonlocal_changed_in_foreach(out, x):
    count = 0

    def element(index):
        nonlocal count
        count += 1
        return count

    lang.foreach(out, element)  # here


@mistake("'TRACED' belongs to an outer scope")
def global_changed_in_a_branch(out, x):
    global TRACED
    if x[0] > 0:  # here
        TRACED += 1


@mistake("'total' is bound before a parallel or vector loop")
def parallel_loop_carries(out, x):
    total = 0
    for i in lang.parallel_range(x.shape[0]):  # here
        total += x[i]


@mistake("cannot `break` or `return`")
def vector_loop_breaks(out, x):
    for i in lang.vector_range(x.shape[0]):  # here
        if x[i] > 0:
            break


@mistake("on one side and .* on the other")
def arms_of_different_structure(out, x):
    out[0] = (x[0], x[1]) if x[0] > 0 else x[2]  # here


@mistake("returns a value on some run-time paths only")
def missing_return(out, x):
    def element(index):
        if x[index] > 0:  # here
            return x[index]

    lang.foreach(out, element)


@mistake("must return the element")
def foreach_returns_nothing(out, x):
    lang.foreach(out, lambda index: None)  # here


@mistake("foreach takes a tensor or a shape")
def foreach_over_a_number(out, x):
    lang.foreach(4, lambda index: None)  # here


@mistake("x is an input")
def input_written(out, x):
    x[0] = 1  # here


@mistake("takes 1 coordinates, not 2")
def wrong_rank(out, x):
    out[0] = x[0, 0]  # here


@mistake("always outside x")
def negative_coordinate(out, x):
    out[0] = x[-1]  # here


@mistake("not a slice")
def sliced(out, x):
    out[0] = x[1:]  # here


@mistake("expected an integer")
def float_coordinate(out, x):
    out[0] = x[x[0]]  # here


@mistake("expected a number, but got Input")
def whole_tensor_stored(out, x):
    out[0] = x  # here


@mistake("not known until the kernel runs")
def python_list_indexed_at_run_time(out, x):
    for i in range(2):
        out[i] = [1, 2][i]  # here


@mistake("not known until the kernel runs")
def comprehension_filtered_by_data(out, x):
    out[0] = sum([v for v in (x[0], x[1]) if v > 0])  # here


@mistake("static_range needs bounds that are known at compile time")
def unrolled_symbolic_size(out, x):
    for i in lang.static_range(x.shape[0]):  # here
        out[i] = 0


@mistake("use lang.scratch")
def local_of_symbolic_size(out, x):
    lang.local(x.dtype, x.shape)  # here


@mistake("not on loop counters or on data")
def scratch_sized_by_a_counter(out, x):
    for i in range(4):
        lang.scratch(x.dtype, [i])  # here


@mistake("vectors of 4 and 8 lanes")
def lane_counts_differ(out, x):
    out[lang.lanes(4)] = x[lang.lanes(8)]  # here


@mistake("power of two")
def odd_lane_count(out, x):
    lang.lanes(3)  # here


@mistake("must be packed before it is first read")
def packed_too_late(out, x):
    out[0] = x[0]
    x.pack(lang.Layout((x.type.shape[0],), (1,)))  # here


@mistake("does not take float32")
def shifted_float(out, x):
    out[0] = x[0] << 1  # here


@mistake("cannot be printed as 's'")
def printed(out, x):
    print(f"{x[0]:s}")  # here


@mistake("ValueError: negative.*cannot raise at run time")
def raised_in_a_run_time_branch(out, x):
    if x[0] < 0:
        raise ValueError("negative")  # here


@mistake("ZeroDivisionError")
def python_error_in_a_helper(out, x):
    def helper(size):
        return 1 // size  # here

    out[0] = helper(0)


@mistake("x is an input")
def atomic_on_an_input(out, x):
    out[0] = lang.atomic_add(x, 0, 1)  # here


@mistake("x is an input")
def store_through_a_cast_pointer(out, x):
    x.pointer().cast(DType.uint8)[0] = 1  # here


@mistake("there is no atomic or of float32")
def atomic_of_the_wrong_dtype(out, x):
    lang.atomic_or(out, 0, 1)  # here


@mistake("an atomic takes a tensor and an index")
def atomic_on_an_element(out, x):
    lang.atomic_add(out[0], 0, 1)  # here


@mistake("needs an integer matrix, not float32")
def rank_and_dtype_that_the_op_refuses(out, x):
    if x.ndim != 2 or not x.dtype.is_integer:
        raise TypeError(f"needs an integer matrix, not {x.type}")  # here


@mistake("a `try` cannot hold a run-time value")
def try_statement(out, x):
    try:  # here
        out[0] = x[1] // x[0]
    except ZeroDivisionError:
        out[0] = 0


@mistake("not known until the kernel runs")
def match_statement(out, x):
    match x[0]:
        case 1:  # here
            out[0] = 1


@mistake("not known until the kernel runs")
def assertion_on_data(out, x):
    assert x[0] > 0  # here


@mistake("not known until the kernel runs")
def condition_in_a_generator(out, x):
    def positive():
        if x[0] > 0:  # here
            yield x[0]

    out[0] = next(positive())


@mistake("NumPy cannot compute with a run-time value")
def numpy_function(out, x):
    out[0] = np.exp(x[0])  # here


@mistake("not known until the kernel runs")
def key_of_a_dict(out, x):
    out[0] = {0: 1.0}.get(x.shape[0], 2.0)  # here


@mistake("graph")
def graph_op_in_a_kernel(out, x):
    out[0] = ops.exp(x[0])  # here


def assert_points_here(error, function, reason):
    lines, first = inspect.getsourcelines(function)
    ((number, line),) = [(n, line.strip()) for n, line in enumerate(lines, first) if line.endswith("# here\n")]
    heading, shown, carets = str(error).splitlines()
    assert re.match(rf"test_errors\.py:{number}: .*{reason}", heading), heading
    assert shown.strip() == line
    assert set(carets.strip()) == {"^"} and len(carets) <= shown.index("  # here")


@pytest.mark.parametrize(("function", "reason"), MISTAKES)
def test_mistake_in_a_kernel(function, reason):
    @lang.op("mistaken", shape=lambda x: x)
    def mistaken(out: lang.Output, x: lang.Input):
        function(out, x)

    with pytest.raises(FusileError) as caught:
        load(graph_of(mistaken, np.zeros(1, np.float32), shapes=[["n"]]))
    assert_points_here(caught.value, function, reason)


@lang.op("shift", shape=lambda x, amount: x)
def shift(out: lang.Output, x: lang.Input, *, amount):
    lang.foreach(out, lambda index: x[index] + amount)


CALLS = []


@mistake("takes 1 inputs", CALLS)
def too_many_inputs(x):
    return shift(x, x, amount=1)  # here


@mistake("'x' is one tensor, but got a list", CALLS)
def list_for_one_input(x):
    return shift([x], amount=1)  # here


@mistake("'amount' is missing", CALLS)
def missing_parameter(x):
    return shift(x)  # here


@mistake("did you mean 'amount'", CALLS)
def misspelt_parameter(x):
    return shift(x, amont=1)  # here


@mistake("cannot be a compile-time parameter", CALLS)
def object_as_parameter(x):
    return shift(x, amount={})  # here


@mistake("did you mean 'shift'", CALLS)
def misspelt_op(x):
    return ops.custom("shfit", [x])  # here


@mistake(r"out_types is int8\[2\], but it gives float32\[n\]", CALLS)
def wrong_out_types(x):
    return ops.custom("shift", [x], [TensorType(DType.int8, [2])], {"amount": 1})  # here


@mistake("out_types must be a list of TensorTypes", CALLS)
def out_types_of_another_kind(x):
    return ops.custom("shift", [x], [x.shape], {"amount": 1})  # here


@mistake("parameters must be a dict", CALLS)
def parameters_of_another_kind(x):
    return ops.custom("shift", [x], parameters=["amount"])  # here


@mistake("shape function.*IndexError", CALLS)
def shape_function_fails(x):
    @lang.op("columns", shape=lambda x: TensorType(x.dtype, [x.shape[1]]))  # here
    def columns(out: lang.Output, x: lang.Input): ...

    return columns(x)


@mistake("expected a TensorType", CALLS)
def shape_function_gives_a_shape(x):
    @lang.op("bare", shape=lambda x: x.shape)
    def bare(out: lang.Output, x: lang.Input): ...

    return bare(x)  # here


@mistake("annotate the arguments", CALLS)
def inputs_first(x):
    @lang.op("backwards", shape=lambda x: x)  # here
    def backwards(x: lang.Input, out: lang.Output): ...


@mistake("needs a name", CALLS)
def decorator_without_a_name(x):
    @lang.op  # here
    def nameless(out: lang.Output): ...


@mistake("shape must be a function", CALLS)
def shape_is_no_function(x):
    @lang.op("fixed", shape=[3])  # here
    def fixed(out: lang.Output): ...


@mistake("only works in the code of a lang.op", CALLS)
def kernel_function_in_a_graph(x):
    return lang.exp(x)  # here


@pytest.mark.parametrize(("function", "reason"), CALLS)
def test_mistake_in_a_call(function, reason):
    with pytest.raises(FusileError) as caught:
        graph_of(function, np.zeros(1, np.float32), shapes=[["n"]])
    assert_points_here(caught.value, function, reason)


def test_an_op_must_store_its_result():
    @lang.op("returns", shape=lambda x: x)
    def returns(out: lang.Output, x: lang.Input):
        return x[0]

    @lang.op("forgets", shape=lambda x: x)
    def forgets(out: lang.Output, x: lang.Input):
        out = x[0]  # noqa: F841

    for op, reason in ((returns, "returns nothing"), (forgets, "never stores to its output 'out'")):
        with pytest.raises(FusileError, match=rf"test_errors\.py:\d+: .*{reason}"):
            load(graph_of(lambda x, op=op: op(x), np.zeros(3)))


def test_a_branch_without_source_says_why_it_fails():
    sourceless = eval("lambda v: v if v > 0 else 0")

    @lang.op("sourceless", shape=lambda x: x)
    def rectify(out: lang.Output, x: lang.Input):
        out[0] = sourceless(x[0])

    with pytest.raises(FusileError, match="source Python can find"):
        load(graph_of(rectify, np.zeros(1)))
