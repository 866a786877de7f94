"""A depthwise convolution along time, whose window reaches back into the inputs that came before the sequence."""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang
from .batches import Batch, Sequence

_MOST_UNROLLED = 8
# On a CPU, a task takes this many channels of one token, which pays for finding the token's sequence.
_CHANNELS = 1024


@lang.op("state_space.causal_conv")
def causal_conv(
    out: lang.Output, final: lang.Output, x: lang.Input, taps: lang.Input, state: lang.Input, offsets: list[lang.Input]
) -> None:
    """The kernel behind `ops.causal_conv`."""
    batch, (window, channels) = Batch.of(x, offsets), taps.shape

    def element(sequence: Sequence, time: Any, channel: Any) -> Any:
        """At a time before 0, the state has it."""
        return x[sequence.at(time, channel)] if time >= 0 else state[sequence.number, time + window - 1, channel]

    def convolve(sequence: Sequence, time: Any, channel: Any) -> None:
        total = lang.cast(0, out.dtype)
        for tap in lang.unrolled_range(window, by=int(min(lang.upper_bound(window), _MOST_UNROLLED))):
            total = lang.fma(taps[tap, channel], element(sequence, time + tap - window + 1, channel), total)
        out[sequence.at(time, channel)] = total

    def remember(index: Any) -> Any:
        number, place, channel = index
        sequence = batch.sequence(number)
        return element(sequence, sequence.length + place - window + 1, channel)

    if batch.offsets is None or lang.target().is_gpu:
        lang.foreach(out.shape, lambda index: convolve(*batch.place_of(index[:-1]), index[-1]))
    else:
        parts = lang.ceildiv(channels, _CHANNELS)
        for task in lang.parallel_range(x.shape[0] * parts):
            row, part = lang.unravel(task, (x.shape[0], parts))
            sequence, time = batch.place_of((row,))
            for channel in lang.vector_range(part * _CHANNELS, min((part + 1) * _CHANNELS, channels)):
                convolve(sequence, time, channel)
    lang.foreach(final, remember)
