"""The job: each device's engine, and how the process ends."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import NoReturn, TypeVar

from ...base.errors import FusileError
from ...base.ranks import Call, Word
from ..gpu.gpu import Gpu
from .agreement import Agreement
from .collectives import Nccl, Recipes, on_mpi
from .recipes import Do, Engine, require
from .world import world

_LAST_WORDS_SECONDS = 0.3  # The launcher drops what it has not passed on when a rank aborts.
_libc = ctypes.CDLL(None)

T = TypeVar("T")


class Job:
    def __init__(self, follower: bytes) -> None:
        self.world, self._process = world(), os.getpid()
        self.agreement, self._follower = Agreement(self.world), Engine.load_follower(follower)
        self.closers: list[Callable[[], None]] = []
        self._engines: dict[Gpu | None, Engine] = {}
        self._with_collectives: set[Gpu | None] = set()
        self._failure = ""
        self._has_called = ctypes.c_bool()  # Since the latest model began to run.
        atexit.register(self._end)

    def engine(self, gpu: Gpu | None = None, *, for_collectives: bool = False) -> Engine:
        """For the CPU or a GPU. Only collectives need NCCL, so it starts when they are first asked for."""
        if gpu not in self._engines:
            engine = self._engines[gpu] = Engine(self._follower, self._fail)
            no_heap = require(1, 0, 0, lambda *_: "there is no symmetric heap on this device; call shmem.init first")
            engine.define(dict.fromkeys(Call, (no_heap,)))
            engine.define({call: self.agreement.among_all(call) for call in Call if call >= Call.INIT})
        if for_collectives and gpu not in self._with_collectives:
            if gpu is None or gpu.is_simulated:
                self.define(gpu, on_mpi(self.agreement))
            else:
                self.engine().call(Call.START_NCCL, {})
                self.define(gpu, (nccl := Nccl(self.agreement, gpu)).recipes())
                self.closers.append(nccl.close)
            self._with_collectives.add(gpu)
        return self._engines[gpu]

    def define(self, gpu: Gpu | None, recipes: Recipes) -> None:
        """A simulator's memory is the host's, so MPI can have it once the stream's work is done."""
        first: list[Do] = []
        if gpu is not None and gpu.is_simulated:
            synchronize = gpu.driver.native_calls.synchronize
            first.append(Do(synchronize, [Word.STREAM], lambda code, _: str(gpu.driver.failure(code, ""))))
        note = Do(_libc.memset, (ctypes.addressof(self._has_called), 1, 1))
        self.engine(gpu).define({call: [*first, *steps, note] for call, steps in recipes.items()})

    def in_step(self, run: Callable[..., T], *arguments: object) -> T:
        """Run a model. If it fails after a call, all ranks' must, or this one's next run would answer their old one."""
        self._has_called.value = False
        try:
            return run(*arguments)
        except FusileError as error:
            if self._has_called and not self._failure:
                self._has_called.value = False
                try:
                    self.engine().call(Call.ABANDON, {})
                except FusileError as disagreement:
                    error.add_note(str(disagreement))
            raise

    def _fail(self, reason: str) -> None:
        """The ranks are out of step from now on."""
        self._failure = reason
        for engine in self._engines.values():
            engine.define(dict.fromkeys(Call, (require(1, 0, 0, lambda *_: f"an earlier call has failed: {reason}"),)))

    def _end(self) -> None:
        """MPI's own ending waits for every rank, so a rank that leaves others waiting must end the job instead."""
        if os.getpid() != self._process or self.world.mpi.Is_finalized():
            return
        if self.world.others and hasattr(sys, "last_value") and not sys.flags.inspect:
            self._abort(f"it has died of {type(sys.last_value).__name__}")
        if self.world.others and self._failure:
            self._abort(self._failure)
        try:
            if not self._failure:
                self.engine().call(Call.END, {})
            self.agreement.read_reports()
            for close in reversed(self.closers):
                close()
        except FusileError as error:
            self._abort(str(error))

    def _abort(self, reason: str) -> NoReturn:
        sys.stdout.flush()
        print(f"fusile: rank {self.world.rank} ends the job: {reason}", file=sys.stderr, flush=True)
        time.sleep(_LAST_WORDS_SECONDS)
        self.world.comm.Abort(1)
        raise SystemExit(1)


@cache
def job(follower: Callable[[], bytes]) -> Job:
    world()  # Without MPI, there is no need to compile anything.
    return Job(follower())
