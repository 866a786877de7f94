"""The one error that names every unsupported operator, so that the user learns the whole cost and the way out."""

from __future__ import annotations

import keyword

import onnx

from ...base.errors import FusileError
from .blame import name_of

_Kind = onnx.AttributeProto
_PARAMETER_TYPES = {
    _Kind.INT: "int",
    _Kind.FLOAT: "float",
    _Kind.STRING: "str",
    _Kind.INTS: "tuple[int, ...]",
    _Kind.FLOATS: "tuple[float, ...]",
    _Kind.STRINGS: "tuple[str, ...]",
}


class Unsupported:
    def __init__(self) -> None:
        self._first: dict[str, onnx.NodeProto] = {}
        self._hints: dict[str, None] = {}

    def __contains__(self, node: onnx.NodeProto) -> bool:
        return bool(self._first) and _full_name(node) in self._first

    def add(self, node: onnx.NodeProto, hint: str) -> None:
        self._first[_full_name(node)] = node
        self._hints[hint] = None

    def refuse_any(self) -> None:
        if not self._first:
            return
        listed = ", ".join(f"{title} (first at node {name_of(node)!r})" for title, node in self._first.items())
        example = _skeleton(next(iter(self._first.values())))
        raise FusileError(
            f"unsupported ONNX operator{'s' * (len(self._first) > 1)}: {listed}; docs/onnx-operators.md lists those "
            f"that work, and custom_ops_path or --custom-ops adds your own{''.join(self._hints)}\n"
            f"A custom op's file starts like this (see docs/custom-ops.md):\n{example}"
        )


def _full_name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _skeleton(node: onnx.NodeProto) -> str:
    inputs, outputs = _numbered("x", len(node.input)), _numbered("out", max(len(node.output), 1))
    like, element = (inputs[0], f"{inputs[0]}[index]") if inputs else ("...", "0")
    parameters = [
        f"{each.name}: {_PARAMETER_TYPES[each.type]}"
        for each in node.attribute
        if each.type in _PARAMETER_TYPES and str(each.name).isidentifier() and not keyword.iskeyword(each.name)
    ]
    arguments = [*(f"{name}: lang.Output" for name in outputs), *(f"{name}: lang.Input" for name in inputs)]
    types = like if len(outputs) == 1 else f"({', '.join([like] * len(outputs))})"
    domain = f", domain={node.domain!r}" if node.domain else ""
    lines = [
        "from fusile import lang",
        f"@lang.op({node.op_type!r}{domain}, shape=lambda {', '.join([*inputs, '**parameters'])}: {types})",
        f"def my_op({', '.join([*arguments, *['*'] * bool(parameters), *parameters])}) -> None:",
        *(f"    lang.foreach({name}, lambda index: {element})  # Compute one element here." for name in outputs),
    ]
    return "\n".join(f"    {line}" for line in lines)


def _numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]
