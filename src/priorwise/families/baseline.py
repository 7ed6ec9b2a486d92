"""The baseline hazard of one stratum: constant within each of many cells of time.

Its logarithm is a quadratic B-spline in log time with knots at quantiles of the events, and goes on
straight beyond them, so it holds every Weibull hazard. The prior is a random walk from knot to knot
(Lang and Brezger 2004), beside a trend. Its width is fixed, since a learned one makes a funnel and
gives the same slopes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorwise.families.censoring import ends, middle
from priorwise.numerics.arrays import Floats, Integers

MOST_KNOTS = 20
CELLS_PER_KNOT = 6  # two thirds of the edges are at quantiles, and the rest even in log time
STEP = 1.0  # the prior sd of the log hazard's change from one knot to the next
TREND = 3.0  # and of its change over one sd of the events' log times
JUMP = 2.5  # and of its change at a cut that the user chose
LEVEL = 5.0  # and of a stratum's level, against the first's
# Tied events are put at the middle of the gap before them, which errs by the square of their share
# of the rows at risk. From this share on, they are censored to that gap.
HEAVY_TIE = 0.02
_LONGEST_TAIL = 12.0  # gaps between knots, for which the spline goes on past its last one
_SPREAD = (np.arange(8) + 0.5) / 8  # where in its interval an event is counted
_OFF_GRID = 0.381966  # keeps edges off the data, so that rounding cannot move a row across one


@dataclass(frozen=True, eq=False)
class Baseline:
    """The log hazard in the cells is coefficients @ basis. The last cell has no end."""

    edges: Floats  # where each cell starts. There is no hazard before the first
    basis: Floats
    names: tuple[str, ...]
    sds: Floats  # of the coefficients' independent normal priors
    ties: Floats  # (3, tied times): each, and the ends that its events get

    @property
    def widths(self) -> Floats:
        return np.diff(self.edges, append=self.edges[-1])

    def locate(self, times: Floats) -> tuple[Integers, Floats]:
        """Each time's cell, and how far into that it lies. An edge belongs to the cell before."""
        cell = np.maximum(np.searchsorted(self.edges, times) - 1, 0)
        return cell, np.maximum(times - self.edges[cell], 0)

    def hazards(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Each cell's hazard and H at its start, (cells, draws), from (coefficients, draws)."""
        rate = np.exp(np.clip(self.basis.T @ coefficients, -300, 300))
        before = np.zeros_like(rate)
        np.cumsum(rate[:-1] * self.widths[:-1, None], axis=0, out=before[1:])
        return rate, before

    def untied(self, response: Floats) -> tuple[Floats, Floats, Floats]:
        """`ends`, with tied events moved into the gap before them."""
        return _untied(self.ties, response)

    def with_level(self) -> Baseline:
        """With a first coefficient that moves the whole log hazard."""
        basis = np.vstack([np.ones(len(self.edges)), self.basis])
        names, sds = ("level", *self.names), np.append(LEVEL, self.sds)
        return Baseline(self.edges, basis, names, sds, self.ties)


def piecewise(cuts: tuple[float, ...]) -> Baseline:
    """Each coefficient is the log of the hazard after a cut over that before it."""
    basis = np.tri(len(cuts) + 1).T[1:]
    names = tuple(f"{cut:.12g}" for cut in cuts)
    return Baseline(
        np.array([0.0, *cuts]), basis, names, np.full(len(cuts), JUMP), np.zeros((3, 0))
    )


def smooth(response: Floats, frequency: Floats, most_knots: int) -> Baseline:
    """Its mean over the events is zero, and its coefficients are in order of their effects."""
    ties = _ties(response, frequency)
    low, high, entry = _untied(ties, response)
    start, last = max(float(entry.min()), 0.0), float(middle(low, high).max())
    logs, weights, distinct = _event_times(low, high, frequency)
    if len(logs) < 2:
        return Baseline(np.array([start]), np.zeros((0, 1)), (), np.zeros(0), ties)
    count = int(np.clip(2 + 1.2 * weights.sum() ** (1 / 3), 2, min(most_knots, distinct + 1)))
    levels = (np.cumsum(weights) - weights / 2) / weights.sum()
    outer = max(0.5 / count, levels[0]), min(1 - 0.5 / count, levels[-1])
    knots = np.array(np.interp(np.linspace(outer[0], outer[1], count), levels, logs))
    cells, top = CELLS_PER_KNOT * count // 3, max(np.log(last), logs[-1])
    shares = (np.arange(2 * cells - 1) + _OFF_GRID) / (2 * cells - 1)
    shares = shares[(shares > levels[0]) & (shares < levels[-1])]
    even = logs[0] + (top - logs[0]) * (np.arange(cells) + _OFF_GRID) / cells
    inner = np.unique(np.append(np.interp(shares, levels, logs), even))
    edges = np.append(start, np.exp(inner))
    centres = np.append(np.log(edges[:2].mean()), (inner + np.append(inner[1:], top)) / 2)
    basis = _whitened(centres, knots, logs, weights, np.searchsorted(inner, logs))
    names = tuple(str(number) for number in range(1, len(basis) + 1))
    return Baseline(edges, basis, names, np.ones(len(basis)), ties)


def _whitened(
    centres: Floats, knots: Floats, logs: Floats, weights: Floats, cell: Integers
) -> Floats:
    """The basis at the cells' centres, for coefficients that are standard normal a priori."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, 2, "edge")
    steps = BSpline(padded, np.tri(len(knots) + 1)[:, 1:], 2)
    inside, gaps = centres.clip(knots[0], knots[-1]), np.diff(knots)[[0, -1]]
    beyond = np.clip(centres - inside, *(_LONGEST_TAIL * gaps * [-1, 1]))
    spread = np.sqrt(np.cov(logs, aweights=weights, ddof=0))
    walk = steps(inside) + beyond[:, None] * steps(inside, 1)
    basis = np.vstack([TREND * centres / spread, STEP * walk.T])
    share = np.bincount(cell, weights, len(centres)) / weights.sum()
    basis -= (basis @ share)[:, None]
    turn, sizes, _ = np.linalg.svd(basis * np.sqrt(share + 1e-3 / len(share)), full_matrices=False)
    basis = turn[:, sizes > 1e-7 * sizes[0]].T @ basis
    return basis * np.where(basis[:, -1:] < 0, -1, 1)


def _event_times(low: Floats, high: Floats, frequency: Floats) -> tuple[Floats, Floats, int]:
    """Their distinct logarithms, each one's weight, and how many intervals or times they fill."""
    low, happened = np.maximum(low, 0), np.isfinite(high)
    pairs, which = np.unique(low[happened] + 1j * high[happened], return_inverse=True)
    weights, wide = np.bincount(which, frequency[happened]), pairs.real < pairs.imag
    spread = pairs.real[wide, None] + np.outer((pairs.imag - pairs.real)[wide], _SPREAD)
    times = np.append(pairs.real[~wide], spread)
    weights = np.append(weights[~wide], np.repeat(weights[wide] / len(_SPREAD), len(_SPREAD)))
    logs, which = np.unique(np.log(times).round(9), return_inverse=True)
    return logs, np.bincount(which, weights).astype(float), len(pairs)


def _ties(response: Floats, frequency: Floats) -> Floats:
    """Ties come of rounding, so their events lie anywhere since the last time that any row has.

    That keeps the rows' order, and corrects the slopes as Efron's (1977) method does.
    """
    low, high, entry = np.maximum(ends(response), 0)
    times = np.unique(np.concatenate([[0.0], low, high[np.isfinite(high)], entry]))
    leaving, entering = np.searchsorted(times, low), np.searchsorted(times, entry)
    events, left = (np.bincount(leaving, frequency * w, len(times)) for w in (low == high, 1))
    at_risk = np.cumsum((left - np.bincount(entering, frequency, len(times)))[::-1])[::-1]
    at = np.flatnonzero(events[1:] >= 2) + 1
    heavy, halfway = events[at] >= HEAVY_TIE * at_risk[at], (times[at - 1] + times[at]) / 2
    return np.array([times[at], *np.where(heavy, [times[at - 1], times[at]], halfway)])


def _untied(ties: Floats, response: Floats) -> tuple[Floats, Floats, Floats]:
    low, high, entry = ends(response)
    if not ties.size:
        return low, high, entry
    at = np.searchsorted(ties[0, :-1], low)
    tied = (low == high) & (low == ties[0, at])
    return np.where(tied, ties[1, at], low), np.where(tied, ties[2, at], high), entry
