"""Ops for the tests in this folder."""

from fusile import lang


@lang.op("scale", shape=lambda x, by: x)
def scale(out: lang.Output, x: lang.Input, *, by: float) -> None:
    lang.foreach(out, lambda index: x[index] * by)


@lang.op("running_sum", shape=lambda x: x)
def running_sum(out: lang.Output, x: lang.Input) -> None:
    for i in range(x.shape[0]):
        out[i] = x[i] + (out[i - 1] if i > 0 else 0)


@lang.op("wants_panels", shape=lambda x: x)
def wants_panels(out: lang.Output, x: lang.Input) -> None:
    x.pack(lang.column_panels(x.shape, 2))
    lang.foreach(out, lambda index: x[index])
