"""Writing LLVM functions as text, and loading them into this process."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from ...runtime.loader import LoadedObject, llvm

_loaded: list[LoadedObject] = []  # Each function is compiled once, and stays for the life of the process.


class Code:
    """The body of one LLVM function."""

    def __init__(self, header: str) -> None:
        self._lines = [f"define internal {header} nounwind {{"]
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"%.{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def compute(self, instruction: str) -> str:
        name = self.name()
        self.do(f"{name} = {instruction}")
        return name

    def allocate(self) -> str:
        """A word on the stack."""
        name = self.name()
        self._lines.insert(1, f"{name} = alloca i64")
        return name

    def place(self, label: str) -> None:
        self.do(f"{label[1:]}:")

    def branch(self, condition: str, then: str, otherwise: str) -> None:
        self.do(f"br i1 {condition}, label {then}, label {otherwise}")

    def pointer(self, address: str) -> str:
        return self.compute(f"inttoptr i64 {address} to ptr")

    def __str__(self) -> str:
        return "\n".join([*self._lines, "}"])


@cache
def _this_cpu() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, reloc="pic", codemodel="small"
    )


def load_functions(functions: Sequence[Code], names: Sequence[str], *, optimise: bool) -> list[int]:
    """Compile functions for this CPU, and give the addresses of the named ones."""
    table = f"@table = constant [{len(names)} x ptr] [{', '.join(f'ptr @{name}' for name in names)}]"
    machine, triple = _this_cpu(), llvm.get_process_triple()
    heading = f'target triple = "{triple}"\ntarget datalayout = "{machine.target_data}"'
    context = llvm.create_context()
    with llvm.parse_assembly("\n".join([heading, table, *map(str, functions)]), context) as module:
        module.verify()
        if optimise:
            options = llvm.create_pipeline_tuning_options(speed_level=1)
            options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
            passes = llvm.create_pass_builder(machine, options)
            passes.getModulePassManager().run(module, passes)
        loaded = LoadedObject([machine.emit_object(module)], "table")
    _loaded.append(loaded)
    return list((ctypes.c_uint64 * len(names)).from_address(loaded.address))
