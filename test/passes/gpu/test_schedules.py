"""The verifier accepts every schedule that the pass makes, and both it and the simulator reject each mutant."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from fusile import DType, FusileError, Simulator, TensorType, lang
from fusile.library.structured import Ring, Roles
from fusile.passes import default_pipeline
from fusile.passes.gpu.pipeline_loops import PipelineLoops
from fusile.passes.gpu.pipelining.schedule import Do, with_copies, with_roles, with_tma
from fusile.passes.gpu.pipelining.table import table
from fusile.passes.gpu.pipelining.verifier import ScheduleError, verify
from support import assert_same, graph_of, load, outputs

hopper = lang.intrinsics
DEPTH, ROUNDS, STEPS = 3, 2, 7


@pytest.mark.parametrize("depth", [1, 2, 3, 4, *(pytest.param(n, marks=pytest.mark.long) for n in (5, 6, 7, 8))])
def test_every_schedule_is_proved(depth):
    verify(with_copies(depth))
    for overlaps in (False, True)[:depth]:
        verify(with_tma(depth, overlaps))
        verify(with_roles(depth, overlaps, blocks=1))
        verify(with_roles(depth, overlaps, blocks=2))


def test_a_table_shows_each_roles_turns():
    assert table(with_roles(2, overlaps=True, blocks=1), steps=3).splitlines() == [
        "role      part    turn  actions",
        "producer  steady  0     wait empty[0] parity 1, load 0@0",
        "producer  steady  1     wait empty[1] parity 1, load 1@1",
        "producer  steady  2     wait empty[0] parity 0, load 2@0",
        "consumer  steady  0     wait full[0] parity 0, compute 0@0, wait wgmma but 1",
        "consumer  steady  1     wait full[1] parity 0, compute 1@1, wait wgmma but 1, release empty[0]",
        "consumer  steady  2     wait full[0] parity 1, compute 2@0, wait wgmma but 1, release empty[1]",
        "consumer  drain   3     wait wgmma, release empty[0]",
    ]


def product(a, b):
    """Each round's sum over the steps of `a[round, step] @ b[round, step]`."""
    return TensorType(DType.float32, [ROUNDS, 64, 16])


def multiply(sums, a, b):
    hopper.wgmma(sums, a, b)
    hopper.wait_for_wgmma(sums)


def store(out, turn, sums):
    lang.copy(hopper.own_pairs(lang.tile(out, (64, 16), (turn, 0, 0))), sums)


def plain_loop(out, a, b, copy):
    def thread():
        for turn in range(ROUNDS):
            sums = hopper.warpgroup_matrix(DType.float32, 16)
            for step in lang.pipelined_range(STEPS, depth=DEPTH):
                left, right = (hopper.swizzled_shared(a.dtype, shape) for shape in ([64, 16], [16, 16]))
                copy(left, lang.tile(a, (64, 16), (turn, step, 0, 0)))
                copy(right, lang.tile(b, (16, 16), (turn, step, 0, 0)))
                lang.barrier()
                multiply(sums, left, right)
            store(out, turn, sums)

    lang.launch(thread, grid_dim=1, block_dim=256)


