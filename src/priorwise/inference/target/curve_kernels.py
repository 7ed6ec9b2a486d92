"""The compiled callback that keeps a target in step with its curves' parameters.

A stage is one curve on one input, and a column is a multiplier times the last stages of its inputs.
Each bears the time of its last change, so a move of one parameter works out only what follows it.

A reduction keeps few rows that have the squares and products of a long table, some of whose columns
are linear maps of those columns. They are its coordinates in a fixed orthonormal basis, and then
the Cholesky factor of what that basis leaves (Björck 1996, on updating least squares).

Records hold addresses, so that every copy of a target shares one state.
"""

from __future__ import annotations

import math
from typing import Any

from priorwise.inference.target.varying import DENSITY, FACTOR, HEADER, VALUE
from priorwise.model.curves import LEAST_VARIANCE, OF_MEAN
from priorwise.numerics.compiler import routine
from priorwise.numerics.foreign import PROJECT, call, multiply
from priorwise.numerics.pointers import address_of, ahead, integers_at, numbers_at

# The entries of the directory, and of each kind of record. Upper-case plurals are counts.
CLOCK, STAGES, COLUMNS, SUMS, SPREADS, REDUCTIONS, WIDTH, FIRST_RECORD = range(8)
STAGE, COLUMN, SUM, SPREAD, REDUCTION = 10, 7, 4, 5, 19  # the records' lengths
STAMP = 0  # of a stage, a column or a spread
LOG, LOGIT, KNOWN = range(3)  # a parameter's transform

_ROUNDING = 1e-14  # of a column's square, that the others may leave when it depends on them


@routine
def _run_stage(stage: Any, theta: Any, now: int) -> None:
    """(stamp, kernel, series, bounds, x, y, the stage before, parameters, their links, values)."""
    links, values, count = integers_at(stage[8]), numbers_at(stage[9]), stage[7]
    stale = integers_at(stage[6])[STAMP] > stage[STAMP]
    for k in range(count):
        value, transform = theta[links[2 * k]], links[2 * k + 1]
        if transform != KNOWN and value != values[count + k]:
            values[count + k], stale = value, True
            values[k] = math.exp(value) if transform == LOG else 1 / (1 + math.exp(-value))
    if stale:
        bounds, stage[STAMP] = integers_at(stage[3]), now
        for series in range(stage[2]):
            start = bounds[series]
            x, y = ahead(numbers_at(stage[4]), start), ahead(numbers_at(stage[5]), start)
            call(stage[1], (bounds[series + 1] - start, x, 0.0, values, y))


@routine
def _fill_column(column: Any, now: int) -> None:
    """(stamp, rows, multiplier, out, inputs, each one's stage and points, total)."""
    inputs, stale = integers_at(column[5]), False
    for k in range(column[4]):
        stale |= integers_at(inputs[2 * k])[STAMP] > column[STAMP]
    if not stale:
        return
    source, out, total = numbers_at(column[2]), numbers_at(column[3]), 0.0
    for k in range(column[4]):
        y, point = numbers_at(integers_at(inputs[2 * k])[5]), integers_at(inputs[2 * k + 1])
        total = 0.0
        for i in range(column[1]):
            out[i] = source[i] * y[point[i]]
            total += out[i]
        source = out
    column[STAMP], numbers_at(column[6])[0] = now, total


@routine
def _write_weights(sums: Any, count: int) -> None:
    """Each is (a site's entry, a column's total, the fixed weight and a factor, whether first)."""
    for n in range(count):
        own = ahead(sums, n * SUM)
        entry, given = numbers_at(own[0]), numbers_at(own[2])
        entry[0] = (given[0] if own[3] else entry[0]) + given[1] * numbers_at(own[1])[0]


@routine
def _write_spread(spread: Any) -> float:
    """(stamp, a column, the rows' shares, a default's entry, numbers). See `model.curves.per_sd`.

    The numbers are the entry and the sd at the reference, and the log of their ratios to those,
    which is returned.
    """
    column, shares, given = integers_at(spread[1]), numbers_at(spread[2]), numbers_at(spread[4])
    if spread[STAMP] != column[STAMP]:
        x, mean, variance = numbers_at(column[3]), 0.0, LEAST_VARIANCE
        for i in range(column[1]):
            mean += shares[i] * x[i]
        for i in range(column[1]):
            variance += shares[i] * (x[i] - mean) * (x[i] - mean)
        ratio = math.sqrt(variance + (OF_MEAN * mean) ** 2) / given[1]
        spread[STAMP], given[2] = column[STAMP], math.log(ratio)
        numbers_at(spread[3])[0] = given[0] * ratio
    return given[2]


