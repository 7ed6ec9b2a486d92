"""A shape with parts, as compiled code receives it: a sum over the tables of its parts.

One table could not resolve a narrow part far from the centre. The remainder is not tabulated at
all: log w = log g - log q, with q summed over the normal components.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.tables import look_up
from priorwise.priors.base import ShapePart

_PARTS, _COMPONENTS, _TABLES, _HEADER = range(4)  # two counts, and where the parts' tables begin
_LOG_HEIGHT, _CENTRE, _STRETCH, _TABLE, _PART_ROW = range(5)
_PRECISION, _COMPONENT_ROW = 2, 3  # a component's row begins as a part's does
_NEGLIGIBLE = 37.0  # nats below the largest term of a sum


def table_of_parts(parts: Sequence[ShapePart], tables: Sequence[Floats]) -> Floats:
    """For log g, from the table of each part's own shape."""
    starts = np.cumsum([0, *map(len, tables[:-1])])
    rows = [
        (math.log(part.weight / part.width), part.centre, 1 / part.width, start)
        for part, start in zip(parts, starts, strict=True)
    ]
    header = len(parts), 0, _HEADER + _PART_ROW * len(parts)
    return np.concatenate([header, np.ravel(rows), *tables])


def table_of_remainder(
    table: Floats, log_height: Floats, centre: Floats, precision: Floats
) -> Floats:
    """For log w. It must be stored right after that table for log g, whose parts it shares."""
    rows, components = table[_HEADER : int(table[_TABLES])], np.c_[log_height, centre, precision]
    header = table[_PARTS], len(components), table[_TABLES] - len(table)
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


@routine
def _look_up_parts(tables: Floats, table: int, z: float) -> tuple[float, float]:
    """The value of either kind of table, and the slope of log g."""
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
    if not total > 0:
        return -np.inf, 0.0
    value, count = top + math.log(total), int(tables[table + _COMPONENTS])
    return value - _log_components(tables, stop, count, z) if count else value, slope / total


@inlined
def look_up_site(tables: Floats, table: int, compound: int, z: float) -> tuple[float, float]:
    """`look_up`, for a site whose shape may have parts."""
    return _look_up_parts(tables, table, z) if compound else look_up(tables, table, z)
