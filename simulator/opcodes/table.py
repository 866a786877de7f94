"""The table of opcodes, and the handlers made from it.

Each distinct instruction, such as `fma.rn.f32`, is compiled once in the life of the process. A kernel is then a list of
handlers and operands, so that translating one needs LLVM only for the instructions that no kernel had before.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...base.errors import FusileError
from ..native.code import Code, load_functions
from ..native.values import Value
from .op import Op

Meaning = Callable[[Op], Value | None]


class Form(NamedTuple):
    modifiers: str
    capability: int
    only: str  # The targets that have it, if later ones do not.
    meaning: Meaning

    def unmatched(self, modifiers: list[str]) -> tuple[list[str], list[str]]:
        """The modifiers that it does not take, and those that it needs. Like ptxas, it takes them in any order."""
        extra, missing = list(modifiers), []
        for group in self.modifiers.split():
            choices = group.removesuffix("?").split("|")
            if found := next((modifier for modifier in extra if modifier in choices), None):
                extra.remove(found)
            elif not group.endswith("?"):
                missing.append(group)
        return extra, missing


FORMS: dict[str, list[Form]] = defaultdict(list)


def opcode(names: str, *modifiers: str, sm: int = 0, only: str = "") -> Callable[[Meaning], Meaning]:
    """Give opcodes a meaning, from some capability on or `only` for some targets. What it returns is the first operand.

    Each of `modifiers` is one form: "rn|rz? ftz? f32" takes f32, at most one of rn and rz, and perhaps ftz.
    """

    def define(meaning: Meaning) -> Meaning:
        for name, form in itertools.product(names.split(), modifiers or [""]):
            FORMS[name].append(Form(form, sm, only, meaning))
        return meaning

    return define


def opcode_names() -> list[str]:
    """The opcodes that the simulator has."""
    return sorted(name for name in FORMS if not name.startswith("_"))


def form_of(opcode: str) -> Form:
    name, *modifiers = opcode.split(".")
    if name not in FORMS:
        raise FusileError(f"the simulator lacks the opcode `{name}`, in `{opcode}`")
    tried = [(form, *form.unmatched(modifiers)) for form in FORMS[name]]
    form, extra, missing = min(tried, key=lambda each: (len(each[1]), len(each[2]), each[0].capability))
    if extra:
        raise FusileError(f"the simulator lacks `{opcode}`: its `{name}` does not take .{extra[0]} here")
    if missing:
        choices = missing[0].split("|")
        needed = " or .".join(choices) if len(choices) < 32 else f"{choices[0]} to .{choices[-1]}"
        raise FusileError(f"the simulator lacks `{opcode}`: its `{name}` also needs .{needed}")
    return form


@dataclass
class Handler:
    symbol: str
    form: Form
    roles: list[str]
    functions: list[Code]
    address: int = 0


_handlers: dict[tuple[str, tuple[int, ...]], Handler] = {}


def handler_for(opcode: str, shape: tuple[int, ...]) -> Handler:
    """The handler of an instruction. It has no address until `compile_handlers` has seen it."""
    if (opcode, shape) not in _handlers:
        form, symbol = form_of(opcode), f"handler{len(_handlers)}"
        op = Op(opcode, shape, symbol)
        try:
            if result := form.meaning(op):
                op.write(result)
            op.end()
        except FusileError as error:
            raise FusileError(f"the simulator cannot execute this `{opcode}`: {error}") from None
        roles = [role for _, role in sorted(op.roles.items())]
        _handlers[opcode, shape] = Handler(symbol, form, roles, op.functions)
    return _handlers[opcode, shape]


def compile_handlers(handlers: Iterable[Handler]) -> None:
    new = {handler.symbol: handler for handler in handlers if not handler.address}
    if new:
        functions = [function for handler in new.values() for function in handler.functions]
        for handler, address in zip(new.values(), load_functions(functions, list(new), optimise=False), strict=True):
            handler.address, handler.functions = address, []
