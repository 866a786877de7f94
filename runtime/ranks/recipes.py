"""Writing the recipes of `base.ranks`, and following one from Python."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...base.errors import FusileError
from ...base.ranks import COMMUNICATE, IS_OUTSIDE, WORD_COUNT, Argument, Call, Recipes, Step, Word
from ..loader import LoadedObject

Words = Sequence[int]
_Explain = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64
)
_Communicate = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
LARGEST = 2**63 - 1


class Sum(NamedTuple):
    """An argument that adds words and a constant. A word or an int by itself is an argument too."""

    first: Word
    second: Word = Word.ZERO
    constant: int = 0


class Entry(NamedTuple):
    """An argument that a word picks."""

    table: Sequence[int]
    position: Word


Operand = Word | int | Sum | Entry


def address_of(word: int) -> Sum:
    return Sum(Word.SELF, constant=word * ctypes.sizeof(ctypes.c_int64))


def function_address(function: Any) -> int:
    return function if isinstance(function, int) else ctypes.cast(function, ctypes.c_void_p).value or 0


@dataclass(frozen=True)
class Do:
    """A step. With `problem`, it is checked, and that words its failure from its status."""

    function: Any
    arguments: Sequence[Operand] = ()
    problem: Callable[[int, Words], str] | None = None
    is_harmless: bool = False  # Whether a failure here leaves the ranks as they were, since nothing has been sent.
    back: int = 0  # To wait: on a failure, go back so many steps. `problem` then gets the seconds, and may give "".


def within(value: Operand, least: Operand, most: Operand, problem: Callable[[int, Words], str], back: int = 0) -> Do:
    return Do(IS_OUTSIDE, (value, least, most), problem, back=back)


def require(value: Operand, least: Operand, most: Operand, problem: Callable[[int, Words], str]) -> Do:
    """Like `within`, at the start of a recipe."""
    return Do(IS_OUTSIDE, (value, least, most), problem, is_harmless=True)


class Engine:
    """The recipes for one device. `on_failure` hears of a failure that leaves the ranks out of step."""

    def __init__(self, follower: LoadedObject, on_failure: Callable[[str], None]) -> None:
        self._follower, self._on_failure, self.function = follower, on_failure, follower.address
        self._callback = _Explain(self._explain)
        self._recipes = Recipes(function_address(self._callback))
        self._steps: dict[int, Do] = {}  # By address.
        self._memory: list[object] = []  # A call may still be following an old recipe, so nothing is dropped.
        self._reason = ctypes.create_string_buffer(0)

    @staticmethod
    def load_follower(object_file: bytes) -> LoadedObject:
        return LoadedObject([object_file], COMMUNICATE, IS_OUTSIDE)

    @property
    def recipes(self) -> int:
        return ctypes.addressof(self._recipes)

    def define(self, recipes: Mapping[Call, Sequence[Do]]) -> None:
        for call, steps in recipes.items():
            array = (Step * (len(steps) + 1))()
            for native, step in zip(array, steps, strict=False):
                function = self._follower.others[0] if step.function is IS_OUTSIDE else step.function
                native.function, native.is_checked, native.back = (
                    function_address(function),
                    bool(step.problem),
                    step.back,
                )
                for number in range(len(native.arguments)):
                    native.arguments[number] = self._argument([*step.arguments, *[0] * len(native.arguments)][number])
                self._steps[ctypes.addressof(native)] = step
            self._memory.append(array)
            self._recipes.steps[call] = ctypes.addressof(array)

    def _argument(self, operand: Operand) -> Argument:
        if isinstance(operand, Entry):
            self._memory.append(table := (ctypes.c_int64 * len(operand.table))(*operand.table))
            return Argument(0, operand.position, Word.ZERO, ctypes.addressof(table))
        if not isinstance(operand, Sum):
            operand = Sum(operand) if isinstance(operand, Word) else Sum(Word.ZERO, constant=operand)
        return Argument(operand.constant, operand.first, operand.second)

    def _explain(self, address: int, status: int, words: Any, seconds: int) -> int | None:
        """An exception cannot pass through native code, so even Ctrl-C comes back as a reason."""
        step = self._steps[address]
        try:
            assert step.problem is not None
            reason = step.problem(seconds if step.back else status, words[:WORD_COUNT])
        except BaseException as error:
            reason = str(error) or f"it was interrupted by {type(error).__name__}"
        if not reason:
            return None
        if not step.is_harmless:
            self._on_failure(reason)
        self._reason = ctypes.create_string_buffer(reason.encode())
        return ctypes.addressof(self._reason)

    def call(self, call: Call, given: Mapping[int, int]) -> None:
        words = (ctypes.c_int64 * WORD_COUNT)(call)
        for position, value in given.items():
            words[position] = value
        if reason := _Communicate(self.function)(self.recipes, words):
            raise FusileError(reason.decode())
