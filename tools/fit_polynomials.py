"""Writes the math functions' constants: `python -m fusile.tools.fit_polynomials > passes/kernel/math/coefficients.py`.

Each polynomial is a weighted least-squares fit at Chebyshev nodes, which is close to the best possible.
It needs mpmath. Run `ruff format` on the result.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

mp: Any = importlib.import_module("mpmath").mp
Function = Callable[[Any], Any]


def fit(function: Function, weight: Function, low: Any, high: Any, terms: int, bits: int) -> tuple[float, ...]:
    """Each coefficient is rounded in turn and the rest are fitted again, so that they make up for it."""
    count = 6 * terms
    nodes = [(low + high) / 2 + (high - low) / 2 * mp.cos(mp.pi * (k + 0.5) / count) for k in range(count)]
    weights, targets = [weight(x) for x in nodes], [function(x) for x in nodes]
    found: list[float] = []
    for first in range(terms):
        powers = mp.matrix([[w * x**n for n in range(first, terms)] for x, w in zip(nodes, weights, strict=True)])
        wanted = mp.matrix([w * target for w, target in zip(weights, targets, strict=True)])
        found.append(rounded(mp.lu_solve(powers.T * powers, powers.T * wanted)[0], bits))
        targets = [target - found[-1] * x**first for x, target in zip(nodes, targets, strict=True)]
    return tuple(found)


def rounded(value: Any, bits: int) -> float:
    return float(np.dtype(f"float{bits}").type(float(value)))


def parts(value: Any, width: int, count: int, bits: int) -> tuple[float, ...]:
    """Floats that add up to `value`. All but the last have only `width` bits, so their small multiples are exact."""
    found: list[float] = []
    for _ in range(count - 1):
        mantissa, exponent = mp.frexp(value - mp.fsum(found))
        found.append(float(mp.ldexp(mp.nint(mp.ldexp(mantissa, width)), exponent - width)))
    return (*found, rounded(value - mp.fsum(found), bits))


def of_root(function: Function) -> Function:
    return lambda square: function(mp.sqrt(square))


def tables() -> dict[str, Any]:
    def both(function: Function, weight: Function, low: Any, high: Any, single: int, double: int) -> dict[int, Any]:
        return {bits: fit(function, weight, low, high, terms, bits) for bits, terms in ((32, single), (64, double))}

    half_ln2, zero, one = mp.log(2) / 2 * 1.01, mp.mpf(0), mp.mpf(1)
    log_end, trig_end = (3 - 2 * mp.sqrt(2)) ** 2 * 1.01, (mp.pi / 4) ** 2 * 1.01
    erf_end = {32: 4.0, 64: 6.0}

    def erfc_root(t: Any) -> Any:
        return mp.root(mp.erfc(t + 1), 4)

    log_tail = of_root(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5)
    return {
        "LN2": {32: parts(mp.log(2), 15, 2, 32), 64: parts(mp.log(2), 41, 2, 64)},
        "LOG10_2": {32: parts(mp.log10(2), 15, 2, 32), 64: parts(mp.log10(2), 41, 2, 64)},
        "HALF_PI": parts(mp.pi / 2, 33, 4, 64),
        "HALF_PI_LOW": float(mp.pi / 2 - np.pi / 2),
        "TWO_THIRDS_LOW": float(mp.mpf(2) / 3 - 2 / 3),
        "TWO_OVER_PI": tuple(int(mp.floor(mp.ldexp(2 / mp.pi, 64 * word))) % 2**64 for word in range(20)),
        "EXP": both(lambda r: (mp.expm1(r) - r) / r**2, abs, -half_ln2, half_ln2, 5, 11),
        "LOG": both(of_root(lambda s: (2 * mp.atanh(s) - 2 * s) / s**3), abs, zero, log_end, 3, 7),
        "LOG_TAIL": {64: fit(log_tail, lambda z: z * z, zero, log_end, 8, 64)},
        "SIN": both(of_root(lambda r: (mp.sin(r) - r) / r**3), abs, zero, trig_end, 3, 6),
        "COS": both(of_root(lambda r: (mp.cos(r) - 1) / r**2), abs, zero, trig_end, 4, 7),
        "ATAN": both(of_root(lambda r: (mp.atan(r) - r) / r**3), abs, zero, one, 8, 20),
        "ERF_END": erf_end,
        "ERF_NEAR": both(of_root(lambda x: mp.erf(x) / x - 1), lambda _: one, zero, one, 6, 12),
        "ERF_FAR": {
            bits: fit(erfc_root, lambda t: erfc_root(t) ** 3, zero, one * erf_end[bits] - 1, terms, bits)
            for bits, terms in ((32, 9), (64, 22))
        },
    }


def main() -> None:
    mp.prec = 1400
    print('"""Constants of the math functions, by float width. `tools/fit_polynomials.py` writes this file."""\n')
    for name, table in tables().items():
        print(f"{name} = {table!r}")


if __name__ == "__main__":
    main()
