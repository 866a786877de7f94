"""The text of `model.explain()`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from ...ir import host
from .flow import Flow, Launch, Node
from .memory import constants_summary, layouts, workspace
from .printable import printable

_WIDTH = 100


def explanation(flow: Flow, program: host.ProgramOp, threads: int) -> str:
    size, slots = workspace(program, threads)
    sections = {
        "Kernels": _kernels(flow) if flow.nodes else _bare_launches(program),
        "Not fused": _refusals(flow),
        "Layouts": _layouts(program),
        "Workspace": [size, *(f"  {slot}" for slot in slots)],
    }
    return "\n\n".join(
        f"{title}:\n  " + "\n  ".join([*map(printable, lines)] or ["none"]) for title, lines in sections.items()
    )


def _kernels(flow: Flow) -> Iterator[str]:
    first_use: dict[str, int] = {}
    for launch in flow.launches:
        first = first_use.setdefault(launch.kernel, launch.number)
        yield f"{launch.number}. {launch.kernel}" + (f", the same code as {first}" if first != launch.number else "")
        reads = [f"{each} from {_name(each.origin)}" for each in launch.reads]
        reads += [constants_summary(launch.constants)] if launch.constants else []
        writes = [f"{each}{' for ' * bool(each.users)}{', '.join(map(_name, each.users))}" for each in launch.writes]
        facts = {"inside": launch.within, "ops": _ops(launch), "loop": [launch.loop], "reads": reads, "writes": writes}
        for label, lines in facts.items():
            for number, line in enumerate(filter(None, lines)):
                yield f"    {'' if number else label:8}{line}"


def _bare_launches(program: host.ProgramOp) -> Iterator[str]:
    """All that is known when the pipeline did not start from a graph."""
    for number, launch in enumerate(program.launches, 1):
        yield f"{number}. {launch.kernel.data}: {', '.join(launch.covers.data)}"


def _name(node: Node) -> str:
    return f"launch {node.number}" if isinstance(node, Launch) else str(node)


def _ops(launch: Launch) -> Iterator[str]:
    for place, ops in itertools.groupby(launch.ops, lambda op: op.place):
        yield from (f"{place}: {line}" if place else line for line in _wrapped(map(str, ops)))


def _refusals(flow: Flow) -> Iterator[str]:
    for reason, cases in flow.by_reason().items():
        yield f"Because {reason}:"
        for edge, refusal in cases:
            assert isinstance(edge.source, Launch) and isinstance(edge.target, Launch)
            yield f"  {edge.source.number} -> {edge.target.number}  {refusal}"


def _layouts(program: host.ProgramOp) -> Iterator[str]:
    for layout, numbers in layouts(program).items():
        yield layout
        yield from (f"  in launch{'es' * (len(numbers) > 1)} {line}" for line in _wrapped(map(str, numbers)))


def _wrapped(items: Iterable[str]) -> list[str]:
    """A list with commas, in lines that break only between items."""
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return lines