@routine
def _project(source: Any, base: Any, whole: Any, own: Any, j: int) -> None:
    """Map a reduction's column j afresh, and take its coordinates and its products."""
    length, count, terms, levels, dense = own[1], own[2], own[3], own[4], own[5]
    long, short = ahead(base, own[11] + j * length), ahead(base, own[12] + j * (levels + dense))
    for i in range(length):
        long[i] = 0.0
    for term in range(j * terms, (j + 1) * terms):
        row, weight = ahead(whole, own[9] + term * length), ahead(base, own[10] + term * length)
        for i in range(length):
            long[i] += weight[i] * source[row[i]]
    places, weight = ahead(whole, own[13]), ahead(base, own[14])
    for level in range(levels):
        short[level] = 0.0
    for e in range(own[6]):
        short[places[2 * e]] += weight[e] * long[places[2 * e + 1]]
    for e in range(own[6]):
        long[places[2 * e + 1]] -= weight[e] * short[places[2 * e]]
    block = ahead(base, own[15]), dense, length, length
    multiply(own[0], PROJECT, *block, long, 0.0, ahead(short, levels))
    products = ahead(base, own[16])
    block = ahead(base, own[11]), count, length, length
    multiply(own[0], PROJECT, *block, long, 0.0, ahead(products, j * count))
    for k in range(count):
        products[k * count + j] = products[j * count + k]


@routine
def _reduce(head: Any, base: Any, whole: Any, own: Any) -> bool:
    """Bring a reduction up to date, in the order of `curved.Reduction`. True if it has changed."""
    count, levels, kept, changed = own[2], own[4], own[4] + own[5], False
    for j in range(count):
        column = ahead(head, whole[own[7] + j])
        if column[STAMP] != whole[own[8] + j]:
            _project(numbers_at(column[3]), base, whole, own, j)
            whole[own[8] + j], changed = column[STAMP], True
    for j in range(count if changed else 0):
        out, short = ahead(base, own[17] + j * (kept + count)), ahead(base, own[12] + j * kept)
        for r in range(kept):
            out[r] = short[r]
        for k in range(j + 1):
            other, left = ahead(base, own[17] + k * (kept + count)), base[own[16] + j * count + k]
            least = _ROUNDING * left
            for r in range(levels, kept + k):
                left -= out[r] * other[r]
            if k == j:
                out[kept + k] = math.sqrt(left) if left > least else 0.0
            else:
                out[kept + k] = left / other[kept + k] if other[kept + k] > 0 else 0.0
    return changed


@routine
def _deliver(base: Any, whole: Any, own: Any) -> None:
    """Copy a reduction's short columns to the two addresses that each has."""
    size = own[4] + own[5] + own[2]
    for n in range(2 * own[2]):
        out, short = numbers_at(whole[own[18] + n]), ahead(base, own[17] + n // 2 * size)
        for r in range(size):
            out[r] = short[r]


@routine
def _triangulate(table: Any, side: int) -> None:
    """A square table's triangle, by Givens's rotations, which leave its many zeros alone."""
    for i in range(side - 1):
        for r in range(side - 1, i, -1):
            upper, lower = ahead(table, (r - 1) * side), ahead(table, r * side)
            if lower[i] != 0:
                unit = 1 / math.sqrt(upper[i] * upper[i] + lower[i] * lower[i])
                cosine, sine = upper[i] * unit, lower[i] * unit
                for c in range(i, side):
                    a, b = upper[c], lower[c]
                    upper[c], lower[c] = cosine * a + sine * b, cosine * b - sine * a
                lower[i] = 0.0
        for c in range(i, side if table[i * side + i] < 0 else 0):
            table[i * side + c] = -table[i * side + c]


@routine
def _expand(head: Any, expansion: Any, whole: Any) -> None:
    """Renew the second triangle of an expansion: see `curved.Curved.expansion`."""
    width, side = head[WIDTH], head[WIDTH] + 1
    now, shift = ahead(expansion, width * side), ahead(expansion, (2 * width + 1) * side)
    fixed = ahead(shift, 2 * side)
    start = (2 * width + 3 + side) * side
    base, whole = ahead(expansion, start), ahead(whole, start)
    if _reduce(head, base, whole, whole):
        for i in range(side * side):
            now[i] = fixed[i]
        size = whole[5] + whole[2]
        for j in range(whole[2]):
            for r in range(size):
                now[r * side + whole[whole[18] + j]] = base[whole[17] + j * size + r]
        _triangulate(now, side)
        for i in range(width):
            shift[side + i] = now[i * side + width]
    for i in range(width):  # t follows whatever has been done to the first triangle's
        now[i * side + width] = shift[side + i] + expansion[i * side + width] - shift[i]


def callback(
    job: int, memory: Any, whole: Any, theta: Any, expansion: Any, sites: Any, entries: Any
) -> None:
    """Its memory holds the address of the directory, after which come the records."""
    if job == DENSITY:
        return
    head = integers_at(whole[HEADER])
    head[CLOCK] += 1
    record, now = ahead(head, FIRST_RECORD), head[CLOCK]
    for _ in range(head[STAGES]):
        _run_stage(record, theta, now)
        record = ahead(record, STAGE)
    for _ in range(head[COLUMNS]):
        _fill_column(record, now)
        record = ahead(record, COLUMN)
    _write_weights(record, head[SUMS])
    record, memory[VALUE] = ahead(record, SUM * head[SUMS]), 0.0
    for _ in range(head[SPREADS]):
        memory[VALUE] += _write_spread(record)
        record = ahead(record, SPREAD)
    for n in range(head[REDUCTIONS]):
        base, own = numbers_at(record[n]), integers_at(record[n])
        if _reduce(head, base, own, own):
            _deliver(base, own, own)
    if job == FACTOR and head[WIDTH]:
        _expand(head, expansion, integers_at(address_of(expansion)))
