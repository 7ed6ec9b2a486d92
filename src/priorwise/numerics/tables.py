"""Functions of one number as tables, which is how compiled code receives a density.

A table holds a quintic for each of 16 intervals in every octave of 1 + |x|/unit, on each side of
zero. The bits of that number give the interval, so a look-up needs no logarithm and is quicker
than the function itself. There are knots at 0 and ±unit, where a density may have a kink.
A function that bends sharply there gets 256 intervals. Polynomials are reproduced up to rounding,
and the log densities of beliefs to 1e-6.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined

_ONE = 1023 << 52  # the bits of 1.0
_ROW = 8  # six coefficients, the interval's start and 1/width; the first row is a header
_FLOOR = -1e150

_NODES = (1 - np.cos(np.linspace(0, np.pi, 6))) / 2
_FIT = np.linalg.inv(np.vander(_NODES, increasing=True)).T


def tabulate(function: Callable[[Floats], Floats], unit: float = 1.0, octaves: int = 64) -> Floats:
    """The table of a log density, which is taken to be -inf beyond unit × 2^octaves."""
    with np.errstate(all="ignore"):
        past_kink = function(unit * (1 + np.arange(7) / 48))
        sharp = abs(np.diff(past_kink, 6)[0]) > 1e-5 + 1e-9 * abs(past_kink[0])
    bits = 8 if sharp and octaves > 8 else 4  # of a float's fraction, to pick an interval
    octave, step = np.divmod(np.arange((octaves << bits) + 1), 1 << bits)
    knots = unit * (2.0**octave * (1 + step / (1 << bits)) - 1)
    start = np.outer(knots[:-1], [1, -1]).reshape(-1, 1)
    width = np.outer(np.diff(knots), [1, -1]).reshape(-1, 1)
    with np.errstate(all="ignore"):
        values = np.fmax(function((start + width * _NODES).ravel()), _FLOOR).reshape(-1, 6)
    coefficients = (values - values[:, :1]) @ _FIT
    coefficients[:, 0] = values[:, 0]
    coefficients[values.min(axis=1) <= _FLOOR] = [_FLOOR, 0, 0, 0, 0, 0]
    header = np.zeros(_ROW)
    header[:3] = 1 / unit, 2.0**octaves, 52 - bits
    return np.concatenate([header, np.hstack([coefficients, start, 1 / width]).ravel()])


@inlined
def look_up(tables: Floats, table: int, x: float) -> tuple[float, float]:
    """The value and the derivative at x of the table that starts at tables[table]."""
    start = np.uint64(table)  # an unsigned index needs no test for wrap-around
    place = abs(x) * tables[start] + 1.0
    interval = (np.float64(place).view(np.int64) - _ONE) >> int(tables[start + np.uint64(2)])
    if not place < tables[start + np.uint64(1)]:
        return -np.inf, 0.0
    row = np.uint64(table + _ROW * (1 + 2 * interval + (x < 0)))
    per_width = tables[row + np.uint64(7)]
    t = (x - tables[row + np.uint64(6)]) * per_width
    value, slope = tables[row + np.uint64(5)], 0.0
    for power in range(4, -1, -1):
        slope = slope * t + value
        value = value * t + tables[row + np.uint64(power)]
    return value, slope * per_width
