"""The baseline hazard of one stratum: constant within each of many cells of time.

Its logarithm is a quadratic B-spline in log time with knots at quantiles of the events, and goes on
straight beyond them, so it holds every Weibull hazard. The prior is a random walk from knot to knot
(Lang and Brezger 2004), beside a trend. Its width is fixed, since a learned one makes a funnel and
gives the same slopes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from priorwise.families.censoring import ends, middle
from priorwise.numerics.arrays import Floats, Integers

MOST_KNOTS = 20
CELLS_PER_KNOT = 6  # at least. A step hazard shrinks slopes by 1/cells², so they grow as events^¼
STEP = 1.0  # the prior sd of the log hazard's change from one knot to the next
TREND = 3.0  # and of its change over one sd of the events' log times
JUMP = 2.5  # and of its change at a cut that the user chose
LEVEL = 5.0  # and of a stratum's level, against the first's
# A curve through two events overfits: in 40 matched pairs it inflates a slope by most of a standard
# error. That matters once there are several such strata.
FEW_EVENTS, MANY_STRATA = 2, 5
ALL_BUT_FLAT = 15.0  # the prior sd of their log hazards, which at 5 would keep some of that bias
# Their log hazard away from the events. It is all but zero, as Breslow's is. Otherwise a row that
# left between events would move the slopes, which in the partial likelihood it does not.
BETWEEN_EVENTS = -20.0
# Tied events are put at the middle of the gap before them, which errs by the square of their share
# of the rows at risk. From this share on, they are censored to that gap.
HEAVY_TIE = 0.02
# So many events at one time mark a visit. Rows that left between two visits, and events there up to
# this share of the visit's own, do not shorten its gap.
VISIT, STRAY_EVENTS = 5, 0.25
_LONGEST_TAIL = 12.0  # gaps between knots, for which the spline goes on past its last one
_MOST_STEPS = 200
_SPREAD = (np.arange(8) + 0.5) / 8  # where in its interval an event is counted
_OFF_GRID = 0.381966  # keeps quantiles off the data, so that rounding cannot choose an edge
_DIGITS = 9  # of a log time


@dataclass(frozen=True, eq=False)
class Baseline:
    """The log hazard in the cells is coefficients @ basis. The last cell has no end."""

    edges: Floats  # where each cell starts. There is no hazard before the first
    basis: Floats
    names: tuple[str, ...]
    sds: Floats  # of the coefficients' independent normal priors
    ties: Floats  # (3, tied times): each, and the ends that its events get
    last_mean: float = 0.0  # of the last coefficient's prior. The others' are zero
    level_sd: float = LEVEL

    @property
    def means(self) -> Floats:
        return self.last_mean * (np.arange(len(self.sds)) == len(self.sds) - 1)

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

    def alone(self, response: Floats, frequency: Floats) -> Floats:
        """The level and then the coefficients that fit these rows best, with no predictors.

        The cells' events are Poisson counts. Half an event is added, spread as the exposure is.
        """
        low, high, entry = np.maximum(self.untied(response), 0)
        (cell, into), (first, skipped) = self.locate(middle(low, high)), self.locate(entry)
        total = partial(np.bincount, minlength=len(self.edges))
        passed = np.cumsum(total(first, frequency) - total(cell, frequency))
        exposure = total(cell, frequency * into) - total(first, frequency * skipped)
        exposure = np.maximum(exposure + passed * self.widths, 1e-300)
        events = total(cell, frequency * np.isfinite(high)) + 0.5 * exposure / exposure.sum()
        basis, prior = self.with_level().basis, np.append(0, self.sds**-2)
        means = np.append(np.log(events.sum() / exposure.sum()), self.means)
        found = means.copy()
        for _ in range(_MOST_STEPS):
            expected = exposure * np.exp(found @ basis)
            information = (basis * expected) @ basis.T + np.diag(prior)
            gradient = basis @ (events - expected) - prior * (found - means)
            step = np.linalg.solve(information, gradient)
            found += step / max(longest := np.abs(step @ basis).max(), 1)
            if longest < 0.05:
                break
        return found

    def with_level(self) -> Baseline:
        """With a first coefficient that moves the whole log hazard."""
        basis = np.vstack([np.ones(len(self.edges)), self.basis])
        names, sds = ("level", *self.names), np.append(self.level_sd, self.sds)
        return replace(self, basis=basis, names=names, sds=sds)


def piecewise(cuts: tuple[float, ...]) -> Baseline:
    """Each coefficient is the log of the hazard after a cut over that before it."""
    basis = np.tri(len(cuts) + 1).T[1:]
    names = tuple(f"{cut:.12g}" for cut in cuts)
    return Baseline(
        np.array([0.0, *cuts]), basis, names, np.full(len(cuts), JUMP), np.zeros((3, 0))
    )


def has_few_events(response: Floats, frequency: Floats) -> bool:
    """Whether a stratum's events are too few for a curve, and their times are all known."""
    low, high, _ = ends(response)
    happened = np.isfinite(high)
    return bool(frequency @ happened <= FEW_EVENTS and (low == high)[happened].all())


