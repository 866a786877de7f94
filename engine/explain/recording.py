"""Note the fused graph and its kernels, before later passes lower them away."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...ir import graph, kernel
from ...ir.module import module_text
from ..artifact import Work
from ..timing.counting import work_in
from .flow import Flow


class Recording:
    """Give it to `compile_source` as `before_pass`. Printing IR takes time, so `listings` are kept only on request."""

    def __init__(self, *, with_listings: bool = False) -> None:
        self.flow = Flow(None)
        self.work: list[Work] = []
        self.listings: dict[str, dict[str, str]] = {}
        self._with_listings = with_listings

    def __call__(self, step: ModulePass, module: ModuleOp) -> None:
        for function in (op for op in module.ops if isinstance(op, graph.FuncOp)):
            fusions = [
                op for each in graph.functions_of(module) for op in each.block.ops if isinstance(op, graph.FusionOp)
            ]
            if not fusions or any(fusion.kernel is None for fusion in fusions):
                continue
            self.flow, self.work = Flow(function), work_in(module)
            if self._with_listings:
                first_use = {fusion.get("kernel"): fusion for fusion in reversed(fusions)}
                for title, fusion in first_use.items():
                    outlined = module_text(kernel.kernel_named(module, title))
                    self.listings[title] = {"Graph IR": module_text(fusion), "Kernel IR, as outlined": outlined}
