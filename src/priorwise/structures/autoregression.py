"""First-order autoregression: R = ar ** (steps apart), or in continuous time exp(-gap / range).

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
from priorwise.priors.correlations import Uniform
from priorwise.priors.spreads import HalfCauchy
from priorwise.structures.errors import WHITEN, Errors, Kernel, Parameter, Pattern

_TRIED = np.tanh(np.arange(0.1, 4.0, 0.15))  # correlations of typical neighbours, for a guess
_EXTREMES = np.array([-0.8, 0.01, 0.95])
_RANGES_TRIED = np.arange(-8.0, 7.5, 0.5)  # the same as logarithms of ranges, in typical gaps
_EXTREME_RANGES = np.array([-4.0, 3.0])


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


def _continuous_kernel(
    job: int, layout: Integers, values: Floats, work: Floats, roots: Floats, squares: Floats,
    out: Floats,
) -> None:  # fmt: skip
    """The same layout, and then the decimals. The work keeps each gap's 1 - r."""
    rate, total = math.exp(-values[0] - math.log(10.0) * layout[2 * layout[0] + 1]), 0.0
    roots[0] = math.sqrt(0.5)
    for gap in range(layout[0]):
        ranges, pairs = rate * layout[2 * gap + 1], layout[2 * gap + 2]
        if job == WHITEN:
            work[gap] = -math.expm1(-ranges)
        r, left = 1 - work[gap], work[gap] * (2 - work[gap])
        if job == WHITEN:
            root = math.sqrt((1 + r) / work[gap])
            roots[2 * gap + 1], roots[2 * gap + 2] = root / 2, 0.5 / root
            total += pairs * math.log(left)
        else:
            slope = ranges * r / left  # of atanh(r)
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

    def parameters(
        self, given: Mapping[str, Any], series: SeriesRows, matrix: Floats
    ) -> list[Parameter]:
        return [Parameter("ar", given.get("ar", Uniform()), "atanh", "ar" not in given)]

    def covariance(self, values: Floats, first: Integers, second: Integers) -> Floats:
        return np.power.outer(values[:, self.first], np.abs(first - second))

    def patterns(self, series: SeriesRows, table: Floats) -> tuple[list[Pattern], Kernel]:
        (earlier, later, steps), ends = neighbouring_rows(series), series_ends(series)
        by_gap, counts = np.argsort(steps), np.unique(steps, return_counts=True)[1]
        rows = later[by_gap]
        a, b = table[rows, None], table[earlier[by_gap], None]
        found, both = [Pattern(table[ends, None], ends)], (a - b, a + b)
        for end, count in zip(np.cumsum(counts).tolist(), counts.tolist(), strict=True):
            found += [Pattern(units[end - count : end], rows[end - count : end]) for units in both]
        return found, self.kernel(steps)

    def kernel(self, steps: Integers) -> Kernel:
        """For neighbours that are so many steps apart."""
        gaps, counts = np.unique(steps, return_counts=True)
        layout = np.append(len(gaps), np.column_stack([gaps, counts]))
        return Kernel(_kernel, layout, np.ones((1, 1)), np.array(self.scales), 0)

    def guess(self, series: SeriesRows, residuals: Floats) -> Floats:
        """The best of a grid, by the residuals' likelihood and the default prior."""
        steps = neighbouring_rows(series)[2]
        ar = _per_step(np.append(-_TRIED, _TRIED), steps)
        loss = _deviances(series, residuals, np.power.outer(ar, np.unique(steps)))
        return np.arctanh(ar[[np.argmin(loss - 2 * np.log1p(-ar * ar) - 1e-6 * ar)]])

    def extremes(self, series: SeriesRows, guess: Floats) -> Floats:
        return np.arctanh(_per_step(_EXTREMES, neighbouring_rows(series)[2]))[:, None]

    def singular(self, series: SeriesRows, table: Floats) -> Iterator[tuple[str, Floats]]:
        earlier, later, steps = neighbouring_rows(series)
        yield "the errors never change within a series", table[later] - table[earlier]
        signed = table[earlier] * np.where(steps % 2, -1, 1)[:, None]
        yield "the errors only change sign within a series", table[later] - signed


