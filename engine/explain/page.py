"""`fusile explain --html`: one page that needs no script and no other file."""

from __future__ import annotations

import itertools
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources

from xdsl.dialects.builtin import ModuleOp

from ...base.target import Target
from ...ir import host, kernel
from ...ir.module import module_text
from .assembly import split_assembly
from .flow import Edge, Flow, Launch, Node, Refusal
from .markup import Content, Markup, preformatted, tag
from .memory import constants_summary, counted, layouts, workspace
from .picture import picture
from .recording import Recording

# Names are escaped. Should one ever slip through, the browser still runs and fetches nothing.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_KINDS = {"anchor": "around a library or custom op", "rows": "row by row", "elements": "element by element"}


def page(recording: Recording, module: ModuleOp, assembly: str, target: Target, threads: int) -> str:
    flow, program, kernels = recording.flow, host.program_of(module), kernel.kernels_of(module)
    letters = dict(zip(flow.by_reason(), _letters(), strict=False))
    machine_code, rest = split_assembly(assembly, kernels)
    listings = {
        title: recording.listings[title] | {"Kernel IR, as lowered": module_text(code), "Assembly": machine_code[title]}
        for title, code in kernels.items()
    }
    size, slots = workspace(program, threads)
    packed = [tag("li", tag("code", text), " in ", _links(numbers)) for text, numbers in layouts(program).items()]
    sections: dict[str, Content] = {
        "Graph": tag("div", _legend(flow, letters), tag("div", picture(flow, letters)), class_="graph"),
        "Kernels": _kernels(flow, letters, listings),
        "Not fused": _refusals(flow, letters) or tag("p", "Nothing."),
        "Layouts": tag("ul", packed) if packed else tag("p", "Every tensor is row-major."),
        "Workspace": [tag("p", size), tag("ul", [tag("li", tag("code", slot)) for slot in slots])],
        "Host program": _listings({"IR": module_text(program), "Assembly": rest}),
    }
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{program.title.data} - fusile explain"),
        tag("style", Markup(resources.files(__name__.rpartition(".")[0]).joinpath("page.css").read_text("utf-8"))),
    )
    counts = f"{counted(len(flow.launches), 'launch')} of {counted(len(kernels), 'kernel')}"
    body = tag(
        "body",
        tag("h1", program.title.data),
        tag("p", f"{counts}, compiled for {target.name} ({target.cpu})", class_="faint"),
        tag("nav", [tag("a", title, href=f"#{_slug(title)}") for title in sections]),
        [tag("section", tag("h2", title), content, id=_slug(title)) for title, content in sections.items()],
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en').source}\n"


def _slug(title: str) -> str:
    return title.lower().replace(" ", "-")


def _letters() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


def _with_commas(items: Iterable[Content]) -> Content:
    return [[", " * (number > 0), item] for number, item in enumerate(items)]


def _links(numbers: Iterable[int]) -> Content:
    return _with_commas(tag("a", str(number), href=f"#launch-{number}") for number in numbers)


def _link(node: Node) -> Content:
    return tag("a", f"launch {node.number}", href=f"#launch-{node.number}") if isinstance(node, Launch) else str(node)


def _badge(letter: str) -> Markup:
    return tag("a", letter, href=f"#reason-{letter}", class_="badge")


def _legend(flow: Flow, letters: Mapping[str, str]) -> Markup:
    used = {launch.kind for launch in flow.launches}
    kinds = [tag("li", tag("span", class_=f"swatch {kind}"), text) for kind, text in _KINDS.items() if kind in used]
    reasons = [tag("li", _badge(letter), reason) for reason, letter in letters.items()]
    return tag(
        "aside",
        [tag("h3", "Each box is a kernel that runs"), tag("ul", kinds)] if kinds else [],
        [tag("h3", "Not fused, because"), tag("ul", reasons)] if reasons else [],
    )


def _kernels(flow: Flow, letters: Mapping[str, str], listings: Mapping[str, Mapping[str, str]]) -> Iterator[Markup]:
    users: dict[str, list[int]] = defaultdict(list)
    for launch in flow.launches:
        users[launch.kernel].append(launch.number)
    for launch in flow.launches:
        first, *later = users[launch.kernel]
        refusals = [each for edge in flow.into[launch].values() for each in edge.refusals]
        reads: list[Content] = [[tag("code", str(each)), " from ", _link(each.origin)] for each in launch.reads]
        facts: dict[str, list[Content]] = {
            "Inside": [*launch.within],
            "Ops": [tag("code", op.located) for op in launch.ops],
            "Loop": [launch.loop] if launch.loop else [],
            "Reads": reads + ([constants_summary(launch.constants)] if launch.constants else []),
            "Writes": [
                [tag("code", str(each)), " for " * bool(each.users), _with_commas(map(_link, each.users))]
                for each in launch.writes
            ],
            "Not fused": [[_badge(letters[each.reason]), f"{each}: {each.reason}"] for each in refusals],
        }
        if launch.number != first:
            facts["Code"] = [["the same as in launch ", _links([first])]]
        elif later:
            facts["Also runs as"] = [_links(later)]
        back = tag("a", "show in the graph", href=f"#box-{launch.number}")
        yield tag(
            "article",
            tag("header", tag("h3", f"{launch.number}. {launch.kernel}"), back),
            tag("dl", [[tag("dt", name), [tag("dd", x) for x in items]] for name, items in facts.items() if items]),
            _listings(listings[launch.kernel]) if launch.number == first else [],
            id=f"launch-{launch.number}",
            class_=launch.kind,
        )


def _listings(listings: Mapping[str, str]) -> Iterator[Markup]:
    for title, text in listings.items():
        if text:
            length = tag("span", counted(text.count("\n") + 1, "line"), class_="faint")
            yield tag("details", tag("summary", title, " ", length), preformatted(text))


def _refusals(flow: Flow, letters: Mapping[str, str]) -> list[Markup]:
    def case(edge: Edge, refusal: Refusal) -> Markup:
        sides = tag("code", refusal.producer), " is not fused with ", tag("code", refusal.consumer)
        return tag("li", _link(edge.source), " → ", _link(edge.target), ": ", sides)

    return [
        tag(
            "article",
            tag("h3", _badge(letters[reason]), f"Because {reason}"),
            tag("ul", itertools.starmap(case, cases)),
            id=f"reason-{letters[reason]}",
        )
        for reason, cases in flow.by_reason().items()
    ]