@lang.op("by_copies", shape=product)
def by_copies(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    threads = lang.Layout.row_major((64, 4))
    plain_loop(out, a, b, lambda to, source: lang.copy(to.vectorize(4), source.vectorize(4), threads))


@lang.op("by_tma", shape=product)
def by_tma(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    plain_loop(out, a, b, hopper.tma_load)


@lang.op("by_roles", shape=lambda a, b, blocks: product(a, b))
def by_roles(out: lang.Output, a: lang.Input, b: lang.Input, *, blocks: int) -> None:
    roles = Roles(consumers=2)

    def thread():
        ring = Ring(roles, DEPTH, a.dtype, [(64, 16), (16, 16)], blocks=blocks)

        def produce():
            for turn in range(ROUNDS):
                for step, stage in ring.filling(STEPS):
                    left, right = ring.tiles(stage)
                    hopper.tma_load(left, lang.tile(a, (64, 16), (turn, step, 0, 0)), blocks=blocks)
                    hopper.tma_load(right, lang.tile(b, (16, 16), (turn, step, 0, 0)))

        def consume(_):
            for turn in range(ROUNDS):
                sums = hopper.warpgroup_matrix(DType.float32, 16)
                for _, stage in ring.using(STEPS):
                    multiply(sums, *ring.tiles(stage))
                store(out, turn, sums)

        roles.run(produce, consume)

    lang.launch(thread, grid_dim=blocks, block_dim=roles.threads)


KERNELS = {
    "copies": (by_copies, with_copies(DEPTH)),
    "tma": (by_tma, with_tma(DEPTH, overlaps=True)),
    "roles": (lambda a, b: by_roles(a, b, blocks=1), with_roles(DEPTH, overlaps=True, blocks=1)),
    "cluster": (lambda a, b: by_roles(a, b, blocks=2), with_roles(DEPTH, overlaps=True, blocks=2)),
}
A, B = (np.random.default_rng(n).integers(-4, 5, (ROUNDS, STEPS, n, 16)).astype(np.float16) for n in (64, 16))


@dataclass(frozen=True)
class Unverified(PipelineLoops):
    swap: tuple = field(default=())

    def approved(self, schedule):
        original, mutant = self.swap
        assert schedule == original
        return mutant


def run(kind, schedule):
    function, original = KERNELS[kind]
    steps = default_pipeline().without(PipelineLoops.name)
    steps = steps.insert_after("lower-layouts", Unverified(swap=(original, schedule)))
    return outputs(load(graph_of(function, A, B), device=Simulator("sm_90a"), pipeline=steps), A, B)[0]


@pytest.mark.parametrize("kind", KERNELS)
def test_the_unchanged_schedule_runs(kind):
    assert_same(run(kind, KERNELS[kind][1]), (A.astype(np.float32) @ B).sum(1))


def mutants(schedule):
    """Each wait, barrier and release dropped, each wait loosened, each phase flipped, and one buffer too few."""
    yield "a buffer too few", replace(schedule, buffers=schedule.buffers - 1)
    for number, role in enumerate(schedule.roles):
        for part in ("steady", "closing"):
            actions = getattr(role, part)
            for place, action in enumerate(actions):
                changes = {} if action.do in (Do.LOAD, Do.COMPUTE, Do.COMMIT) else {"dropped": ()}
                if action.do in (Do.WAIT_FULL, Do.WAIT_EMPTY):
                    changes["in the wrong phase"] = (replace(action, lap=action.lap + 1),)
                if action.do in (Do.WAIT_COPIES, Do.WAIT_WGMMA):
                    changes["for one too few"] = (replace(action, pending=action.pending + 1),)
                for change, new in changes.items():
                    roles = list(schedule.roles)
                    roles[number] = replace(role, **{part: (*actions[:place], *new, *actions[place + 1 :])})
                    yield f"{part} {action.do.value} {change}", replace(schedule, roles=tuple(roles))


MUTANTS = [
    pytest.param(kind, mutant, id=f"{kind}: {name}", marks=[pytest.mark.long] * (kind == "cluster"))
    for kind, (_, schedule) in KERNELS.items()
    for name, mutant in mutants(schedule)
]


@pytest.mark.parametrize(("kind", "mutant"), MUTANTS)
def test_the_verifier_and_the_simulator_both_reject(kind, mutant):
    with pytest.raises(ScheduleError, match=r"overwrites|before its load|hangs|still running|phase"):
        verify(mutant)
    with pytest.raises(FusileError, match=r"(?s)test_schedules.py:\d+: .*(race|deadlock|wgmma|uninitialised)"):
        run(kind, mutant)


def test_the_pass_verifies_what_it_emits(monkeypatch):
    monkeypatch.setattr(
        "fusile.passes.gpu.pipelining.schedule.with_copies", lambda n: replace(with_copies(n), buffers=1)
    )
    with pytest.raises(FusileError, match="step 1 overwrites buffer 0 while step 0 may still be using it"):
        load(graph_of(by_copies, A, B), device=Simulator("sm_90a"))