@dataclass(frozen=True, eq=False)
class ContinuousAutoregression(Autoregression):
    """For times with no common step: an Ornstein-Uhlenbeck process, as nlme's corCAR1 is.

    Its hyperparameter is the range, in the time's own unit. Rows count their times in steps of
    10 ** -decimals of that unit.
    """

    key: str  # of the range
    decimals: int

    def parameters(
        self, given: Mapping[str, Any], series: SeriesRows, matrix: Floats
    ) -> list[Parameter]:
        """For long ranges, the default has the tail that a uniform `ar` gives them."""
        default = HalfCauchy(float(f"{self._typical_gap(series):.3g}"))
        return [Parameter(self.key, given.get(self.key, default), "log", self.key not in given)]

    def covariance(self, values: Floats, first: Integers, second: Integers) -> Floats:
        return self._correlations(values[:, self.first], np.abs(first - second))

    def _correlations(self, ranges: Floats, steps: Integers) -> Floats:
        return np.exp(np.multiply.outer(-(10.0**-self.decimals) / ranges, steps))

    def _typical_gap(self, series: SeriesRows) -> float:
        return float(np.median(neighbouring_rows(series)[2])) / 10.0**self.decimals

    def kernel(self, steps: Integers) -> Kernel:
        own = super().kernel(steps)
        layout = np.append(own.layout, self.decimals)
        return own._replace(function=_continuous_kernel, layout=layout, work=int(layout[0]))

    def guess(self, series: SeriesRows, residuals: Floats) -> Floats:
        ranges = self._typical_gap(series) * np.exp(_RANGES_TRIED)
        correlations = self._correlations(ranges, np.unique(neighbouring_rows(series)[2]))
        loss = _deviances(series, residuals, correlations.clip(max=1 - 1e-15))
        return np.log(ranges[[np.argmin(loss - 2 * HalfCauchy(1).log_density(_RANGES_TRIED))]])

    def extremes(self, series: SeriesRows, guess: Floats) -> Floats:
        return (np.log(self._typical_gap(series)) + _EXTREME_RANGES)[:, None]

    def singular(self, series: SeriesRows, table: Floats) -> Iterator[tuple[str, Floats]]:
        yield next(super().singular(series, table))  # no correlation is negative


def series_ends(series: SeriesRows) -> Integers:
    """Each one's first row, and then each one's last."""
    order, follows = series.in_order
    return np.append(order[~follows], order[~np.roll(follows, -1)])


def neighbouring_rows(series: SeriesRows) -> tuple[Integers, Integers, Integers]:
    """The rows that are neighbours, and the steps between them."""
    order, follows = series.in_order
    earlier, later = order[:-1][follows[1:]], order[1:][follows[1:]]
    return earlier, later, np.rint(series.time[later] - series.time[earlier]).astype(np.int64)


def _deviances(series: SeriesRows, residuals: Floats, r: Floats) -> Floats:
    """With sigma at its best, for correlations r (any, the distinct gaps in order)."""
    earlier, later, steps = neighbouring_rows(series)
    kind, a, b = np.unique(steps, return_inverse=True)[1], residuals[later], residuals[earlier]
    aa, ab, bb = (np.bincount(kind, product) for product in (a * a, a * b, b * b))
    squares = np.sum((r * r * (aa + bb) - 2 * r * ab) / (1 - r * r), axis=1)
    squares = np.fmax(squares + residuals @ residuals, 1e-300)
    return len(residuals) * np.log(squares) + np.log1p(-r * r) @ np.bincount(kind)


def _per_step(correlations: Floats, steps: Integers) -> Floats:
    """The ar that gives these sizes of correlation to typical neighbours."""
    typical = np.median(steps) if len(steps) else 1
    return np.sign(correlations) * np.abs(correlations) ** (1 / typical)
