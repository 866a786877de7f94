"""The text of `model.explain()`."""

from __future__ import annotations

from ..ir import host
from ..ir.attributes import type_of
from ..ir.expr import format_dim


def explanation(program: host.ProgramOp) -> str:
    ops = list(program.block.ops)
    launches = [op for op in ops if isinstance(op, host.LaunchOp)]
    tensors = [type_of(result) for op in ops for result in op.results]
    sections = {
        "Kernels": [
            f"{number}. {op.kernel.data}: {', '.join(op.covers.data)}" for number, op in enumerate(launches, 1)
        ],
        "Not fused": list(program.get("remarks") or ()),
        "Layouts": list(dict.fromkeys(f"{each} as {each.layout}" for each in tensors if each.layout is not None)),
        "Workspace": [f"{format_dim(op.size.data)} bytes" for op in ops if isinstance(op, host.WorkspaceOp)],
    }
    return "\n".join(f"{title}:\n  " + "\n  ".join(lines or ["none"]) for title, lines in sections.items())
