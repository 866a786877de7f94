"""Verify and optimise LLVM text. It imports only llvmlite, so that a child process can run it as a script."""

from __future__ import annotations

import ctypes
import importlib
import json
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

llvm: Any = importlib.import_module("llvmlite.binding")


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def _unlocked(name: str) -> Any:
    """One of llvmlite's functions, without the lock that lets only one thread into LLVM.

    LLVM needs none between threads that each have their own context and target machine.
    """
    return getattr(llvm.ffi.lib, name)._cfn


class Optimised:
    """Modules that LLVM has joined, verified and optimised for a machine. Take one form of output from them."""

    def __init__(self, texts: Sequence[str], triple: str, cpu: str, features: str) -> None:
        initialize()
        is_gpu = triple.startswith("nvptx")
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu=cpu, features=features, opt=2, reloc="default" if is_gpu else "pic", codemodel="small"
        )
        self._context = llvm.create_context()
        # The parser fills in alignments from the layout, so it must be known by then.
        layout = 'target datalayout = ""', f'target datalayout = "{self._machine.target_data}"'
        modules = (llvm.parse_assembly(text.replace(*layout, 1), self._context) for text in texts)
        self._module = next(modules)
        for other in modules:
            self._module.link_in(other)
        self._module.triple = triple
        self._module.verify()
        # The IR is already vectorised, and for a CPU unrolled, where that pays. A GPU's locals reach registers only
        # once their loops are unrolled, and its rows stay there only if equal loads are merged.
        options = llvm.create_pipeline_tuning_options(speed_level=2 if is_gpu else 1)
        options.loop_vectorization, options.slp_vectorization, options.loop_unrolling = False, False, is_gpu
        passes = llvm.create_pass_builder(self._machine, options)
        manager = passes.getModulePassManager()
        _unlocked("LLVMPY_RunNewModulePassManager")(manager, self._module, passes)
        llvm.NewPassManager._dispose(manager)  # llvmlite's own `close` frees nothing, which costs 50 KB a model.
        manager.detach()

    def __del__(self) -> None:
        if hasattr(self, "_module"):
            self._module.close()  # Before its context goes.

    def llvm_ir(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        return self._machine.emit_assembly(self._module)

    def object_file(self) -> bytes:
        with llvm.ffi.OutputString() as error:
            if not (buffer := _unlocked("LLVMPY_TargetMachineEmitToMemory")(self._machine, self._module, 1, error)):
                raise RuntimeError(str(error))
        library = llvm.ffi.lib
        try:
            return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        finally:
            library.LLVMPY_DisposeMemoryBuffer(buffer)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    try:
        code = Optimised([job["text"]], job["triple"], job["cpu"], job["features"])
        # Only the host's assembler is there to read inline assembly.
        is_native = job["triple"].partition("-")[0] == llvm.get_process_triple().partition("-")[0]
        if is_native:
            library = llvm.JITLibraryBuilder().add_object_img(code.object_file()).add_current_process()
            library.export_symbol(job["entry"]).link(llvm.create_lljit_compiler(use_jit_link=True), "trial")
        else:
            code.assembly()
    except RuntimeError as error:
        sys.exit(str(error))
