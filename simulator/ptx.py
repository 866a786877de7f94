"""Parse PTX text. A function's body is parsed when it is first needed."""

from __future__ import annotations

import ctypes
import linecache
import os
import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from ..base.errors import LocatedError, excerpt, is_installed_file

NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TOP_LEVEL = re.compile(
    rf"""\s*(?:
      \.version\s+[\d.]+ | \.address_size\s+64 | \.pragma[^;]*; | \.section\s+[\w.]+\s*\{{[^}}]*\}}
    | \.target\s+sm_(?P<target>\d{{2,3}})(?P<suffix>a?)[^\n]*
    | \.file\s+(?P<file>\d{{1,9}})\s+"(?P<path>[^"\n]*)"(?:\s+"(?P<name>[^"\n]*)")?[^\n]*
    | (?:\.(?:visible|extern|weak)\s+)*\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<function>{NAME})
      \s*(?:\((?P<parameters>[^)]*)\))?(?P<directives>(?:\.pragma[^;]*;|[^{{;])*)(?P<end>[{{;])
    | (?P<variable>(?:\.(?:visible|extern|weak|common)\s+)*\.(?:global|const|shared)\b[^;]*);
    | (?P<finished>\Z))""",
    re.VERBOSE,
)
_STATEMENT = re.compile(
    rf"""\s*(?:
      (?P<label>{NAME})\s*:(?!:)(?:\s*\.callprototype[^;]*;|\s*\.calltargets[^;]*;|\s*\.branchtargets(?P<targets>[^;]*);)?
    | (?P<instruction>(?:@(?P<guard>!?{NAME})\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*));
    | \.loc\s+(?P<location>\d+\s+\d+\s+\d+)(?:[^\n]*inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?[^\n]*
    | (?P<brace>[{{}}])
    | \.pragma[^;]*; | ;
    | (?P<variable>\.(?:reg|local|param|shared)\b[^;]*);)""",
    re.VERBOSE,
)
_DECLARATOR = re.compile(rf"\s*({NAME})\s*(?:<(\d{{1,9}})>)?((?:\s*\[\s*\d{{0,15}}\s*\])*)\s*")
_ATTRIBUTES = re.compile(r"(?:\s*\.(?:align\s+\d{1,5}|attribute\s*\([^)]*\)|\w+))*")


class Variable(NamedTuple):
    name: str
    space: str
    type: str
    size: int  # For registers written as %r<8>, how many; else 0 for a register.
    alignment: int
    initialiser: tuple[str, ...]


@dataclass(eq=False)
class Scope:
    """What a pair of braces declares."""

    parent: Scope | None
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)  # The instruction that each comes before.
    branch_tables: dict[str, list[str]] = field(default_factory=dict)


class Instruction(NamedTuple):
    opcode: str
    operands: str
    guard: str | None
    scope: Scope
    position: int  # In the text.
    location: str | None  # File, line and column.


@dataclass
class Definition:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, list[int]]
    body: int | None  # Where it starts in the text.


