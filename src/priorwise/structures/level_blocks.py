"""Correlated effects integrated out of each level's few rows (Laird and Ware 1982), compiled.

A level's residuals r, over sigma, are N(0, V) with V = I + M M' and M = R C / sigma, for its
loadings R and the covariance's factor C. The log density's gradient by C is (Σ p p' - Σ N'N) C,
where V = L L', N = L⁻¹ R / sigma and p = N' L⁻¹ r. Rows without noise have R = I, so L is C.

The levels are the last axis of every array, so that each inner loop is long and straight.
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import inlined, kernel, routine
from priorwise.numerics.elementary import log
from priorwise.numerics.vectors import add, assign, dot
from priorwise.structures.effect_factors import fill_factor

LOADINGS, SCALED, LOWER, SPARE = range(4)  # R, M and L in `blocks`, (4, terms, terms, levels)


@inlined
def _add_product(sign: float, first: Floats, second: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] += sign * first[i] * second[i]


@routine
def scale_loadings(blocks: Floats, factor: Floats, per_sigma: float) -> None:
    """M, from C."""
    for a in range(len(factor)):
        for b in range(len(factor)):
            assign(per_sigma * factor[b, b], blocks[LOADINGS, a, b], blocks[SCALED, a, b])
            for c in range(b + 1, len(factor)):
                add(per_sigma * factor[c, b], blocks[LOADINGS, a, c], blocks[SCALED, a, b])


@routine
def factorise_blocks(blocks: Floats, transposed: bool | np.bool_) -> None:
    """L of I + M M', or of I + M'M, with the reciprocal of its diagonal."""
    size, scaled, lower = blocks.shape[1], blocks[SCALED], blocks[LOWER]
    for a in range(size):
        for b in range(a + 1):
            entry, pivot = lower[a, b], lower[b, b]
            for i in range(len(entry)):
                entry[i] = 0.0
            for c in range(size):
                if transposed:
                    _add_product(1.0, scaled[c, a], scaled[c, b], entry)
                else:
                    _add_product(1.0, scaled[a, c], scaled[b, c], entry)
            for c in range(b):
                _add_product(-1.0, lower[a, c], lower[b, c], entry)
            for i in range(len(entry) if b < a else 0):
                entry[i] *= pivot[i]
            for i in range(0 if b < a else len(entry)):
                entry[i] = 1 / math.sqrt(1 + (0.0 if entry[i] < 0 else entry[i]))


@routine
def copy_factor(blocks: Floats, factor: Floats) -> None:
    """The same for rows without noise."""
    for a in range(len(factor)):
        for b in range(a + 1):
            value = factor[a, b] if b < a else 1 / factor[a, a]
            assign(value, blocks[LOADINGS, 0, 0], blocks[LOWER, a, b])


@routine
def log_normaliser(blocks: Floats) -> float:
    """-Σ log |L|."""
    lower, total = blocks[LOWER], 0.0
    for a in range(0, len(lower), 2):  # one logarithm serves two terms
        first = lower[a, a]
        if a + 1 < len(lower):
            second = lower[a + 1, a + 1]
            for i in range(len(first)):
                total += log(first[i] * second[i])
        else:
            for i in range(len(first)):
                total += log(first[i])
    return total


@routine
def solve(lower: Floats, back: bool | np.bool_, values: Floats) -> None:
    """Divide (terms, levels) by L, or with `back` by its transpose."""
    size = len(lower)
    for step in range(size):
        a = size - 1 - step if back else step
        row, pivot = values[a], lower[a, a]
        for b in range(a + 1 if back else 0, size if back else a):
            _add_product(-1.0, lower[b, a] if back else lower[a, b], values[b], row)
        for i in range(len(row)):
            row[i] *= pivot[i]


@routine
def expected_change(blocks: Floats, white: Floats, spare: Floats, out: Floats) -> None:
    """sigma² (Σ p p' - Σ N'N), for white = L⁻¹ r. SPARE gets the columns of sigma N."""
    size, columns = len(out), blocks[SPARE]
    for b in range(size):
        for a in range(size):
            assign(1.0, blocks[LOADINGS, a, b], columns[b, a])
        solve(blocks[LOWER], False, columns[b])
        assign(0.0, white[0], spare[b])
        for a in range(size):
            _add_product(1.0, columns[b, a], white[a], spare[b])
        for c in range(b + 1):
            total = dot(spare[b], spare[c])
            for a in range(size):
                total -= dot(columns[b, a], columns[c, a])
            out[b, c] = out[c, b] = total


@kernel
def draw_effects(
    sets: Integers, basis: Floats, blocks: Floats, table: Floats, draws: Floats, work: Floats,
    factor: Floats, out: Floats,
) -> None:  # fmt: skip
    """u = B C v, for v ~ N(A⁻¹ M'r, A⁻¹) and A = I + M'M.

    A draw is γ, log sigma and the covariance's own. `table` is [X y] (columns, terms, levels), and
    `out` (draws, terms, levels) holds standard normal numbers at first.
    """
    size, width, residual, standard = len(sets), len(table) - 1, work[0], work[1]
    for n in range(len(draws)):
        per_sigma = math.exp(-draws[n, width])
        fill_factor(sets, draws[n, width + 1 :], factor)
        scale_loadings(blocks, factor, per_sigma)
        factorise_blocks(blocks, True)
        for a in range(size):
            assign(1.0, table[width, a], residual[a])
            for c in range(width):
                add(-draws[n, c], table[c, a], residual[a])
        for b in range(size):
            assign(0.0, residual[0], standard[b])
            for a in range(size):
                _add_product(per_sigma, blocks[SCALED, a, b], residual[a], standard[b])
        solve(blocks[LOWER], False, standard)
        for b in range(size):
            add(1.0, out[n, b], standard[b])
        solve(blocks[LOWER], True, standard)
        for a in range(size):
            assign(0.0, residual[0], out[n, a])
            for b in range(size):
                add(dot(basis[a, b:], factor[b:, b]), standard[b], out[n, a])
