"""The thread pool, as LLVM IR over pthreads and futexes. Its state is `base.abi.Pool`.

A job's tasks are dealt out in order, one run of them to each thread's queue, so a thread tends to get the rows that it
wrote in the kernel before. A thread that finishes its own queue takes from the others. Nothing waits for a thread that
has claimed no task, so the caller finishes a job by itself if the workers are slow to wake, or gone after a `fork`.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ..base.abi import POOL_ENTRY_POINT, POOL_STOP, Pool, PoolQueue
from ..base.target import Target
from .llvm import I32, I64, POINTER, VOID, Emitter, Value, ir

# A worker spins for about a millisecond, which bridges the gaps between kernels, and then sleeps.
_SPINS_BEFORE_SLEEP = 1 << 15
# Giving up the core now and then keeps the pool moving when threads outnumber cores.
_SPINS_PER_YIELD = 1 << 9
_FUTEX_WAIT, _FUTEX_WAKE = 128, 129  # The private forms.


def emit_thread_pool(target: Target) -> Any:
    """A module that defines `void fusile_parallel_for(Pool*, task, closure, count)` and `fusile_stop_pool(Pool*)`."""
    module = ir.Module("fusile.pool")
    module.triple = target.triple
    code = _PoolCode(module, target)
    code.parallel_for()
    code.stop()
    return module


def _field(emit: Emitter, base: Value, field: Any) -> Value:
    return emit.at(base, field.offset)


def _read(emit: Emitter, address: Value, of_type: Any = I64) -> Value:
    return emit.load_atomic(address, "seq_cst", of_type.width // 8, typ=of_type)


def _add(emit: Emitter, address: Value, amount: Value) -> Value:
    """Gives the value from before."""
    return emit.atomic_rmw("add", address, amount, "seq_cst")


def _write(emit: Emitter, address: Value, value: Value) -> None:
    emit.atomic_rmw("xchg", address, value, "seq_cst")


def _swap_if(emit: Emitter, address: Value, expected: Value, new: Value) -> Value:
    return emit.extract_value(emit.cmpxchg(address, expected, new, "seq_cst"), 1)


def _queue(emit: Emitter, pool: Value, number: Value) -> Value:
    return emit.at(_field(emit, pool, Pool.queues), emit.mul(number, I64(ctypes.sizeof(PoolQueue))))


class _PoolCode:
    def __init__(self, module: Any, target: Target) -> None:
        self.module, self.target = module, target
        self.drain = self._drain()
        self.worker = self._worker()

    def _futex(self, emit: Emitter, pool: Value, operation: int, value: Value) -> None:
        arguments = [_field(emit, pool, Pool.epoch), I64(operation), emit.zext(value, I64), POINTER(None)]
        emit.external("syscall", I64, [I64(202 if self.target.is_x86 else 98), *arguments], fixed=1)

    def _pause(self, emit: Emitter, spins: Value) -> None:
        if self.target.is_x86:
            emit.external("llvm.x86.sse2.pause", VOID, [])
        else:
            emit.external("llvm.aarch64.isb", VOID, [I32(15)])
        with emit.if_then(emit.icmp_signed("==", emit.urem(spins, I64(_SPINS_PER_YIELD)), I64(_SPINS_PER_YIELD - 1))):
            emit.external("sched_yield", I32, [])

    def _drain(self) -> Any:
        """Run tasks until none is left to claim. The job cannot change while a claimed task is not reported as done."""
        emit = Emitter(self.module, "pool.drain", VOID, [POINTER, I64])
        pool, worker = emit.function.args
        threads, done = emit.get_field(pool, Pool.threads), emit.stack_slot(I64)
        emit.store(I64(0), done)
        with emit.counting(threads) as step:
            queue = _queue(emit, pool, emit.urem(emit.add(worker, step), threads))
            unclaimed = _field(emit, queue, PoolQueue.unclaimed)
            with emit.forever() as emptied:
                left = _read(emit, unclaimed)
                emit.leave_if(emit.icmp_signed("<=", left, I64(0)), emptied)
                with emit.if_then(_swap_if(emit, unclaimed, left, emit.sub(left, I64(1)))):
                    index = emit.sub(emit.get_field(queue, PoolQueue.end), left)
                    task, closure = (emit.get_field(pool, field, POINTER) for field in (Pool.task, Pool.closure))
                    emit.call_pointer(task, VOID, [closure, index, worker])
                    emit.store(emit.add(emit.load(done, typ=I64), I64(1)), done)
        _add(emit, _field(emit, pool, Pool.unfinished), emit.neg(emit.load(done, typ=I64)))
        emit.ret_void()
        return emit.function

    def _worker(self) -> Any:
        emit = Emitter(self.module, "pool.worker", POINTER, [POINTER])
        (pool,) = emit.function.args
        number = emit.add(_add(emit, _field(emit, pool, Pool.last_worker), I64(1)), I64(1))
        epoch, sleepers = _field(emit, pool, Pool.epoch), _field(emit, pool, Pool.sleepers)
        with emit.forever() as stopped:
            seen = _read(emit, epoch, I32)
            emit.leave_if(emit.icmp_signed("!=", _read(emit, _field(emit, pool, Pool.stopping), I32), I32(0)), stopped)
            emit.call(self.drain, [pool, number])
            woken = emit.append_basic_block("woken")
            with emit.counting(I64(_SPINS_BEFORE_SLEEP)) as spins:
                emit.leave_if(emit.icmp_signed("!=", _read(emit, epoch, I32), seen), woken)
                self._pause(emit, spins)
            _add(emit, sleepers, I64(1))
            self._futex(emit, pool, _FUTEX_WAIT, seen)
            _add(emit, sleepers, I64(-1))
            emit.branch(woken)
            emit.position_at_end(woken)
        emit.ret(POINTER(None))
        return emit.function

    def parallel_for(self) -> None:
        emit = Emitter(self.module, POOL_ENTRY_POINT, VOID, [POINTER, POINTER, POINTER, I64], exported=True)
        pool, task, closure, count = emit.function.args
        threads, busy = emit.get_field(pool, Pool.threads), _field(emit, pool, Pool.busy)
        alone = emit.append_basic_block("alone")
        emit.leave_if(emit.icmp_signed("<=", emit.intrinsic("smin", [count, threads]), I64(1)), alone)
        emit.leave_if(emit.not_(_swap_if(emit, busy, I64(0), I64(1))), alone)  # Another caller has the pool.
        self._start_workers(emit, pool, threads)
        emit.set_field(pool, Pool.task, task)
        emit.set_field(pool, Pool.closure, closure)
        unfinished = _field(emit, pool, Pool.unfinished)
        _add(emit, unfinished, count)
        with emit.counting(threads) as number:
            start, end = (emit.udiv(emit.mul(count, edge), threads) for edge in (number, emit.add(number, I64(1))))
            queue = _queue(emit, pool, number)
            emit.set_field(queue, PoolQueue.end, end)
            _write(emit, _field(emit, queue, PoolQueue.unclaimed), emit.sub(end, start))
        _add(emit, _field(emit, pool, Pool.epoch), I32(1))
        with emit.if_then(emit.icmp_signed(">", _read(emit, _field(emit, pool, Pool.sleepers)), I64(0))):
            self._futex(emit, pool, _FUTEX_WAKE, I32(2**31 - 1))
        emit.call(self.drain, [pool, I64(0)])
        finished = emit.append_basic_block("finished")
        with emit.counting(I64(2**63 - 1)) as spins:
            emit.leave_if(emit.icmp_signed("==", _read(emit, unfinished), I64(0)), finished)
            self._pause(emit, spins)
        emit.branch(finished)
        emit.position_at_end(finished)
        _write(emit, busy, I64(0))
        emit.ret_void()

        emit.position_at_end(alone)
        with emit.counting(count) as index:
            emit.call_pointer(task, VOID, [closure, index, I64(0)])
        emit.ret_void()

    def _start_workers(self, emit: Emitter, pool: Value, threads: Value) -> None:
        """A thread that cannot be made costs only speed, so failures are not reported."""
        with emit.if_then(emit.icmp_signed("==", emit.get_field(pool, Pool.started), I64(0))):
            emit.set_field(pool, Pool.started, I64(1))
            handle = emit.stack_slot(I64)
            with emit.counting(emit.sub(threads, I64(1))) as number:
                failed = emit.external("pthread_create", I32, [handle, POINTER(None), self.worker, pool])
                with emit.if_then(emit.icmp_signed("==", failed, I32(0))):
                    emit.set_field(_queue(emit, pool, number), PoolQueue.thread, emit.load(handle, typ=I64))

    def stop(self) -> None:
        """End the workers of an idle pool and wait for them, so that its state and code can be freed."""
        emit = Emitter(self.module, POOL_STOP, VOID, [POINTER], exported=True)
        (pool,) = emit.function.args
        _write(emit, _field(emit, pool, Pool.stopping), I32(1))
        _add(emit, _field(emit, pool, Pool.epoch), I32(1))
        self._futex(emit, pool, _FUTEX_WAKE, I32(2**31 - 1))
        with emit.counting(emit.get_field(pool, Pool.threads)) as number:
            thread = emit.get_field(_queue(emit, pool, number), PoolQueue.thread)
            with emit.if_then(emit.icmp_signed("!=", thread, I64(0))):
                emit.external("pthread_join", I32, [thread, POINTER(None)])
        emit.ret_void()
