"""Translate a PTX function into records: for each instruction, its handler and its operands.

    @%p1 add.s32 %r1, %r2, 4;    ==>    [_bra_if, site, (%p1, 1), (zero, to the next)]
                                        [add.s32, site, (%r1, 0), (%r2, 0), (zero, 4)]

Every operand is a register plus a number, which covers constants, addresses, symbols and negated predicates alike.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ..base.errors import FusileError
from .core.state import FIRST_REGISTER, FIRST_SPECIAL, LOCAL_FRAME, PREDICATE_MARK, SINK, SPECIAL_REGISTERS, TICKS
from .native.structs import WORD
from .opcodes.op import types_in
from .opcodes.table import Handler, form_of, handler_for
from .product_registers import is_plain_move, is_product, product_registers
from .ptx import NAME, Definition, Instruction, Scope, Source, Variable, literal

HOST_FUNCTIONS = ("vprintf", "__assertfail")
RESERVED_SHARED = Variable("reserved by CUDA", "shared", "b8", 1024, 16, ())  # Cooperative groups use it.

_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_SUM = re.compile(rf"({NAME}(?:\.[xyz])?)\s*(?:\+\s*(-?\w+)|(-\s*\w+))?")
_FRAME_ALIGNMENT = 128
_FIXED_REGISTERS = {
    "_": SINK,
    **{name: FIRST_SPECIAL + index for index, name in enumerate(SPECIAL_REGISTERS)},
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), TICKS),
}
# The driver's registers are zero unless a launch is cooperative.
_CONSTANTS = {f"%envreg{index}": 0 for index in range(32)} | {
    "WARP_SZ": 32,
    "%nwarpid": 64,
    "%smid": 0,
    "%nsmid": 1,
    "%gridid": 1,
}
_ROLES = {role: f"a {role}" for role in ("value", "register", "predicate", "label")} | {"address": "an address"}
_MAY_BE = {"value": ("register", "value", "predicate"), "register": ("register", "predicate")}


class Part(NamedTuple):
    register: int  # Its offset in the frame.
    number: int
    role: str = "value"


def align(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def parameter_offsets(parameters: list[Variable]) -> list[int]:
    """Where a call's results and arguments lie in the frame, and then their end. Caller and callee must agree."""
    offsets = [0]
    for parameter in parameters:
        offsets.append(align(offsets[-1] + parameter.size, 16))
    return offsets


class Linker(Protocol):
    source: Source
    sites: list[Instruction]

    def address_of(self, variable: Variable, scope: Scope | None) -> int: ...

    def function_named(self, name: str) -> int: ...

    def link_all_functions(self) -> None: ...


