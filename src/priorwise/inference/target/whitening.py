"""The compiled likelihood of normal errors that have a structure, as a `Varying` part.

For whitened errors w = W (Xγ - y) / sigma, and one factor's effects u = C v integrated out,

    log L = -n log sigma - log |R| / 2 - Σ_levels log |A| / 2 - (|w - Z v|² + |v|²) / 2,

where Z is the whitened columns of v, A = I + Z'Z, and v = A⁻¹ Z'w (Henderson 1975). The gradient by
the hyperparameters is the expected one of the joint density (Fisher's identity), so it needs only
the expected squares and products of the errors and of the effects. The first term is sigma's
table's. A sheared sigma is sampled as log sigma + log |R| / 2n, which is orthogonal to the rest of
the covariance (Cox and Reid 1987).

Within a pattern, the rows hold each unit's first entry, then each one's second, and so on. Arrays
by level have the levels last. So every inner loop is long and straight.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from priorwise.inference.target.varying import (
    DENSITY,
    FACTOR,
    HEADER,
    LENGTH,
    OWN_JOBS,
    PREPARE,
    STRETCH,
    VALUE,
)
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, routine
from priorwise.numerics.elementary import log
from priorwise.numerics.foreign import COMBINE, PROJECT, call, multiply
from priorwise.numerics.pointers import ahead
from priorwise.structures.errors import PULL_BACK, WHITEN

# TABLE writes every column of [X y] whitened. EFFECTS turns standard normal draws into effects.
TABLE, EFFECTS = OWN_JOBS, OWN_JOBS + 1


class Covariance(NamedTuple):
    """Where in memory a `Kernel`'s arrays start. Its first two entries are plain numbers."""

    address: int
    used: int  # the loadings that are not zero
    layout: int
    links: int  # for each of those, its place in θ and among the values
    loadings: int
    values: int
    work: int
    roots: int
    squares: int
    out: int


class Directory(NamedTuple):
    """Whole numbers, and then where in memory each array starts."""

    gemv: int
    syrk: int
    width: int
    rows: int
    terms: int  # effects for each level
    levels: int
    observations: int
    sigma: int  # where in θ it is sampled
    true_sigma: int
    patterns: int
    shapes: int  # for each pattern, its units' entries and their number
    errors: int  # a Covariance
    effects: int
    watched: int  # for each of the stages: a count, then so many places in θ
    seen: int  # for each, what θ held there when it was last worked out
    kept: int
    table: int  # (width + 1, rows)
    orthonormal: int  # the same times the inverse of
    conditioner: int  # this triangle, so that its products keep their digits
    level: int  # of each row
    columns: int  # (terms, rows) of the effects
    whitened: int  # Z
    cholesky: int  # (terms, terms, levels) of A, with the reciprocal of its diagonal
    residuals: int  # (rows + terms × levels): w - Z v, then v
    spare: int  # (rows)
    block: int  # one for each column
    products: int  # (width + 1, width + 1)


_FORTH, _BACK = False, True
ERRORS, LEVELS, TRIANGLE = range(3)  # the stages, each of which needs those before it
LOG_ERRORS, LOG_LEVELS, TRIANGLE_SHEAR = range(3)  # the kept numbers


@inlined
def _covariance(at: Integers) -> Covariance:
    return Covariance(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9])


@inlined
def _directory(at: Integers) -> Directory:
    return Directory(
        at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9], at[10], at[11],
        at[12], at[13], at[14], at[15], at[16], at[17], at[18], at[19], at[20], at[21], at[22],
        at[23], at[24], at[25], at[26],
    )  # fmt: skip


@routine
def _fill(count: int, value: float, out: Floats) -> None:
    for i in range(count):
        out[i] = value


@routine
def _scale(count: int, factor: float, x: Floats, out: Floats) -> None:
    for i in range(count):
        out[i] = factor * x[i]


@routine
def _add(count: int, factor: float, x: Floats, out: Floats) -> None:
    for i in range(count):
        out[i] += factor * x[i]


