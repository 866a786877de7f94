"""The passes in order, and how to add your own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from xdsl.passes import ModulePass

from ..base.errors import FusileError, suggest
from .dce import Dce
from .gpu.map_to_grid import MapToGrid
from .gpu.pipeline_loops import PipelineLoops
from .gpu.place_on_device import PlaceOnDevice
from .graph.assign_layouts import AssignLayouts
from .graph.block_channels import BlockChannels
from .graph.canonicalize import Canonicalize
from .graph.cse import Cse
from .graph.fold_batch_norm import FoldBatchNorm
from .graph.fold_branches import FoldBranches
from .graph.fold_constants import FoldConstants
from .graph.fold_weights import FoldWeights
from .graph.form_fusions import FormFusions
from .graph.hoist_from_calls import HoistFromCalls
from .graph.insert_copies import InsertCopies
from .graph.keep_weights_narrow import KeepWeightsNarrow
from .graph.merge_matmuls import MergeMatmuls
from .graph.read_blocks import ReadBlocks
from .graph.recognize_attention import RecognizeAttention
from .graph.select_kernels import SelectKernels
from .graph.split_reductions import SplitReductions
from .graph.use_winograd import UseWinograd
from .host.bufferize import Bufferize
from .host.plan_memory import PlanMemory
from .kernel.expand_math import ExpandMath
from .kernel.insert_checks import InsertChecks
from .kernel.lower_foreach import LowerForeach
from .kernel.lower_layouts import LowerLayouts
from .kernel.outline_kernels import OutlineKernels
from .kernel.vectorize import Vectorize

# The passes that run only on request.
OPTIONAL_PASSES: tuple[ModulePass, ...] = (InsertChecks(),)


def default_pipeline() -> Pipeline:
    """The passes that take graph IR to kernels and a host program."""
    return Pipeline(
        (
            ReadBlocks(),
            KeepWeightsNarrow(),
            FoldConstants(),
            FoldBranches(),
            FoldWeights(),
            SplitReductions(),
            Canonicalize(),
            Cse(),
            RecognizeAttention(),
            MergeMatmuls(),
            HoistFromCalls(),
            FoldBatchNorm(),
            UseWinograd(),
            SelectKernels(),
            AssignLayouts(),
            BlockChannels(),
            InsertCopies(),
            FormFusions(),
            OutlineKernels(),
            PlaceOnDevice(),
            Bufferize(),
            PlanMemory(),
            *kernel_pipeline(),
        )
    )


def kernel_pipeline() -> Pipeline:
    """The last of them, which need nothing but kernels."""
    return Pipeline((LowerLayouts(), PipelineLoops(), LowerForeach(), MapToGrid(), Vectorize(), ExpandMath(), Dce()))


def with_checks(passes: Iterable[ModulePass] | None) -> Pipeline:
    """The passes, by default Fusile's, for checked mode."""
    chosen = (
        default_pipeline() if passes is None else Pipeline(tuple(passes) if isinstance(passes, Iterable) else (passes,))
    )
    if not all(isinstance(each, ModulePass) for each in chosen):
        raise FusileError(f"a pipeline is a list of passes, such as default_pipeline(), but this is {passes!r}")
    return chosen.insert_after(SelectKernels.name, InsertChecks())


@dataclass(frozen=True)
class Pipeline:
    """An immutable list of xDSL `ModulePass`es. Its methods give a new pipeline."""

    passes: tuple[ModulePass, ...]

    def __iter__(self) -> Iterator[ModulePass]:
        return iter(self.passes)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.passes]

    def insert_before(self, name: str, new_pass: ModulePass) -> Pipeline:
        return self._inserted(self._position(name), new_pass)

    def insert_after(self, name: str, new_pass: ModulePass) -> Pipeline:
        return self._inserted(self._position(name) + 1, new_pass)

    def without(self, name: str) -> Pipeline:
        position = self._position(name)
        return Pipeline((*self.passes[:position], *self.passes[position + 1 :]))

    def _position(self, name: str) -> int:
        if name not in self.names:
            hint = suggest(name, self.names) or f"; it has {', '.join(self.names)}"
            raise FusileError(f"the pipeline has no pass {name!r}{hint}")
        return self.names.index(name)

    def _inserted(self, position: int, new_pass: ModulePass) -> Pipeline:
        if not isinstance(new_pass, ModulePass) or not hasattr(new_pass, "name"):
            raise FusileError(f"a pass must be an instance of an xDSL ModulePass that has a name, not {new_pass!r}")
        return Pipeline((*self.passes[:position], new_pass, *self.passes[position:]))
