"""What rewritten control flow calls. On Python values it is plain Python. On run-time values it builds IR."""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError, is_own_file
from ...ir.builder import Index, Scalar
from ...ir.builder.control import CarriedTypeError
from .calls import contains, converted, staged
from .jumps import FLAG_PREFIX, NO_RESULT, RESULT
from .lists import TensorTable
from .loops import Range
from .mutation import forbid_mutation
from .pointers import Pointer
from .refs import Ref
from .state import builder, is_tracing
from .variables import (
    UNBOUND,
    Path,
    State,
    Variables,
    changed_records,
    display_name,
    has_jumped,
    numbers_in,
    placeholder,
    same_structure,
    with_numbers,
)

__all__ = [
    "both",
    "chain",
    "choose",
    "converted",
    "either",
    "guard_try",
    "negate",
    "run_for",
    "run_if",
    "run_while",
    "staged",
]

Thunk = Callable[[], Any]
_RUN_TIME_ERRORS = (ZeroDivisionError, OverflowError, IndexError)
_LONGEST_PYTHON_LOOP = 10_000
_COMPARISONS = {
    "Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt,
    "GtE": operator.ge, "Is": operator.is_, "IsNot": operator.is_not,
    "In": contains, "NotIn": lambda a, b: negate(contains(a, b)),
}  # fmt: skip


def _truth(value: Any) -> Scalar | bool:
    if isinstance(value, Pointer):
        return isinstance(value._base, Ref) or value.address != 0
    return value.builder.truth(value) if isinstance(value, Scalar) else bool(value)


def _merge(test: Scalar, then: Callable[[], State], otherwise: Callable[[], State]) -> State:
    """Trace both arms, and give each name the value of whichever runs."""
    merged: State = {}
    joined: dict[str, set[Path]] = {}

    def pair(first: State, second: State) -> list[tuple[Any, Any]]:
        pairs: list[tuple[Any, Any]] = []
        for name in first:
            a, b = first[name], second[name]
            # An arm that has jumped away never reads what only the other arm binds.
            if (a is UNBOUND and has_jumped(first)) or (name == RESULT and a is NO_RESULT):
                a = placeholder(b)
            if (b is UNBOUND and has_jumped(second)) or (name == RESULT and b is NO_RESULT):
                b = placeholder(a)
            merged[name] = a
            if a is b or (type(a) is type(b) is int and a == b):
                continue
            if same_structure(a, b):
                opened = joined[name] = changed_records(a, b)
                pairs += zip(numbers_in(a, opened), numbers_in(b, opened), strict=True)
            elif name == RESULT and (a is None or b is None):
                raise FusileError("this function returns a value on some run-time paths only; end it with a return")
            elif name == RESULT or not name:
                raise FusileError(f"a run-time branch gives {a!r} on one side and {b!r} on the other")
            else:
                merged[name] = UNBOUND
        return pairs

    try:
        numbers = iter(test.builder.branch(test, then, otherwise, pair))
    except Exception as error:
        if _came_from_raise(error):
            error.add_note("both arms of a run-time branch are traced, so a kernel cannot raise at run time")
        raise
    return merged | {name: with_numbers(merged[name], numbers, opened) for name, opened in joined.items()}


def _came_from_raise(error: Exception) -> bool:
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or is_own_file(last.tb_frame.f_code.co_filename):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def run_if(condition: Any, then: Thunk, otherwise: Thunk, mention: Thunk) -> None:
    test = _truth(condition)
    if not isinstance(test, Scalar):
        return then() if test else otherwise()
    variables = Variables(mention)
    before = variables.save()

    def arm(code: Thunk) -> State:
        variables.restore(before)
        code()
        return variables.save()

    with forbid_mutation([then, otherwise], variables.cells.values()):
        variables.restore(_merge(test, lambda: arm(then), lambda: arm(otherwise)))


def choose(condition: Any, then: Thunk, otherwise: Thunk, *called: Thunk) -> Any:
    """`called` is the user's code that the two arms run."""
    test = _truth(condition)
    if not isinstance(test, Scalar):
        return then() if test else otherwise()
    with forbid_mutation([then, otherwise, *called]):
        return _merge(test, lambda: {"": then()}, lambda: {"": otherwise()})[""]


def _as_operand(value: Any) -> Any:
    """In `and` and `or`, a pointer counts only as true or false."""
    return _truth(value) if isinstance(value, Pointer) else value


def both(first: Any, *others: Thunk) -> Any:
    first = _as_operand(first)
    return choose(first, lambda: both(others[0](), *others[1:]), lambda: first, *others) if others else first


def either(first: Any, *others: Thunk) -> Any:
    first = _as_operand(first)
    return choose(first, lambda: first, lambda: either(others[0](), *others[1:]), *others) if others else first


def negate(value: Any) -> Any:
    test = _truth(value)
    return ~test if isinstance(test, Scalar) else not test


def chain(left: Any, *steps: tuple[str, Thunk]) -> Any:
    (comparison, evaluate), *rest = steps
    right = evaluate()
    result = _COMPARISONS[comparison](left, right)
    return both(result, lambda: chain(right, *rest)) if rest else result


def guard_try() -> Callable[[Any], None]:
    """Call it as a `try` starts. Call its result if the body ends well, with the classes that the handlers catch."""
    block = builder().scope.block if is_tracing() else None
    last = block and block.last_op

    def finish(caught: Any) -> None:
        if block is not None and block.last_op is not last and any(issubclass(x, caught) for x in _RUN_TIME_ERRORS):
            raise FusileError("a `try` cannot hold a run-time value, since a kernel never raises; test with `if`")

    return finish


class _MoreToCarry(Exception):
    """An iteration showed what the function returns, or that a dataclass changes, so the loop must be traced again."""


