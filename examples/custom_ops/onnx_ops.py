"""The operator that onnx_model.onnxtxt needs. A node finds it by its domain and name, and attributes are parameters."""

from fusile import lang, library


@lang.op("PowerNormalize", domain="com.example", shape=lambda x, **attributes: x)
def power_normalize(out: lang.Output, x: lang.Input, *, exponent: float) -> None:
    """`x ** exponent`, scaled so that each row adds up to 1."""

    def normalize(row: library.Row) -> None:
        power = row.map(lambda index: x[index] ** exponent)
        total = row.reduce(library.SUM, power)
        row.emit(out, lambda index: power(index) / total)

    library.rowwise(x, normalize)
