"""A case: some PTX that computes %y0, %y1... from %x0, %x1... in each thread of one block."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .numbers import FLOATS, count, edges, element, from_bits, random_values, to_bits, width

THREADS = 256
CASES = {}

_ENTRY = """
.visible .entry {name}(.param .u64 outputs, .param .u64 inputs)
{{
.shared .align 16 .b8 scratch[{scratch}];
.local .align 16 .b8 private[16];
.reg .b64 %in, %out, %word, %address;
.reg .b32 %thread, %own, %t<4>;
.reg .pred %p;
mov.u32 %thread, %tid.x;
mov.u32 %own, scratch;
mad.lo.u32 %own, %thread, 16, %own;
ld.param.u64 %in, [inputs];
ld.param.u64 %out, [outputs];
cvta.to.global.u64 %in, %in;
cvta.to.global.u64 %out, %out;
mad.wide.u32 %in, %thread, {input_bytes}, %in;
mad.wide.u32 %out, %thread, {output_bytes}, %out;
{body}
ret;
}}
"""


def _register(type_):
    return "pred" if type_ == "pred" else f"b{max(width(type_), 16)}"


@dataclass
class Case:
    name: str
    body: str
    outputs: list[str]
    inputs: list[str]
    reference: Callable  # From a column for each input to a column for each output. A column has a row per thread.
    capability: int = 80
    rtol: float = 0.0
    atol: float = 0.0
    values: dict[int, Callable] = field(default_factory=dict)  # For some inputs, a function of a generator and a size.
    is_specific: bool = False  # Whether later GPUs lack it.

    def __post_init__(self):
        assert self.name not in CASES, self.name
        CASES[self.name] = self

    @property
    def target(self):
        return f"sm_{self.capability}{'a' * self.is_specific}"

    def runs_on(self, capability):
        return self.capability == capability if self.is_specific else self.capability <= capability

    def header(self):
        return f".version {8.4 if self.capability <= 90 else 8.7}\n.target {self.target}\n.address_size 64\n"

    def entry(self, name):
        lines = [f".reg .{_register(type_)} %y{index};" for index, type_ in enumerate(self.outputs)]
        for index, type_ in enumerate(self.inputs):
            lines.append(f".reg .{_register(type_)} %x{index};")
            if type_ == "pred":
                lines.append(f"ld.global.b32 %t0, [%in+{8 * index}]; setp.ne.b32 %x{index}, %t0, 0;")
            else:
                lines.append(f"ld.global.{_register(type_)} %x{index}, [%in+{8 * index}];")
        lines.append(self.body)
        for index, type_ in enumerate(self.outputs):
            if type_ == "pred":
                lines.append(f"selp.b32 %t0, 1, 0, %y{index}; st.global.b32 [%out+{8 * index}], %t0;")
            else:
                lines.append(f"st.global.{_register(type_)} [%out+{8 * index}], %y{index};")
        sizes = {"input_bytes": 8 * len(self.inputs), "output_bytes": 8 * len(self.outputs), "scratch": 16 * THREADS}
        return _ENTRY.format(name=name, body="\n".join(lines), **sizes)

    def input_bits(self):
        """Every pair of edge cases in the first two inputs, and then random values."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        bits = np.zeros((THREADS, max(len(self.inputs), 1)), np.uint64)
        for index, type_ in enumerate(self.inputs):
            size, awkward = THREADS * count(type_), edges(type_)
            if index in self.values:
                values = list(self.values[index](rng, size))
            elif type_ == "pred":
                values = list(rng.integers(0, 2, size))
            else:
                places = [np.arange(169) % 13, np.arange(169) // 13, rng.integers(0, 13, 169)][min(index, 2)]
                values = [awkward[place] for place in places[: 169 if len(self.inputs) > 1 else 13]]
                values += random_values(rng, type_, size - len(values))
            bits[:, index] = to_bits(values, type_)
        return bits

    def expected_bits(self):
        bits = self.input_bits()
        columns = self.reference(*(from_bits(bits[:, index], type_) for index, type_ in enumerate(self.inputs)))
        return np.stack([to_bits(column, type_) for column, type_ in zip(columns, self.outputs, strict=True)], axis=1)

    def difference(self, actual, expected):
        for index, type_ in enumerate(self.outputs):
            got, wanted = from_bits(actual[:, index], type_), from_bits(expected[:, index], type_)
            agree = got == wanted
            if element(type_) in FLOATS:
                agree = agree & (np.signbit(got) == np.signbit(wanted)) | np.isnan(got) & np.isnan(wanted)
                if self.rtol or self.atol:
                    agree |= np.isclose(got, wanted, self.rtol, self.atol)
            if not agree.all():
                wrong = np.flatnonzero(~agree.all(axis=1))
                row, bits = wrong[0], self.input_bits()
                given = [from_bits(bits[:, at], each)[row].tolist() for at, each in enumerate(self.inputs)]
                return (
                    f"{self.name}: output {index} differs in {len(wrong)} threads; "
                    f"in thread {row}, {given} gives {got[row].tolist()}, not {wanted[row].tolist()}"
                )
        return None


def scalar(name, outputs, inputs, function, body=None, **options):
    """A case whose threads are independent. `function` takes and gives Python numbers, one element at a time."""
    outputs, inputs = outputs.split(), inputs.split()
    registers = [f"%y{index}" for index in range(len(outputs))] + [f"%x{index}" for index in range(len(inputs))]

    def reference(*columns):
        results = [function(*row) for row in zip(*(column.ravel().tolist() for column in columns), strict=True)]
        return [results] if len(outputs) == 1 else list(zip(*results, strict=True))

    Case(name, body or f"{name} {', '.join(registers)};", outputs, inputs, reference, **options)


def between(low, high):
    return lambda rng, size: rng.integers(low, high, size, endpoint=True)


def uniform(low, high):
    return lambda rng, size: rng.uniform(low, high, size)


def among(*choices):
    return lambda rng, size: [choices[index] for index in rng.integers(0, len(choices), size)]