class Translation:
    def __init__(self, definition: Definition, linker: Linker) -> None:
        self.words: list[int] = []
        self.handlers: dict[int, Handler] = {}  # By the word that is to hold its address.
        self._linker = linker
        self._registers: dict[tuple[Scope, str], int] = {}
        self._parts: dict[tuple[Scope, str], Part] = {}
        self._jumps: list[tuple[int, int, int]] = []  # The word, its record, and the instruction to go to.
        self._frame_sizes: list[int] = []  # The words that are to hold the size of the registers.
        instructions, scopes = linker.source.body(definition)
        self._lay_out_locals(definition, scopes)
        self._register_words, self._checked = 1, set[int]()
        if any(map(is_product, instructions)):
            self._prepare_marks(instructions)
        starts: list[int] = []
        for instruction in instructions:
            starts.append(len(self.words))
            self._instruction, self._next = instruction, len(starts)
            linker.sites.append(instruction)
            try:
                self._translate(instruction)
            except FusileError as error:
                raise linker.source.error(str(error), instruction.position, instruction.location) from None
        self.register_bytes = self._next_register() * WORD
        for word, record, target in self._jumps:
            self.words[word] = (starts[target] - record) * WORD
        for word in self._frame_sizes:
            self.words[word] = self.register_bytes

    def _next_register(self) -> int:
        return FIRST_REGISTER + len(self._registers) * self._register_words

    def _prepare_marks(self, instructions: list[Instruction]) -> None:
        """Make room for a mark after each register. `core/marks.py` has the rules that they are for."""
        self._register_words = 2
        self._checked = product_registers(instructions, self._registers_of)
        self._linker.sites.append(instructions[0])
        self._emit("_clear_marks", [[Part(0, 0)]])
        self._frame_sizes.append(len(self.words) - 1)

    def _registers_of(self, instruction: Instruction) -> list[list[int]]:
        self._instruction = instruction
        try:
            operands = [self._operand(text) for text in _OPERAND.findall(instruction.operands)]
        except FusileError:
            return []  # It is reported when the instruction's turn comes.
        return [
            [part.register for part in parts if part.role == "register" and part.register != SINK * WORD]
            for parts in operands
        ]

    def _check_marks(self, operands: list[list[Part]]) -> None:
        checked = [Part(part.register, 0) for parts in operands for part in parts if part.register in self._checked]
        if checked and not is_product(self._instruction):
            self._emit("_move" if is_plain_move(self._instruction) else "_access", [checked])

    def _lay_out_locals(self, definition: Definition, scopes: list[Scope]) -> None:
        parameters = [] if definition.is_entry else definition.results + definition.parameters
        *offsets, end = parameter_offsets(parameters)
        self._locals = {(scopes[0], each.name): offset for each, offset in zip(parameters, offsets, strict=True)}
        for scope in scopes[1:]:
            for variable in scope.variables.values():
                if variable.space in ("local", "param"):
                    self._locals[scope, variable.name] = align(end, variable.alignment)
                    end = self._locals[scope, variable.name] + variable.size
        self.local_bytes = end
        self._callee_frame = align(end, _FRAME_ALIGNMENT)

    def _translate(self, instruction: Instruction) -> None:
        opcode, guard = instruction.opcode, instruction.guard
        operands: list[str] = _OPERAND.findall(instruction.operands)
        if guard and opcode in ("bra", "bra.uni") and len(operands) == 1:
            return self._emit("_bra_if", [[self._part(guard)], self._operand(operands[0])])
        if guard:
            register, negated, role = self._part(guard)
            self._emit("_bra_if", [[Part(register, negated ^ 1, role)], [Part(0, self._next, "label")]])
        if "%clock" in instruction.operands or "%globaltimer" in instruction.operands:
            self._emit("_tick", [])
        if opcode.partition(".")[0] == "call":
            return self._call(opcode, operands)
        try:
            parts = [self._operand(operand) for operand in operands]
        except FusileError:
            form_of(opcode)  # Its lack would be the better explanation.
            raise
        if opcode.startswith("cp.async") and len(parts) > 3 and parts[3][0].role == "predicate":
            parts[3] = [Part(parts[3][0].register, parts[3][0].number + PREDICATE_MARK)]
        if self._checked:
            self._check_marks(parts)
        self._emit(opcode, parts)

    def _emit(self, opcode: str, operands: list[list[Part]]) -> None:
        handler = handler_for(opcode, tuple(map(len, operands)))
        source, form = self._linker.source, handler.form
        capability = max(form.capability, 90 * ("cluster" in opcode))
        if capability > source.target or (form.only and source.target_name not in form.only.split()):
            needed = " or ".join(form.only.split()) or f"sm_{capability}"
            raise FusileError(f"`{opcode}` needs {needed}, but the target is {source.target_name}")
        words, record = self.words, len(self.words)
        self.handlers[record] = handler
        words += (0, len(self._linker.sites) - 1)
        for part, role in zip((part for operand in operands for part in operand), handler.roles, strict=True):
            if part.role != role and part.role not in _MAY_BE.get(role, ()):
                raise FusileError(f"`{opcode}` needs {_ROLES[role]} where it has {_ROLES[part.role]}")
            if role == "label":
                self._jumps.append((len(words) + 1, record, part.number))
            words += part[:2]

    def _call(self, opcode: str, operands: list[str]) -> None:
        results = self._parameters(operands.pop(0)) if operands and operands[0][0] == "(" else []
        name = operands.pop(0).strip() if operands else ""
        passed = results + (self._parameters(operands[0]) if operands and operands[0][0] == "(" else [])
        *offsets, end = parameter_offsets([variable for variable, _ in passed])
        self.local_bytes = max(self.local_bytes, self._callee_frame + end)
        frame = Part(LOCAL_FRAME * WORD, self._callee_frame)
        copies = [
            ([Part(frame.register, frame.number + offset)], [part], [Part(0, variable.size)])
            for (variable, part), offset in zip(passed, offsets, strict=True)
        ]
        for theirs, ours, size in copies[len(results) :]:
            self._emit("_copy", [theirs, ours, size])
        if name in HOST_FUNCTIONS:
            self._emit("_call_host", [[Part(0, HOST_FUNCTIONS.index(name))], [frame]])
        else:
            if (function := self._part(name)).role == "register":
                self._linker.link_all_functions()
            self._emit(opcode, [[function], [Part(0, 0)], [frame]])
            self._frame_sizes.append(len(self.words) - 3)
        for theirs, ours, size in copies[: len(results)]:
            self._emit("_copy", [ours, theirs, size])

    def _parameters(self, text: str) -> list[tuple[Variable, Part]]:
        found: list[tuple[Variable, Part]] = []
        for name in text[1:-1].replace(",", " ").split():
            scope = next((each for each in self._scopes() if name in each.variables), None)
            if not scope or (scope, name) not in self._locals or scope.variables[name].space != "param":
                raise FusileError(f"the simulator passes only .param variables to a function, and {name} is none")
            found.append((scope.variables[name], self._part(name)))
        return found

    def _scopes(self) -> Iterator[Scope]:
        scope = self._instruction.scope
        while scope:
            yield scope
            scope = scope.parent

    def _operand(self, text: str) -> list[Part]:
        if text[0] == "[":
            address, _, corner = text[1:-1].partition(",")  # A tensor map's address comes with coordinates.
            return [
                Part(*self._part(address.strip())[:2], "address"),
                *(self._operand(corner.strip()) if corner.strip() else ()),
            ]
        if text[0] == "{" or "|" in text:
            return [self._part(each.strip()) for each in re.split("[,|]", text.strip("{} \t\n"))]
        if self._instruction.opcode.startswith("brx"):
            for scope in self._scopes():
                if labels := scope.branch_tables.get(text.strip()):
                    return [self._part(label) for label in labels]
        return [self._part(text.rstrip())]

    def _part(self, text: str) -> Part:
        key = self._instruction.scope, text
        if part := self._parts.get(key):
            return part
        if text.startswith("!"):
            part = Part(self._part(text.lstrip("! ")).register, 1)
        elif found := _SUM.fullmatch(text):
            part = self._named(found[1])
            if offset := found[2] or found[3]:
                if part.role == "label":
                    raise FusileError(f"the simulator cannot read the operand `{text}`")
                part = Part(part.register, part.number + self._literal(offset.replace(" ", "")))
        else:
            return Part(0, self._literal(text))  # What it means depends on the instruction.
        self._parts[key] = part
        return part

    def _literal(self, text: str) -> int:
        opcode = self._instruction.opcode
        number = literal(text, "".join(types_in(opcode.split("."))[-1:]) if not text.isdigit() else "")
        if number is None:
            raise FusileError(f"the simulator cannot read the operand `{text}`")
        return number

    def _named(self, name: str) -> Part:
        stem = name.rstrip("0123456789")
        for scope in self._scopes():
            variable = scope.variables.get(name)
            if not variable and stem != name and (family := scope.variables.get(f"{stem}<>")):
                variable = family if int(name[len(stem) :][:10]) < family.size else None
            if variable and variable.space == "reg":
                if not scope.parent:
                    raise FusileError(f"the simulator lacks parameters in registers, such as {name}")
                index = self._registers.setdefault((scope, name), self._next_register())
                return Part(index * WORD, 0, "predicate" if variable.type == "pred" else "register")
            if (scope, name) in self._locals:
                return Part(LOCAL_FRAME * WORD, self._locals[scope, name])
            if variable:
                return Part(0, self._linker.address_of(variable, scope))
            if name in scope.labels:
                return Part(0, scope.labels[name], "label")
        if name in _FIXED_REGISTERS:
            return Part(_FIXED_REGISTERS[name] * WORD, 0, "register" if name == "_" else "value")
        if name in ("%reserved_smem_offset_0", "%reserved_smem_offset_1"):
            return Part(0, self._linker.address_of(RESERVED_SHARED, None))
        if name in _CONSTANTS:
            return Part(0, _CONSTANTS[name])
        if variable := self._linker.source.variables.get(name):
            return Part(0, self._linker.address_of(variable, None))
        if name in self._linker.source.functions:
            return Part(0, self._linker.function_named(name))
        raise FusileError(f"{name} is not declared, or is a special register that the simulator lacks")
