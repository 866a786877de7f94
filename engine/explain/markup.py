"""HTML in which every string is text, unless `tag` made it."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from .printable import printable


@dataclass(frozen=True)
class Markup:
    source: str


Content: TypeAlias = "Markup | str | Iterable[Content]"


def tag(name: str, /, *content: Content, **attributes: str | float) -> Markup:
    """`class_="a"` gives `class="a"`, and `text_anchor` gives `text-anchor`."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{pairs}>" + ("" if name == "meta" else f"{_source(content)}</{name}>"))


def preformatted(text: str) -> Markup:
    return tag("pre", Markup("\n".join(_escaped(line.expandtabs()) for line in text.split("\n"))), tabindex=0)


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    return _escaped(content) if isinstance(content, str) else "".join(map(_source, content))


def _escaped(value: str | float) -> str:
    return html.escape(printable(value)) if isinstance(value, str) else f"{value:.1f}".removesuffix(".0")