class Source:
    """A module of PTX."""

    def __init__(self, text: str) -> None:
        self.text = _COMMENT.sub(lambda m: m[0] if m[0][0] == '"' else " " + "\n" * m[0].count("\n"), text)
        self.target, self.target_name = 0, ""
        self.files: dict[int, str] = {}
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, Definition] = {}
        position = 0
        while (found := self._match(_TOP_LEVEL, position))["finished"] is None:
            position = found.end()
            if found["target"]:
                self.target, self.target_name = int(found["target"]), f"sm_{found['target']}{found['suffix']}"
            elif found["file"]:
                self.files[int(found["file"])] = os.path.join(found["path"], found["name"] or "").rstrip("/")
            elif found["variable"]:
                self.variables |= {each.name: each for each in self._declare(found["variable"], position)}
            elif found["function"]:
                position = self._define(found)
        if not self.target:
            raise self.error("this is not PTX: it has no `.target sm_XX` line", 0)

    def _match(self, pattern: re.Pattern[str], position: int) -> re.Match[str]:
        if found := pattern.match(self.text, position):
            return found
        raise self.error("the simulator cannot parse this", len(self.text) - len(self.text[position:].lstrip()))

    def _define(self, header: re.Match[str]) -> int:
        name, position = header["function"], header.end()
        results, parameters = (
            [each for text in (header[part] or "").split(",") if text.strip() for each in self._declare(text, position)]
            for part in ("results", "parameters")
        )
        directives = {
            directive: [int(number) for number in re.findall(r"\d{1,9}", numbers)]
            for directive, numbers in re.findall(r"\.(\w+)([\s\d,]*)", header["directives"])
        }
        body = position if header["end"] == "{" else None
        if body or name not in self.functions:
            self.functions[name] = Definition(name, header["kind"] == "entry", results, parameters, directives, body)
        if body is None:
            return position
        depth = 1
        for brace in re.compile("[{}]").finditer(self.text, position):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return brace.end()
        raise self.error(f"the body of {name} never ends", header.start("function"))

    def _declare(self, text: str, position: int) -> list[Variable]:
        text, _, initialiser = text.partition("=")
        attributes = _ATTRIBUTES.match(text)
        assert attributes
        words = re.findall(r"\.(\w+)", attributes[0])
        space = next((word for word in words if word in ("reg", "param", "local", "shared", "global", "const")), "")
        type_ = next((word for word in words if re.fullmatch(r"[subf](8|16|32|64)|b?f16(x2)?|pred", word)), "")
        lanes = 2 if "v2" in words else 4 if "v4" in words else 1
        declarators = [_DECLARATOR.fullmatch(each) for each in text[attributes.end() :].split(",")]
        if not (space and type_ and all(declarators)) or (space == "reg" and lanes > 1):
            raise self.error(f"the simulator lacks this kind of declaration: {' '.join(text.split())}", position)
        element = max(type_bits(type_) // 8, 1) * lanes
        stated = re.search(r"\.align\s+(\d+)", attributes[0].partition(".ptr")[0])
        values = re.sub(r"[{}]", " ", initialiser).replace(",", " , ").strip()
        values = ["".join(each.split()) for each in values.split(",")] if values else []
        variables: list[Variable] = []
        for name, count, extents in (each.groups() for each in declarators if each):
            size = element
            for extent in re.findall(r"\[\s*(\d*)", extents):
                size *= int(extent) if extent else len(values)
            if space == "reg":
                name, size = (f"{name}<>", int(count)) if count else (name, 0)
            variables.append(
                Variable(name, space, type_, size, max(int(stated[1]) if stated else 0, element), tuple(values))
            )
        return variables

    def body(self, definition: Definition) -> tuple[list[Instruction], list[Scope]]:
        """A function's instructions, which end in `ret`, and its scopes, of which the first holds the parameters."""
        assert definition.body is not None
        scopes = [Scope(None, {each.name: each for each in definition.results + definition.parameters})]
        scopes.append(scope := Scope(scopes[0]))
        instructions: list[Instruction] = []
        position, location = definition.body, None
        shown_as: dict[str, str] = {}
        while scope.parent:
            found = self._match(_STATEMENT, position)
            position = found.end()
            if found["opcode"]:
                opcode, operands, guard = found.group("opcode", "operands", "guard")
                instructions.append(Instruction(opcode, operands, guard, scope, found.start("instruction"), location))
            elif here := found["location"]:
                # In an inlined function of CUDA's headers, the user wants to see the call.
                path, caller = self.files.get(int(here.split()[0]), ""), found["caller"]
                is_hidden = caller and (is_installed_file(path) or "/include/" in path)
                location = shown_as[here] = shown_as.get(caller, caller) if is_hidden else here
            elif found["targets"]:
                scope.branch_tables[found["label"]] = found["targets"].replace(",", " ").split()
            elif found["label"]:
                scope.labels[found["label"]] = len(instructions)
            elif found["variable"]:
                scope.variables |= {each.name: each for each in self._declare(found["variable"], position)}
            elif found["brace"] == "{":
                scopes.append(scope := Scope(scope))
            elif found["brace"]:
                scope = scope.parent
        return [*instructions, Instruction("ret", "", None, scope, position - 1, location)], scopes

    def place(self, position: int, location: str | None = None) -> tuple[str, str]:
        """The name of a line and a quotation of it: the source's if it is known, and else the PTX's."""
        start = self.text.rfind("\n", 0, position) + 1
        quotation = excerpt(self.text[start : start + 200].partition("\n")[0].expandtabs(1), None, None)
        file, line, _ = map(int, (location or "0 0 0").split())
        if line and file in self.files:
            path = self.files[file]
            quoted = linecache.getline(path, line) or linecache.getline(os.path.basename(path), line)
            return f"{os.path.basename(path)}:{line}", excerpt(quoted, None, None) or quotation
        return f"PTX line {self.text.count(chr(10), 0, position) + 1}", quotation

    def error(self, message: str, position: int, location: str | None = None) -> LocatedError:
        name, quotation = self.place(position, location)
        return LocatedError(f"{name}: {message}{quotation}")


def type_bits(type_: str) -> int:
    if type_ == "pred":
        return 1
    element, packed, _ = type_.partition("x2")
    return (8 if element[0] == "e" else int(element.lstrip("subft"))) * (2 if packed else 1)


def literal(text: str, type_: str) -> int | None:
    """The bits of a number as an operand of this type, or None if the text is no number."""
    if integer := re.fullmatch(r"([-+]?)(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19})U?", text):
        sign, digits = integer.groups()
        return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    if re.fullmatch(r"0[fF][\da-fA-F]{8}", text):
        if type_ != "f64":
            return int(text[2:], 16)
        (number,) = struct.unpack(">f", bytes.fromhex(text[2:]))
    elif re.fullmatch(r"0[dD][\da-fA-F]{16}", text):
        if type_ != "f32":
            return int(text[2:], 16)
        (number,) = struct.unpack(">d", bytes.fromhex(text[2:]))
    elif re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text):
        number = float(text)
    else:
        return None
    return int.from_bytes(ctypes.c_double(number) if type_.endswith("64") else ctypes.c_float(number), "little")