def stepwise(response: Floats) -> Baseline:
    """A hazard of its own up to each event, from when the rows at risk last changed.

    Integrating those out leaves the partial likelihood. The other cells share a last coefficient.
    """
    (low, high, _), times = ends(response), _distinct_times(response)
    events = np.unique(low[low == high])
    starts = times[np.searchsorted(times, events) - 1]
    edges = np.union1d(0.0, np.append(starts, events[events < times[-1]]))
    basis, sds = 1.0 * (starts[1:, None] == edges), np.full(len(starts[1:]), ALL_BUT_FLAT)
    if between := 0 < len(events) < len(edges):
        basis, sds = np.vstack([basis, ~np.isin(edges, starts)]), np.append(sds, 1.0)
    names = tuple(str(number) for number in range(1, len(sds) + 1))
    ties = np.zeros((3, 0))
    return Baseline(edges, basis, names, sds, ties, BETWEEN_EVENTS * between, ALL_BUT_FLAT)


def smooth(response: Floats, frequency: Floats, most_cells: int) -> Baseline:
    """Its mean over the events is zero, and its coefficients are in order of their effects."""
    times = _distinct_times(response)
    ties = _ties(response, frequency, times)
    low, high, entry = _untied(ties, response)
    start = max(float(entry.min()), 0.0)
    logs, weights = _event_times(low, high, frequency)
    if len(logs) < 2:
        return Baseline(np.array([start]), np.zeros((0, 1)), (), np.zeros(0), ties)
    events, levels = weights.sum(), (np.cumsum(weights) - weights / 2) / weights.sum()
    most = min(MOST_KNOTS, most_cells // CELLS_PER_KNOT, len(logs) + 1)
    count = int(min(2 + 1.2 * events ** (1 / 3), most))
    outer = max(0.5 / count, levels[0]), min(1 - 0.5 / count, levels[-1])
    knots = np.array(np.interp(np.linspace(outer[0], outer[1], count), levels, logs))
    cells = int(min(count * max(CELLS_PER_KNOT, events**0.25), most_cells))
    edges = np.append(start, _edges(logs, levels, _outside(ties, times[times > start]), cells))
    bounds = np.append(edges, times[-1])
    centres = np.log(bounds[:-1] + bounds[1:]) - np.log(2)
    cell = np.searchsorted(np.log(edges[1:]).round(_DIGITS), logs)
    basis = _whitened(centres, knots, logs, weights, cell)
    names = tuple(str(number) for number in range(1, len(basis) + 1))
    return Baseline(edges, basis, names, np.ones(len(basis)), ties)


def _edges(logs: Floats, levels: Floats, times: Floats, cells: int) -> Floats:
    """Half are at the events' quantiles, and half even in log time.

    Each moves up to a time that some row has, since the rows say nothing of the hazard in between.
    """
    shares = (np.arange(cells // 2 - 1) + _OFF_GRID) / (cells // 2 - 1)
    wanted = np.append(
        np.interp(shares, levels, logs), logs[0] + shares * (np.log(times[-1]) - logs[0])
    )
    places = np.unique(np.searchsorted(np.log(times).round(_DIGITS), wanted))
    return times[places[places < len(times) - 1]]


def _outside(ties: Floats, times: Floats) -> Floats:
    """Those within no tie's gap. Cells there would be known only by their sum, a curved ridge."""
    opened, closed = (
        np.searchsorted(np.sort(ties[1]), times),
        np.searchsorted(ties[2], times, "right"),
    )
    return times[opened <= closed]


def _whitened(
    centres: Floats, knots: Floats, logs: Floats, weights: Floats, cell: Integers
) -> Floats:
    """The basis at the cells' centres, for coefficients that are standard normal a priori."""
    spread = np.sqrt(np.cov(logs, aweights=weights, ddof=0))
    basis = np.vstack([TREND * centres / spread, STEP * _steps(centres, knots)])
    share = np.bincount(cell, weights, len(centres)) / weights.sum()
    basis -= (basis @ share)[:, None]
    turn, sizes, _ = np.linalg.svd(basis * np.sqrt(share + 1e-3 / len(share)), full_matrices=False)
    basis = turn[:, sizes > 1e-6].T @ basis
    return basis * np.where(basis[:, -1:] < 0, -1, 1)


def _steps(x: Floats, knots: Floats) -> Floats:
    """For each knot, a rise from 0 to 1 whose slope is a triangle between its two neighbours.

    These are the sums of quadratic B-splines. The outer two keep their slopes beyond the knots.
    """
    padded = np.pad(knots, 1, "edge")
    before, after = np.diff(padded[:-1])[:, None], np.diff(padded[1:])[:, None]
    rising = np.clip(x - padded[:-2, None], 0, before)
    falling = np.clip(x - knots[:, None], 0, after)
    area = rising**2 / np.fmax(before, 1e-300) + falling * (2 - falling / np.fmax(after, 1e-300))
    area[0] += 2 * np.clip(x - knots[0], -_LONGEST_TAIL * after[0], 0)
    area[-1] += 2 * np.clip(x - knots[-1], 0, _LONGEST_TAIL * before[-1])
    return area / (before + after)


def _event_times(low: Floats, high: Floats, frequency: Floats) -> tuple[Floats, Floats]:
    """Their distinct logarithms, and each one's weight."""
    low, happened = np.maximum(low, 0), np.isfinite(high)
    pairs, which = np.unique(low[happened] + 1j * high[happened], return_inverse=True)
    weights, wide = np.bincount(which, frequency[happened]), pairs.real < pairs.imag
    spread = pairs.real[wide, None] + np.outer((pairs.imag - pairs.real)[wide], _SPREAD)
    times = np.append(pairs.real[~wide], spread)
    weights = np.append(weights[~wide], np.repeat(weights[wide] / len(_SPREAD), len(_SPREAD)))
    logs, which = np.unique(np.log(times).round(_DIGITS), return_inverse=True)
    return logs, np.bincount(which, weights).astype(float)


def _distinct_times(response: Floats) -> Floats:
    """Zero, and every row's ends and entry."""
    times = np.maximum(ends(response), 0)
    return np.unique(np.append(0, times[np.isfinite(times)]))


def _ties(response: Floats, frequency: Floats, times: Floats) -> Floats:
    """Ties come of rounding, so their events lie anywhere since the last time that any row has.

    That keeps the rows' order, and corrects the slopes as Efron's (1977) method does.
    """
    low, high, entry = np.maximum(ends(response), 0)
    leaving, entering = np.searchsorted(times, low), np.searchsorted(times, entry)
    events, left = (np.bincount(leaving, frequency * w, len(times)) for w in (low == high, 1))
    at_risk = np.cumsum((left - np.bincount(entering, frequency, len(times)))[::-1])[::-1]
    at = np.flatnonzero(events[1:] >= 2) + 1
    heavy, halfway = events[at] >= HEAVY_TIE * at_risk[at], (times[at - 1] + times[at]) / 2
    since = np.where(events[at] >= VISIT, _previous_visits(times, events, at), times[at - 1])
    return np.array([times[at], *np.where(heavy, [since, times[at]], halfway)])


def _previous_visits(times: Floats, events: np.ndarray, at: Integers) -> Floats:
    """Where the gap before each of these times starts. The first is no longer than the next."""
    visits, passed = np.flatnonzero(events >= VISIT), np.cumsum(events) - events
    place = np.searchsorted(visits, at)
    by_strays = np.searchsorted(passed, passed[at] - STRAY_EVENTS * events[at], "right") - 1
    previous = np.maximum(np.append(-1, visits)[place], by_strays)
    following = np.append(times[visits], [0, 0])[place + 1]
    first = np.clip(2 * times[at] - following, 0, times[at - 1])
    return np.where(previous < 0, first, times[previous])


def _untied(ties: Floats, response: Floats) -> tuple[Floats, Floats, Floats]:
    low, high, entry = ends(response)
    if not ties.size:
        return low, high, entry
    at = np.searchsorted(ties[0, :-1], low)
    tied = (low == high) & (low == ties[0, at])
    since = np.maximum(ties[1, at], entry)
    return np.where(tied, since, low), np.where(tied, ties[2, at], high), entry
