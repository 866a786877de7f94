"""What `fusile bench` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..explain.printable import printable
from .measure import Measurement, duration, figure
from .peaks import Peaks
from .roofline import Row
from .typical_inputs import TypicalInputs

_HEADINGS = ("kernel", "shapes", "launches", "us each", "us in all", "share", "GFLOP/s", "GB/s", "of peak", "roof")
_LEFT_ALIGNED = ("kernel", "shapes", "roof")


def input_lines(names: Sequence[str], inputs: TypicalInputs) -> Iterator[str]:
    if inputs.sizes:
        yield printable("Sizes: " + ", ".join(f"{name}={size}" for name, size in inputs.sizes.items()))
    for name, tensor, origin in zip(names, inputs.tensors, inputs.origins, strict=True):
        yield f"Input {printable(name)}: {tensor.dtype}{list(tensor.shape)}, {origin}"


def kernel_lines(rows: Sequence[Row], whole: Measurement, peaks: Peaks) -> Iterator[str]:
    if not rows:
        yield "No kernel ran."
        return
    total = sum(row.total_seconds for row in rows)
    yield from _table([_HEADINGS, *(_cells(row, total) for row in rows), _total_cells(rows, total)])
    yield ""
    yield f"The kernels add up to {duration(total)}, which is {_percent(total, whole.median)} of a call's median."
    if custom := sorted({row.work.custom_op for row in rows} - {""}):
        names = printable(", ".join(custom))
        yield f"* Has a custom op ({names}), whose arithmetic is not counted. Its tensors count once each, in full."
    if rates := [f"{figure(rate / 1e9)} GFLOP/s in {dtype}" for dtype, rate in peaks.flop_rates.items()]:
        yield f"Peak compute: {', '.join(rates)}"
    if rates := [f"{figure(rate / 1e9)} GB/s over {_size(size)}" for size, rate in sorted(peaks.bandwidths.items())]:
        yield f"Peak memory: {', '.join(rates)}"


def _cells(row: Row, total: float) -> list[str]:
    times = [str(row.launches), _micro(row.seconds), _micro(row.total_seconds), _percent(row.total_seconds, total, 1)]
    name = printable(row.work.kernel) + " *" * bool(row.work.custom_op)
    if row.is_sized_by_data:
        return [name, row.shapes, *times, "-", "-", "-", ""]
    if row.work.custom_op:
        return [name, row.shapes, *times, "-", _rate(row.bytes, row.seconds), "-", ""]
    rates = [_rate(row.flops, row.seconds), _rate(row.bytes, row.seconds), _percent(row.least_seconds, row.seconds)]
    roof = "compute" if row.compute_seconds > row.memory_seconds else "memory"
    return [name, row.shapes, *times, *rates, roof]


def _total_cells(rows: Sequence[Row], total: float) -> list[str]:
    is_sized = not any(row.is_sized_by_data for row in rows)
    is_counted = is_sized and not any(row.work.custom_op for row in rows)
    return [
        *("all", "", str(sum(row.launches for row in rows)), "", _micro(total), _percent(total, total, 1)),
        _rate(sum(row.launches * row.flops for row in rows), total) if is_counted else "-",
        _rate(sum(row.launches * row.bytes for row in rows), total) if is_sized else "-",
        _percent(sum(row.launches * row.least_seconds for row in rows), total) if is_counted else "-",
        "",
    ]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        columns = zip(_HEADINGS, row, widths, strict=True)
        cells = [cell.ljust(width) if name in _LEFT_ALIGNED else cell.rjust(width) for name, cell, width in columns]
        yield "  ".join(cells).rstrip()


def _micro(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"


def _rate(count: int, seconds: float) -> str:
    return f"{count / seconds / 1e9:.1f}" if seconds else "-"


def _percent(part: float, whole: float, decimals: int = 0) -> str:
    return f"{part / whole:.{decimals}%}" if whole else "-"


def _size(size: int) -> str:
    return f"{size >> 20} MiB" if size >> 20 else f"{size >> 10} KiB"
