"""Spans in Chrome's Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from .recorder import Span


def trace_of(spans: Sequence[Span]) -> bytes:
    events = ",\n".join(json.dumps(event, ensure_ascii=False) for event in _events(spans))
    # A name made from a file's may hold a lone surrogate, for which Perfetto would refuse the whole trace.
    return f'{{"displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'.encode(errors="replace")


def _events(spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "Fusile"}}
    for number, (track, events) in enumerate(_by_track(spans).items(), start=1):
        place = {"pid": 1, "tid": number}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": track}}
        for span, start, end in events:
            details = {"args": {"ops": ", ".join(span.ops)}} if span.ops else {}
            times = {"ts": start / 1000, "dur": (end - start) / 1000}
            yield {"ph": "X", "name": span.name, "cat": span.kind, **place, **times, **details}


def _by_track(spans: Sequence[Span]) -> dict[str, list[tuple[Span, int, int]]]:
    """With times in nanoseconds. The format wants a track's events to nest, so one that does not goes on a further row.

    Such are the ranges of interleaved coroutines, and the kernels of threads that share a stream.
    """
    tracks: dict[str, list[tuple[Span, int, int]]] = {}
    open_until: dict[str, list[int]] = {}
    for span in spans:
        start, track = round(span.start * 1e9), span.track
        end = start + round(span.seconds * 1e9)
        while True:
            ends = open_until[track] = [each for each in open_until.get(track, []) if each > start]
            if not ends or end <= ends[-1]:
                break
            track += "+"
        ends.append(end)
        tracks.setdefault(track, []).append((span, start, end))
    return tracks
