"""One pass that draws the coreset's rows, and sums the quadratics of all the others.

A row's chance is the sum of its scores, each over a threshold. Four scores share out a fixed number
of rows: its frequency, its slope, its curvature and its predictors' variance. The fifth is the
remainder, whose threshold t is as high as the error allows: the variance of a sum that is estimated
with chances r/t is under t Σ r, over the rows with r < t. So rare levels and rows beside a kink are
kept for certain. The thresholds come from the sample before this one.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from priorwise.data.chunks import Chunks
from priorwise.data.rows import Rows
from priorwise.data.sampling import WeightedRows
from priorwise.inference.coresets.derivatives import (
    Derivatives,
    Point,
    Quadratic,
    derivatives,
    scale_derivatives,
    scale_probes,
)
from priorwise.numerics.arrays import Floats
from priorwise.numerics.slices import slices

BLOCK_ROWS = 8192  # whose columns stay in the cache
_SHARES = np.array([0.5, 0.2, 0.2, 0.1])  # of the fixed number of rows
_NEGLIGIBLE = 1e-10  # nats, the least threshold: any less would pick rows for their rounding


def select(
    chunks: Chunks, point: Point, before: WeightedRows, size: int, error: float, most: int
) -> tuple[WeightedRows, Quadratic] | None:
    """About `size` rows, and more for that sd of the `error`; None if over `most` are drawn."""
    scores = _scores(point, before.rows, derivatives(point, before.rows))
    limits = [*map(partial(_for_size, before.weight), scores, size * _SHARES)]
    gains = 1 / np.fmax([*limits, _for_error(before.weight, scores[-1], error)], _NEGLIGIBLE)
    if before.weight @ _chances(gains, scores) > most:
        # Remainders are taken input by input, so they overstate the error where inputs move
        # together, as a level and a shape do under heavy censoring. The check decides.
        gains[-1] = 1 / np.fmax(_for_size(before.weight, scores[-1], size), _NEGLIGIBLE)
    parts, totals, count = [], [], 0
    for part, total in chunks.map(partial(_from_chunk, point, gains)):
        if (count := count + len(part.weight)) > most:
            return None
        parts.append(part)
        totals.append(total)
    return WeightedRows.joined(parts), _summed(totals)


def _scores(point: Point, rows: Rows, found: Derivatives) -> Floats:
    sd, predictors = found.sd, len(point.roots)
    slope = np.einsum("ki,ki->i", np.abs(found.first), sd)
    curvature = np.einsum("kki,ki->i", np.abs(found.second), sd**2)
    variance = (sd[0] / point.unit) ** 2 + np.sum(sd[1:predictors] ** 2, axis=0)
    return np.array([rows.frequency, slope, curvature, rows.frequency * variance, found.remainder])


def _chances(gains: Floats, scores: Floats) -> Floats:
    return np.fmin(gains @ scores, 1)  # also where a remainder is infinite, and its gain is zero


def _for_size(weight: Floats, score: Floats, size: float) -> float:
    """The t at which Σ weight × min(1, score / t) is `size`."""
    limit = np.inf
    for _ in range(30):
        below = score < limit
        limit = float(weight[below] @ score[below]) / max(size - weight[~below].sum(), 1)
    return limit


def _for_error(weight: Floats, remainder: Floats, error: float) -> float:
    order = np.argsort(remainder)[: np.isfinite(remainder).sum()]
    below = np.append(0, np.cumsum((weight * remainder)[order]))  # before each row, and after all
    return float(np.max(np.fmin(error**2 / below, np.append(remainder[order], np.inf))))


def _from_chunk(
    point: Point, gains: Floats, rows: Rows, number: int
) -> tuple[WeightedRows, Quadratic]:
    uniform = np.random.default_rng([1, number]).random(len(rows.size))
    chance, totals = np.empty(len(uniform)), []
    with np.errstate(all="ignore"):
        for part in slices(len(uniform), BLOCK_ROWS):
            found = derivatives(point, block := rows.take(part))
            chance[part] = _chances(gains, _scores(point, block, found))
            totals.append(found.total((uniform[part] >= chance[part]).astype(float)))
    total, chosen = _summed(totals), uniform < chance
    if point.model.hyperparameters[0].learned:
        given = rows.response, rows.size, rows.frequency * ~chosen, scale_probes(point)
        first, second = scale_derivatives(point, point.model.family.total_normaliser(*given))
        total.gradient[-1] += first
        total.hessian[-1, -1] += second
    return WeightedRows(rows.take(np.flatnonzero(chosen)), 1 / chance[chosen]), total


def _summed(parts: list[Quadratic]) -> Quadratic:
    return Quadratic(*(np.sum(each, axis=0) for each in zip(*parts, strict=True)))
