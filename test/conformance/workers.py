"""Judging cases in other processes, so that one that crashes or hangs is named and the rest go on."""

import contextlib
import multiprocessing
import multiprocessing.connection
import time

from .verdicts import CRASH, Verdict

_FORKING = multiprocessing.get_context("fork")  # A worker starts with the compiler imported and the cases loaded.
_CASES_PER_WORKER = 200  # Loaded machine code adds up.


class _Worker:
    def __init__(self, cases, judge):
        self.pipe, theirs = _FORKING.Pipe()
        self._process = _FORKING.Process(target=self._serve, args=(theirs, cases, judge), daemon=True)
        self._process.start()
        theirs.close()
        self.number, self.started, self.served = -1, 0.0, 0

    def _serve(self, pipe, cases, judge):
        self.pipe.close()
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            while True:
                pipe.send(judge(cases[pipe.recv()]))

    def start(self, number):
        self.number, self.started, self.served = number, time.monotonic(), self.served + 1
        self.pipe.send(number)

    def verdict(self, seconds):
        """None while it is still at work."""
        if not self.pipe.poll():
            return Verdict(CRASH, f"it hung for {seconds} s") if time.monotonic() - self.started > seconds else None
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            return Verdict(CRASH, f"its process ended with status {self._process.exitcode}")

    def stop(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def judge_all(cases, judge, jobs, seconds):
    """Yield each case with its verdict, as they finish. A case has `seconds` to do so."""
    waiting, busy, idle = list(reversed(range(len(cases)))), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Worker(cases, judge))
                busy[-1].start(waiting.pop())
            multiprocessing.connection.wait([worker.pipe for worker in busy], timeout=min(seconds, 1))
            for worker in list(busy):
                if (verdict := worker.verdict(seconds)) is None:
                    continue
                busy.remove(worker)
                if verdict.kind == CRASH or worker.served == _CASES_PER_WORKER:
                    worker.stop()
                else:
                    idle.append(worker)
                yield cases[worker.number], verdict
    finally:
        for worker in busy + idle:
            worker.stop()
