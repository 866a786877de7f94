"""The fused graph as SVG: a box for each launch with its ops, and on each edge between two, its reasons' letters."""

from __future__ import annotations

import itertools
import textwrap
import unicodedata
from collections.abc import Mapping

from .flow import Argument, Edge, Flow, Launch, Node, SourceOp
from .layers import Box, Layers
from .markup import Content, Markup, tag
from .printable import printable

# In pixels. The font is monospaced, so a line's width follows from its length.
_CHARACTER, _ROW, _HEADER, _PADDING, _GUTTER = 6.7, 17, 24, 10, 22
_PORT, _STUB, _MARK = 24, 27, 8
_MOST_COLUMNS, _MOST_ROWS = 45, 16


def picture(flow: Flow, letters: Mapping[str, str]) -> Markup:
    sizes = {node: _size(node, len(flow.into[node])) for node in flow.nodes}
    layers = Layers(sizes, [(edge.source, edge.target) for edge in flow.edges])
    lines: list[Markup] = []
    marks: list[Markup] = []
    for node, box in layers.boxes.items():
        routes = {edge: layers.route(edge.source, node) for edge in flow.into[node].values()}
        for number, edge in enumerate(sorted(routes, key=lambda edge, routes=routes: routes[edge][-1].centre)):
            port = box.centre + (number - (len(routes) - 1) / 2) * _PORT
            lines.append(_line(edge, routes[edge], port, box.top))
            if edge.refusals:
                marks.append(_mark(edge, port, box.top - _STUB + _MARK, letters))
    nodes = [_launch(x, box) if isinstance(x, Launch) else _argument(x, box) for x, box in layers.boxes.items()]
    width, height = round(layers.width), round(layers.height)
    drawing = tag("svg", lines, marks, nodes, viewBox=f"0 0 {width} {height}", aria_label="The fused graph")
    return tag("figure", drawing, style=f"--width: {width}px", tabindex=0)


def _columns(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _clipped(text: str, room: int = _MOST_COLUMNS) -> str:
    """Paths and lines say most at their end."""
    text = printable(text)
    if _columns(text) <= room:
        return text
    end = next(text[n:] for n in range(max(len(text) - room, 0), len(text) + 1) if _columns(text[n:]) < room)
    return "…" + end[max(end.find("/", 0, room // 2), 0) :]


def _row(op: SourceOp) -> tuple[str, str]:
    """The op's kind, and in fainter type, which one it is."""
    kind, _, name = str(op).partition(" ")
    kind = _clipped(kind, _MOST_COLUMNS * 2 // 3)
    return kind, _clipped(f"{name} {op.place}".strip(), _MOST_COLUMNS - _columns(kind) - 3)


def _rows(launch: Launch) -> list[tuple[str, str]]:
    if len(launch.ops) <= _MOST_ROWS:
        return [*map(_row, launch.ops)]
    return [*map(_row, launch.ops[: _MOST_ROWS - 1]), ("", f"and {len(launch.ops) - _MOST_ROWS + 1} more")]


def _title(node: Node) -> str:
    what, name = (f"{node.number}.", node.kernel) if isinstance(node, Launch) else (node.role, repr(node.name))
    return f"{what} {_clipped(name, _MOST_COLUMNS - len(what) - 1)}"


def _types(node: Node) -> list[str]:
    types = [each.type for each in node.writes] if isinstance(node, Launch) else [node.type]
    lines = (textwrap.wrap(printable(str(each)), _MOST_COLUMNS) for each in types)
    return [line for each in lines for line in each]


def _size(node: Node, ports: int) -> tuple[float, float]:
    rows = _rows(node) if isinstance(node, Launch) else []
    widths = [_columns(text) * _CHARACTER for text in (_title(node), *_types(node))]
    widths += [_GUTTER - _PADDING + _columns(" ".join(row)) * _CHARACTER for row in rows]
    height = _HEADER + _ROW * (len(rows) + len(_types(node))) + (8 if rows else 2)
    return max(*widths, ports * _PORT) + 2 * _PADDING, height


def _frame(node: Node, box: Box, *inside: Content) -> Markup:
    types = enumerate(reversed(_types(node)))
    return tag(
        "g",
        tag("rect", width=box.width, height=box.height, rx=6, class_="frame"),
        inside,
        tag("text", _title(node), x=_PADDING, y=16, class_="heading"),
        [tag("text", text, x=_PADDING, y=box.height - 8 - n * _ROW, class_="type") for n, text in types],
        transform=f"translate({box.left:.1f} {box.top:.1f})",
    )


def _argument(argument: Argument, box: Box) -> Markup:
    return tag("g", tag("title", f"{argument}: {argument.type}"), _frame(argument, box), class_="argument")


def _launch(launch: Launch, box: Box) -> Markup:
    def level(number: int) -> float:
        return _HEADER + 2 + _ROW * (number + 0.5)

    inside = [tag("path", d=f"M0 {_HEADER}V6q0 -6 6 -6H{box.width - 6:.1f}q6 0 6 6V{_HEADER}z", class_="band")]
    for number, (op, (kind, which)) in enumerate(zip(launch.ops, _rows(launch), strict=False)):
        label = [tag("title", op.located), kind] if kind else []
        inside.append(tag("text", label, " ", tag("tspan", which), x=_GUTTER, y=level(number) + 4))
        if not kind:
            continue
        inside.append(tag("circle", cx=14, cy=level(number), r=2.5, class_="op"))
        for used in op.uses:
            bend = 14 if used == number - 1 else max(14 - 5 * (number - used), -1)
            curve = f"M14 {level(used)}C{bend} {level(used)} {bend} {level(number)} 14 {level(number)}"
            inside.append(tag("path", d=curve, class_="fused"))
    link = {"href": f"#launch-{launch.number}", "id": f"box-{launch.number}"}
    return tag("a", _frame(launch, box, inside), class_=f"launch {launch.kind}", **link)


def _line(edge: Edge, route: list[Box], port: float, top: float) -> Markup:
    first = route[0]
    path = f"M{first.centre:.1f} {first.top + first.height:.1f}"
    stops = [*route, Box(centre=port, top=top - _STUB + _MARK)]
    for upper, lower in itertools.pairwise(stops):
        middle = (upper.floor + lower.top) / 2
        path += f"V{upper.floor:.1f}C{upper.centre:.1f} {middle:.1f} {lower.centre:.1f} {middle:.1f} "
        path += f"{lower.centre:.1f} {lower.top:.1f}"
    return tag(
        "g",
        tag("title", ", ".join(map(str, edge.tensors))),
        tag("path", d=f"{path}V{top - 5:.1f}"),
        tag("path", d=f"M{port:.1f} {top:.1f}l-4 -7h8z", class_="head"),
        class_="edge refused" if edge.refusals else "edge",
    )


def _mark(edge: Edge, x: float, y: float, letters: Mapping[str, str]) -> Markup:
    own = list(dict.fromkeys(letters[refusal.reason] for refusal in edge.refusals))
    return tag(
        "a",
        tag("title", "; ".join(f"{refusal}: {refusal.reason}" for refusal in edge.refusals)),
        tag("circle", cx=x, cy=y, r=_MARK + 1),
        tag("text", own[0] + "+" * (len(own) > 1), x=x, y=y + 4),
        href=f"#reason-{own[0]}",
        class_="mark",
    )