@routine
def _dot(count: int, x: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(count):
        total += x[i] * y[i]
    return total


@routine
def _subtract_product(count: int, x: Floats, y: Floats, out: Floats) -> None:
    for i in range(count):
        out[i] -= x[i] * y[i]


@routine
def _mix(size: int, count: int, lower: Floats, back: bool, x: Floats, out: Floats) -> None:
    """A lower triangle, or with `back` its transpose, times x (size, count)."""
    for j in range(size):
        row = ahead(out, j * count)
        _scale(count, lower[j * size + j], ahead(x, j * count), row)
        for k in range(j + 1 if back else 0, size if back else j):
            _add(count, lower[k * size + j if back else j * size + k], ahead(x, k * count), row)


@routine
def _add_squares(size: int, count: int, x: Floats, squares: Floats) -> None:
    for j in range(size):
        for k in range(j + 1):
            squares[j * size + k] += _dot(count, ahead(x, j * count), ahead(x, k * count))
            squares[k * size + j] = squares[j * size + k]


@routine
def _whiten(
    d: Directory, memory: Floats, whole: Integers, back: bool, x: Floats, out: Floats
) -> None:
    """W x, or W'x."""
    root, start = ahead(memory, _covariance(ahead(whole, d.errors)).roots), 0
    for pattern in range(d.patterns):
        size, count = whole[d.shapes + 2 * pattern], whole[d.shapes + 2 * pattern + 1]
        _mix(size, count, root, back, ahead(x, start), ahead(out, start))
        root, start = ahead(root, size * size), start + size * count


@routine
def _is_stale(d: Directory, memory: Floats, whole: Integers, stage: int, theta: Floats) -> bool:
    """Whether θ has moved in anything that a stage depends on, since this was last asked."""
    start, stale = 0, False
    for _ in range(stage):
        start += 1 + whole[d.watched + start]
    for at in range(start + 1, start + 1 + whole[d.watched + start]):
        stale |= memory[d.seen + at] != theta[whole[d.watched + at]]
        memory[d.seen + at] = theta[whole[d.watched + at]]
    return stale


@routine
def _run(job: int, memory: Floats, whole: Integers, at: int, theta: Floats, weight: float) -> float:
    """A covariance's job. It reads θ, or else adds to the gradient that stands in its place."""
    own = _covariance(ahead(whole, at))
    links, values, out = ahead(whole, own.links), ahead(memory, own.values), ahead(memory, own.out)
    if job == WHITEN:
        _fill(own.work - own.values, 0.0, values)
        for n in range(own.used):
            values[links[2 * n + 1]] += memory[own.loadings + n] * theta[links[2 * n]]
    out[0] = weight
    room = ahead(memory, own.work), ahead(memory, own.roots), ahead(memory, own.squares)
    call(own.address, (job, ahead(whole, own.layout), values, *room, out))
    if job == PULL_BACK:
        for n in range(own.used):
            theta[links[2 * n]] += memory[own.loadings + n] * out[links[2 * n + 1]]
    return out[0]


@routine
def _factorise_levels(d: Directory, memory: Floats, whole: Integers, theta: Floats) -> None:
    """Z, and each level's Cholesky factor of A."""
    terms, levels, level = d.terms, d.levels, ahead(whole, d.level)
    z, raw = ahead(memory, d.whitened), ahead(memory, d.whitened + terms * d.rows)
    _run(WHITEN, memory, whole, d.effects, theta, 0.0)
    for a in range(terms):
        column = ahead(memory, d.columns + a * d.rows)
        _whiten(d, memory, whole, _FORTH, column, ahead(raw, a * d.rows))
    factor = ahead(memory, _covariance(ahead(whole, d.effects)).work)
    _mix(terms, d.rows, factor, _BACK, raw, z)
    _scale(terms * d.rows, math.exp(-theta[d.true_sigma]), z, z)
    cholesky, total = ahead(memory, d.cholesky), 0.0
    for a in range(terms):
        for b in range(a + 1):
            entry, pivot = (
                ahead(cholesky, (a * terms + b) * levels),
                ahead(cholesky, b * (terms + 1) * levels),
            )
            _fill(levels, 1.0 if a == b else 0.0, entry)
            for i in range(d.rows):
                entry[level[i]] += z[a * d.rows + i] * z[b * d.rows + i]
            for c in range(b):
                left = ahead(cholesky, (a * terms + c) * levels)
                _subtract_product(levels, left, ahead(cholesky, (b * terms + c) * levels), entry)
            for i in range(levels if b < a else 0):
                entry[i] *= pivot[i]
            for i in range(0 if b < a else levels):
                total += log(entry[i])
                entry[i] = 1 / math.sqrt(entry[i])
    memory[d.kept + LOG_LEVELS] = total


@routine
def _solve(d: Directory, memory: Floats, back: bool, v: Floats) -> None:
    """Divide v (terms, levels) by the Cholesky factors, or with `back` by their transposes."""
    terms, levels, cholesky = d.terms, d.levels, ahead(memory, d.cholesky)
    for step in range(terms):
        a = terms - 1 - step if back else step
        row, pivot = ahead(v, a * levels), ahead(cholesky, a * (terms + 1) * levels)
        for b in range(a + 1 if back else 0, terms if back else a):
            entry = ahead(cholesky, (b * terms + a if back else a * terms + b) * levels)
            _subtract_product(levels, entry, ahead(v, b * levels), row)
        for i in range(levels):
            row[i] *= pivot[i]


@routine
def _project(d: Directory, memory: Floats, whole: Integers, x: Floats, out: Floats) -> None:
    """W x, followed by Z'W x over the Cholesky factors."""
    level = ahead(whole, d.level)
    _whiten(d, memory, whole, _FORTH, x, out)
    for a in range(d.terms):
        v, z = ahead(out, d.rows + a * d.levels), ahead(memory, d.whitened + a * d.rows)
        _fill(d.levels, 0.0, v)
        for i in range(d.rows):
            v[level[i]] += z[i] * out[i]
    _solve(d, memory, _FORTH, ahead(out, d.rows))


@routine
def _take_effects(d: Directory, memory: Floats, whole: Integers, out: Floats) -> None:
    """Finish what `_project` began: w - Z v, followed by v."""
    level = ahead(whole, d.level)
    _solve(d, memory, _BACK, ahead(out, d.rows))
    for a in range(d.terms):
        v, z = ahead(out, d.rows + a * d.levels), ahead(memory, d.whitened + a * d.rows)
        for i in range(d.rows):
            out[i] -= z[i] * v[level[i]]


@routine
def _whiten_table(d: Directory, memory: Floats, whole: Integers, table: int, out: Floats) -> None:
    for c in range(d.width + 1):
        row = ahead(out, c * (d.rows + d.terms * d.levels))
        _project(d, memory, whole, ahead(memory, table + c * d.rows), row)
        _take_effects(d, memory, whole, row)


@routine
def _triangulate(d: Directory, memory: Floats, whole: Integers) -> None:
    """F, by Cholesky's method on the products of the whitened columns."""
    size, length = d.width + 1, d.rows + d.terms * d.levels
    block, products = ahead(memory, d.block), ahead(memory, d.products)
    _whiten_table(d, memory, whole, d.orthonormal, block)
    side, long = (np.int32(size),), (np.int32(length),)
    form = (np.uint8(ord("L")),), (np.uint8(PROJECT),)
    call(d.syrk, (*form, side, long, (1.0,), block, long, (0.0,), products, side))
    _fill(d.width * size, 0.0, ahead(memory, HEADER))
    for i in range(d.width):
        row, out = ahead(products, i * size), ahead(memory, HEADER + i * size)
        unit = 1 / math.sqrt(row[i]) if row[i] > 1e-24 else 0.0
        for k in range(i, size):
            diagonal = k * (size + 1)
            _add(size - k, unit * row[k], ahead(memory, d.conditioner + diagonal), ahead(out, k))
            if k > i:
                _add(size - k, -unit * unit * row[k], ahead(row, k), ahead(products, diagonal))


@routine
def _errors_at(d: Directory, memory: Floats, whole: Integers, theta: Floats) -> None:
    """`_project` the errors at γ."""
    errors, table = ahead(memory, d.spare), ahead(memory, d.table)
    per_sigma = math.exp(-theta[d.true_sigma])
    _scale(d.rows, 1.0, ahead(table, d.width * d.rows), errors)
    multiply(d.gemv, COMBINE, table, d.width, d.rows, d.rows, theta, -1.0, errors)
    _scale(d.rows, per_sigma, errors, errors)
    _project(d, memory, whole, errors, ahead(memory, d.residuals))


@routine
def _expect_squares(d: Directory, memory: Floats, whole: Integers) -> float:
    """Those of the residuals, which it spoils, and of A⁻¹'s roots. Returns the errors' sum."""
    errors, effects = _covariance(ahead(whole, d.errors)), _covariance(ahead(whole, d.effects))
    residuals, total = ahead(memory, d.residuals), 0.0
    _fill(errors.out - errors.squares, 0.0, ahead(memory, errors.squares))
    _fill(effects.out - effects.squares, 0.0, ahead(memory, effects.squares))
    for a in range(-1, d.terms):
        if a >= 0:
            _fill(d.rows + d.terms * d.levels, 0.0, residuals)
            _fill(d.levels, 1.0, ahead(residuals, d.rows + a * d.levels))
            _take_effects(d, memory, whole, residuals)
        squares, start = ahead(memory, errors.squares), 0
        for pattern in range(d.patterns):
            size, count = whole[d.shapes + 2 * pattern], whole[d.shapes + 2 * pattern + 1]
            _add_squares(size, count, ahead(residuals, start), squares)
            squares, start = ahead(squares, size * size), start + size * count
        _add_squares(d.terms, d.levels, ahead(residuals, d.rows), ahead(memory, effects.squares))
        total += _dot(d.rows, residuals, residuals)
    return total


@routine
def _density(
    d: Directory, memory: Floats, whole: Integers, theta: Floats, gradient: Floats
) -> float:
    residuals, pull = ahead(memory, d.residuals), ahead(memory, d.spare)
    _errors_at(d, memory, whole, theta)
    _take_effects(d, memory, whole, residuals)
    squares = _dot(d.rows + d.terms * d.levels, residuals, residuals)
    _whiten(d, memory, whole, _BACK, residuals, pull)
    _scale(d.rows, -math.exp(-theta[d.true_sigma]), pull, pull)
    multiply(d.gemv, PROJECT, ahead(memory, d.table), d.width, d.rows, d.rows, pull, 1.0, gradient)
    gradient[d.true_sigma] += _expect_squares(d, memory, whole)
    weight = -0.5
    if d.sigma != d.true_sigma:
        gradient[d.sigma] += gradient[d.true_sigma]
        weight -= gradient[d.true_sigma] / (2 * d.observations)
    _run(PULL_BACK, memory, whole, d.errors, gradient, weight)
    if d.terms:
        _run(PULL_BACK, memory, whole, d.effects, gradient, -0.5)
    return -0.5 * (squares + memory[d.kept + LOG_ERRORS] + memory[d.kept + LOG_LEVELS])


@routine
def _draw_effects(
    d: Directory, memory: Floats, whole: Integers, theta: Floats, out: Floats
) -> None:
    v, count = ahead(memory, d.residuals + d.rows), d.terms * d.levels
    _errors_at(d, memory, whole, theta)
    _scale(count, -1.0, v, v)  # those were of fit less response
    _add(count, 1.0, out, v)
    _solve(d, memory, _BACK, v)
    factor = ahead(memory, _covariance(ahead(whole, d.effects)).work)
    _mix(d.terms, d.levels, factor, _FORTH, v, out)


def callback(
    job: int, memory: Floats, whole: Integers, theta: Floats, out: Floats, sites: Any, entries: Any
) -> None:
    """The last entry of its memory says where the directory is."""
    d = _directory(ahead(whole, whole[np.int64(memory[LENGTH]) - 1]))
    fresh = job != FACTOR or _is_stale(d, memory, whole, TRIANGLE, theta)
    if fresh and _is_stale(d, memory, whole, ERRORS, theta):
        memory[d.kept + LOG_ERRORS] = _run(WHITEN, memory, whole, d.errors, theta, 0.0)
    shear = memory[d.kept + (LOG_ERRORS if fresh else TRIANGLE_SHEAR)]
    if d.sigma != d.true_sigma:
        theta[d.true_sigma] = theta[d.sigma] - shear / (2 * d.observations)
    if job == PREPARE:
        return
    if fresh and d.terms and _is_stale(d, memory, whole, LEVELS, theta):
        _factorise_levels(d, memory, whole, theta)
    if job == FACTOR:
        memory[STRETCH], memory[d.kept + TRIANGLE_SHEAR] = math.exp(-theta[d.true_sigma]), shear
        if fresh:
            _triangulate(d, memory, whole)
    elif job == DENSITY:
        memory[VALUE] = _density(d, memory, whole, theta, out)
    elif job == TABLE:
        _whiten_table(d, memory, whole, d.table, out)
    else:
        _draw_effects(d, memory, whole, theta, out)
