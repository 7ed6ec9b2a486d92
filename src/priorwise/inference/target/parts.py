"""A shape with parts, as compiled code receives it: a sum over the tables of its parts.

One table could not resolve a narrow part far from the centre. The remainder is not tabulated at
all: log w = log g - log q, with q summed over the normal components.
The sum is a callback, so a model with no such shape does not compile it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numba import types

from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import callback, inlined, routine
from priorwise.numerics.foreign import call_for_float
from priorwise.numerics.pointers import scratch_of
from priorwise.numerics.tables import look_up
from priorwise.priors.base import ShapePart

# A header has the callback's address, two counts, and where the parts' tables begin.
_ADDRESS, _PARTS, _COMPONENTS, _TABLES, _HEADER = range(5)
_LOG_HEIGHT, _CENTRE, _STRETCH, _TABLE, _PART_ROW = range(5)
_PRECISION, _COMPONENT_ROW = 2, 3  # a component's row begins as a part's does
_NEGLIGIBLE = 37.0  # nats below the largest term of a sum
_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.float64(_POINTER, types.int64, types.float64, _POINTER)
_one_number = scratch_of(1)


def table_of_parts(parts: Sequence[ShapePart], tables: Sequence[Floats]) -> Floats:
    """For log g, from the table of each part's own shape."""
    starts = np.cumsum([0, *map(len, tables[:-1])])
    rows = [
        (math.log(part.weight / part.width), part.centre, 1 / part.width, start)
        for part, start in zip(parts, starts, strict=True)
    ]
    address = callback(_look_up_parts, _SIGNATURE).address
    header = address, len(parts), 0, _HEADER + _PART_ROW * len(parts)
    return np.concatenate([header, np.ravel(rows), *tables])


def table_of_remainder(
    table: Floats, log_height: Floats, centre: Floats, precision: Floats
) -> Floats:
    """For log w. It must be stored right after that table for log g, whose parts it shares."""
    rows, components = table[_HEADER : int(table[_TABLES])], np.c_[log_height, centre, precision]
    header = table[_ADDRESS], table[_PARTS], len(components), table[_TABLES] - len(table)
    return np.concatenate([header, rows, components.ravel()])


@routine
def _log_components(tables: Floats, start: int, count: int, z: float) -> float:
    top, total = -np.inf, 0.0
    for summing in range(2):
        for row in range(start, start + _COMPONENT_ROW * count, _COMPONENT_ROW):
            gap = z - tables[row + _CENTRE]
            term = tables[row + _LOG_HEIGHT] - 0.5 * tables[row + _PRECISION] * gap * gap
            if not summing:
                top = max(top, term)
            elif term >= top - _NEGLIGIBLE:
                total += math.exp(term - top)
    return top + math.log(total)


def _look_up_parts(tables: Floats, table: int, z: float, out: Floats) -> float:
    """The value of either kind of table. The slope of log g goes to out[0]."""
    stop = table + _HEADER + _PART_ROW * int(tables[table + _PARTS])
    top, total, slope = -1e300, 0.0, 0.0
    for row in range(table + _HEADER, stop, _PART_ROW):
        own, stretch = (
            table + int(tables[table + _TABLES] + tables[row + _TABLE]),
            tables[row + _STRETCH],
        )
        term, rise = look_up(tables, own, (z - tables[row + _CENTRE]) * stretch)
        term += tables[row + _LOG_HEIGHT]
        if term > top:
            fade, top = math.exp(top - term), term
            total, slope = total * fade + 1, slope * fade + rise * stretch
        else:
            share = math.exp(term - top)
            total, slope = total + share, slope + share * rise * stretch
    out[0] = slope / total if total > 0 else 0.0
    if not total > 0:
        return -np.inf
    value, count = top + math.log(total), int(tables[table + _COMPONENTS])
    return value - _log_components(tables, stop, count, z) if count else value


@inlined
def look_up_site(tables: Floats, table: int, compound: int, z: float) -> tuple[float, float]:
    """`look_up`, for a site whose shape may have parts."""
    if not compound:
        return look_up(tables, table, z)
    slope = _one_number()
    return call_for_float(int(tables[table + _ADDRESS]), (tables, table, z, slope)), slope[0]
