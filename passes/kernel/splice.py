"""Put an anchor's neighbours into its kernel: the prologue in place of each load, and the epilogue of each store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from ...ir import graph, kernel
from ...ir.attributes import scalar_of, type_of
from ...ir.builder import Builder
from ...ir.index_map import Coordinates
from ...ir.structure import copy_of, erase, replace
from .elements import Elements


def splice(
    fusion: graph.FusionOp,
    code: kernel.FuncOp,
    into: kernel.FuncOp,
    targets: Sequence[SSAValue],
    refs: Mapping[SSAValue, SSAValue],
) -> None:
    """Fill `into` from the anchor's `code`. `targets` are its arguments for results, and `refs` for operands."""
    anchor = fusion.anchor
    assert anchor is not None
    copy = copy_of(code.block, {})
    into.block.add_ops([copy.detach_op(op) for op in list(copy.ops)])
    into.properties |= {name: value for name, value in code.properties.items() if name in ("checks", "showing")}
    for check in into.walk() if fusion.checks else ():
        if isinstance(check, kernel.CheckOp):  # The gathers' checks come first.
            check.set("number", check.number.data + len(fusion.checks))
    builder = Builder(into.block)

    def elements_at(access: kernel.AccessOp, lanes: int) -> tuple[Elements, Coordinates]:
        builder.move_to(access)
        builder.mask = None if access.mask is None else builder.wrap(access.mask)
        return Elements(builder, fusion, refs), tuple(builder.coordinates_of(access, lanes))

    for operand, argument in zip(anchor.operands, copy.args[len(anchor.results) :], strict=True):
        if operand in refs:
            argument.replace_all_uses_with(refs[operand])
        for access in graph.users(argument):
            if isinstance(access, kernel.LoadOp):
                lanes = scalar_of(access.result)[1]
                elements, at = elements_at(access, lanes)
                replace(access, [builder.splat(elements.get(operand, at), lanes).ssa])
            elif isinstance(access, kernel.PrefetchOp):
                elements, at = elements_at(access, 1)
                elements.prefetch(operand, at)
                erase(access)

    sinks = fusion.sinks
    for number, (result, argument) in enumerate(zip(anchor.results, copy.args, strict=False)):
        followers = [sink for sink, output in enumerate(fusion.get("follows")) if output == number]
        if [sinks[sink] for sink in followers] == [result]:
            argument.replace_all_uses_with(targets[followers[0]])
        for store in graph.users(argument):
            assert isinstance(store, kernel.StoreOp)
            elements, at = elements_at(store, scalar_of(store.value)[1])
            elements.known[result] = builder.wrap(store.value, type_of(result).dtype)
            elements.store_sinks(targets, {sink: fusion.at.data[sink](at) for sink in followers})
            erase(store)
