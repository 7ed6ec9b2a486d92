"""First-order autoregression: R = ar ** (steps apart).

For neighbours a and b in a series, whose correlation is r, its quadratic form is

    Σ_ends e² / 2 + Σ_neighbours [(a - b)² k + (a + b)² / k] / 4,   k = (1 + r) / (1 - r),

and log |R| = Σ log(1 - r²). So the ends, and the differences and sums at each gap, are patterns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.data.rows import SeriesRows
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Spread
from priorwise.priors.correlations import Uniform
from priorwise.structures.errors import WHITEN, Errors, Kernel, Pattern

_TRIED = np.tanh(np.arange(0.1, 4.0, 0.15))  # correlations of typical neighbours, for a guess
_EXTREMES = np.array([-0.8, 0.01, 0.95])


def _kernel(
    job: int, layout: Integers, values: Floats, work: Floats, roots: Floats, squares: Floats,
    out: Floats,
) -> None:  # fmt: skip
    """The layout is the number of gaps, then each one's steps and its pairs of neighbours."""
    ar, total = math.tanh(values[0]), 0.0
    roots[0] = math.sqrt(0.5)
    for gap in range(layout[0]):
        steps, pairs = layout[2 * gap + 1], layout[2 * gap + 2]
        power = ar ** (steps - 1)
        r = power * ar
        if job == WHITEN:
            root = math.sqrt((1 + r) / (1 - r))
            roots[2 * gap + 1], roots[2 * gap + 2] = root / 2, 0.5 / root
            total += pairs * math.log((1 - r) * (1 + r))
        else:
            slope = steps * power * (1 - ar) * (1 + ar) / ((1 - r) * (1 + r))  # of atanh(r)
            total += slope * (squares[2 * gap + 2] - squares[2 * gap + 1] - 2 * out[0] * pairs * r)
    out[0] = total


@dataclass(frozen=True, eq=False)
class Autoregression(Errors):
    """Its one hyperparameter is `ar`, and sigma is the errors' marginal sd."""

    stationary = True

    @property
    def scales(self) -> range:
        return range(self.first, self.first + 1)

    @property
    def neighbours(self) -> int:
        return 1

    def priors(self, given: Mapping[str, Any]) -> Iterator[tuple[str, Spread | float, str, bool]]:
        yield "ar", given.get("ar", Uniform()), "atanh", "ar" not in given

    def covariance(self, values: Floats, first: Integers, second: Integers) -> Floats:
        return np.power.outer(values[:, self.first], np.abs(first - second))

    def patterns(self, series: SeriesRows, table: Floats) -> tuple[list[Pattern], Kernel]:
        order, follows = series.in_order
        ends = np.append(order[~follows], order[~np.roll(follows, -1)])
        found, layout = [Pattern(table[ends, None], ends)], []
        earlier, later, steps = _pairs(series)
        by_gap, (gaps, counts) = np.argsort(steps), np.unique(steps, return_counts=True)
        for gap, own in zip(gaps, np.split(by_gap, np.cumsum(counts)[:-1]), strict=False):
            a, b = table[later[own], None], table[earlier[own], None]
            found += [Pattern(a - b, later[own]), Pattern(a + b, later[own])]
            layout += [gap, len(own)]
        listed = np.array([len(gaps), *layout])
        return found, Kernel(_kernel, listed, np.ones((1, 1)), np.array(self.scales), 0)

    def guess(self, series: SeriesRows, residuals: Floats) -> Floats:
        """The best of a grid, by the likelihood of the residuals with sigma at its own best."""
        earlier, later, steps = _pairs(series)
        gaps, kind, counts = np.unique(steps, return_inverse=True, return_counts=True)
        a, b = residuals[later], residuals[earlier]
        aa, ab, bb = (np.bincount(kind, product) for product in (a * a, a * b, b * b))
        ar = _per_step(np.append(-_TRIED, _TRIED), steps)
        r = np.power.outer(ar, gaps)
        squares = np.sum((r * r * (aa + bb) - 2 * r * ab) / (1 - r * r), axis=1)
        squares = np.fmax(squares + residuals @ residuals, 1e-300)
        loss = len(residuals) * np.log(squares) + np.log1p(-r * r) @ counts - 2 * np.log1p(-ar * ar)
        return np.arctanh(ar[[np.argmin(loss - 1e-6 * ar)]])

    def extremes(self, series: SeriesRows, guess: Floats) -> Floats:
        return np.arctanh(_per_step(_EXTREMES, _pairs(series)[2]))[:, None]

    def singular(self, series: SeriesRows, table: Floats) -> Iterator[tuple[str, Floats]]:
        earlier, later, steps = _pairs(series)
        yield "the errors never change within a series", table[later] - table[earlier]
        signed = table[earlier] * np.where(steps % 2, -1, 1)[:, None]
        yield "the errors only change sign within a series", table[later] - signed


def _pairs(series: SeriesRows) -> tuple[Integers, Integers, Integers]:
    """The rows that are neighbours, and the steps between them."""
    order, follows = series.in_order
    earlier, later = order[:-1][follows[1:]], order[1:][follows[1:]]
    return earlier, later, np.rint(series.time[later] - series.time[earlier]).astype(np.int64)


def _per_step(correlations: Floats, steps: Integers) -> Floats:
    """The ar that gives these sizes of correlation to typical neighbours."""
    typical = np.median(steps) if len(steps) else 1
    return np.sign(correlations) * np.abs(correlations) ** (1 / typical)