class _Carried:
    """The names that a loop assigns and that are bound before it."""

    def __init__(self, variables: Variables, excluded: Iterable[str] = ()) -> None:
        self.variables = variables
        self.before = variables.save() | dict.fromkeys(excluded, UNBOUND)
        self.opened: set[Path] = set()  # The dataclasses that change. Others keep their compile-time numbers.

    def numbers(self, state: State) -> list[Any]:
        bound = [name for name, value in self.before.items() if value is not UNBOUND]
        return [number for name in bound for number in numbers_in(state[name], self.opened, (name,))]

    def enter(self, numbers: Iterable[Any]) -> None:
        source = iter(numbers)
        self.variables.restore(
            {name: with_numbers(value, source, self.opened, (name,)) for name, value in self.before.items()}
        )

    def leave(self) -> list[Any]:
        after = self.variables.save()
        for name, value in self.before.items():
            if value is not UNBOUND and not same_structure(value, after[name]):
                if name == RESULT and value is NO_RESULT:
                    self.before[name] = placeholder(after[name])
                    raise _MoreToCarry
                if after[name] is UNBOUND:  # It is an inner loop's own name too, such as `_`, and ends with that loop.
                    self.before[name] = UNBOUND
                    raise _MoreToCarry
                raise FusileError(
                    f"{display_name(name)} is {value!r} before the loop, but {after[name]!r} after an iteration"
                )
            if value is not UNBOUND and not (changed := changed_records(value, after[name], (name,))) <= self.opened:
                self.opened |= changed
                raise _MoreToCarry
        return self.numbers(after)

    def run(self, loop: Callable[[list[Any]], list[Any]]) -> None:
        """Build `loop(initial numbers)`, and bind the names to what it gives."""
        try:
            return self.enter(loop(self.numbers(self.before)))
        except _MoreToCarry:
            return self.run(loop)
        except CarriedTypeError as error:
            names = [name for name, value in self.before.items() for _ in numbers_in(value, self.opened, (name,))]
            raise FusileError(
                f"{display_name(names[error.position])} is {error.before} before the loop, but {error.after} after an "
                "iteration; cast it with astype"
            ) from None


def run_while(test: Thunk, body: Thunk, stop: str | None, mention: Thunk) -> None:
    variables = Variables(mention)

    def going_on() -> Scalar | bool:
        return _truth(test() if stop is None else both(negate(variables[stop]), test))

    if _runs_as_python(going_on, body, variables):
        return
    carried = _Carried(variables)

    def condition(numbers: list[Scalar]) -> Any:
        carried.enter(numbers)
        return going_on()

    def step(numbers: list[Scalar]) -> list[Any]:
        carried.enter(numbers)
        body()
        return carried.leave()

    with forbid_mutation([test, body], variables.cells.values()):
        carried.run(lambda initial: builder().loop_while(initial, condition, step))


def _runs_as_python(going_on: Thunk, body: Thunk, variables: Variables) -> bool:
    """Run a loop that never touches a run-time value, such as a search for a tile size, at compile time."""
    before = variables.save()
    with builder().discarding() as built_nothing:
        for _ in range(_LONGEST_PYTHON_LOOP):
            test = going_on()
            if isinstance(test, Scalar) or not built_nothing():
                break
            if not test:
                return True
            body()
    variables.restore(before)
    return False


def run_for(iterable: Any, body: Callable[[Any], None], targets: str, stop: str | None, mention: Thunk) -> None:
    variables = Variables(mention)

    def unless_stopped(item: Any) -> None:
        run_if(stop is None or negate(variables[stop]), lambda: body(item), lambda: None, mention)

    if isinstance(iterable, TensorTable):
        iterable = replace(Range.of([iterable.length]), item=iterable.__getitem__)
    if not isinstance(iterable, Range):
        for item in iterable:
            unless_stopped(item)
            if stop is not None and variables[stop] is True:
                break
        return
    carried = _Carried(variables, targets.split())

    def step(counter: Index, numbers: list[Scalar]) -> list[Any]:
        carried.enter(numbers)
        number = iterable.at(counter)
        body(number if iterable.item is None else iterable.item(number))
        return carried.leave()

    with forbid_mutation([body], variables.cells.values()):
        if iterable.independent is not None:
            _run_independent(iterable, body, carried, stop)
        elif stop is None:
            carried.run(lambda initial: builder().loop(iterable.count, initial, step, iterable.unroll))
        else:
            carried.run(lambda initial: _loop_until_stopped(iterable.count, initial, step, carried, stop))


def _loop_until_stopped(
    count: Index, initial: list[Any], step: Callable[..., Any], carried: _Carried, stop: str
) -> Any:
    """The counter goes last, so that the carried numbers keep their positions."""

    def condition(numbers: list[Scalar]) -> Any:
        carried.enter(numbers)
        return (numbers[-1] < count) & negate(carried.variables[stop])

    def advance(numbers: list[Scalar]) -> list[Any]:
        return [*step(numbers[-1], numbers[:-1]), numbers[-1] + 1]

    return builder().loop_while([*initial, builder().constant(0, DType.int64)], condition, advance)


def _run_independent(loop: Range, body: Callable[[Any], None], carried: _Carried, stop: str | None) -> None:
    if stop is not None:
        raise FusileError("a parallel or vector loop cannot `break` or `return`: its iterations have no order")
    for name, value in carried.before.items():
        if value is not UNBOUND and not name.startswith(FLAG_PREFIX):
            raise FusileError(
                f"{name!r} is bound before a parallel or vector loop and assigned in it, but its iterations have no "
                "order; use another name in the loop, or store to memory"
            )
    assert loop.independent is not None
    builder().independent_loop(loop.independent, [loop.count], lambda counter: body(loop.at(counter)))
    carried.variables.restore(carried.before)
