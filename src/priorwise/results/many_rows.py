"""Predictions for a long table, from the first four cumulants of each row's linear predictor.

A row takes this route only if those cumulants are near a normal law's. Some rows are then checked
against the draws themselves, and if one is off, all that share its groups are left to the draws.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from priorwise.data.rows import GroupRows, Rows
from priorwise.families.base import Family
from priorwise.families.censoring import is_timed
from priorwise.numerics.arrays import Booleans, Floats, Integers, distinct_rows
from priorwise.numerics.slices import slices
from priorwise.results.amount import Logarithm
from priorwise.results.cumulants import Combinations, Cumulants
from priorwise.results.predictive import Predictive, shared_errors
from priorwise.results.predictor import PredictorDraws, as_one_new_group
from priorwise.results.result import Result

FEWEST_ROWS = 10_000  # a shorter table takes about a second from the draws
FEWEST_ALIKE = 100  # rows of the same groups, which repay their own moments and their own check
MOST_TERMS = 48  # a row costs their fourth power, and past this nearly as much as its draws
FARTHEST_TAIL = 0.0049  # of an interval. Beyond it, higher cumulants matter
# Up to these, the ends of a gamma, log-gamma, lognormal or Student law's 95% interval are right to
# 0.012 sd. The Monte Carlo error of 4,000 independent draws is 0.042 sd.
MOST_SKEWNESS, MOST_KURTOSIS = 0.5, 0.5
MOST_VARIATION = 0.5  # a mean's sd, over its distance from the end of its range
MOST_COUPLING = 0.04  # the skewness that a new observation gets from eta's dependence on sigma
# In Monte Carlo errors: of the share of draws beyond an end, at worst; and of a mean or its sd.
TAIL_TOLERANCE, MOMENT_TOLERANCE = 3.0, 0.5
_CHECKED = 64  # evenly spaced rows, or one in 50; the extreme ones are checked besides
_ROUNDING = 64  # new counts are worked out once for rows alike to one part in this of their sd
_AT_ONCE = 2**14


def from_cumulants(
    result: Result,
    rows: Rows,
    ends: tuple[float, float],
    new: bool,
    amount: Logarithm | None = None,
) -> Floats:
    """The columns of `row_intervals`, or without `new` its first four. NaN marks a row left over.

    With an `amount`, those four are of its mean, under Gaussian errors.
    """
    rows, predictor = as_one_new_group(rows), PredictorDraws(result)
    table, family = np.full((6 if new else 4, len(rows.size)), np.nan), result.model.family
    check, law = result.posterior.convergence, None
    effective = check.effective_draws if check else np.inf
    mean = _Mean(family, predictor, amount, ends, np.clip(effective / predictor.count, 1 / 4, 1))
    if family.error_law and new:
        law = _NoisyQuantile(predictor.scale * shared_errors(result, predictor, rows), ends[1])
    for at in _alike(rows):
        own = rows if isinstance(at, slice) else rows.take(at)
        weights, draws = mean.terms(own)
        combinations = Combinations(draws)
        eta = combinations(weights)
        eta = eta._replace(mean=eta.mean + own.offset)
        found = np.empty((len(table), len(own.size)))
        for part in slices(len(own.size), _AT_ONCE):
            found[:4, part] = mean.describe(eta.take(part))
        near = mean.is_near_normal(eta, found)
        if law is not None:
            coupling = combinations.covariances(predictor.scale / predictor.scale.mean()) @ weights
            near &= law.fill(found, eta, own.size, coupling)
        if not near.any():
            continue
        checked = _to_check(own, eta, np.flatnonzero(near))
        if mean.agrees(own.take(checked), found[:, checked, None], law):
            if new and law is None:
                found[4:, near] = _new_responses(mean, eta, own.size, found, near)
            found[:, ~near] = np.nan
            table[:, at] = found
    return table.T


def suits(result: Result, rows: Rows, ends: tuple[float, float]) -> bool:
    """Whether the table is long, and its mean follows from one predictor that has few terms."""
    model, family = result.model, result.model.family
    linked = family.error_law is not None or (family.mean_is_linked and family.has_quantiles)
    return (
        len(rows.size) >= FEWEST_ROWS
        and ends[0] >= FARTHEST_TAIL
        and rows.matrix.shape[1] + len(rows.groups) <= MOST_TERMS
        and model.single
        and linked
        and not (is_timed(family) or model.curves)
    )


@dataclass(frozen=True, eq=False)
class _Mean:
    """The mean response, as a rising function of one linear combination of the draws."""

    family: Family
    predictor: PredictorDraws
    amount: Logarithm | None
    ends: tuple[float, float]
    efficiency: float  # effective draws for each draw

    def link(self, eta: Floats) -> Floats:
        return self.amount(eta) if self.amount else self.family.mean(eta)

    @property
    def is_linear(self) -> bool:
        return self.family.identity_link and not self.amount

    @property
    def lift(self) -> Floats:
        """What the errors add to an amount's combination, in a row of size 1."""
        return self.predictor.scale**2 / (2 * self.amount.slope) if self.amount else np.zeros(1)

    def terms(self, rows: Rows) -> tuple[Floats, Floats]:
        """Its weights (terms, rows) and draws (draws, terms), for rows of the same groups."""
        width, count = rows.matrix.shape[1], rows.matrix.shape[1] + len(rows.groups)
        unit, first = np.eye(count), rows.take(np.zeros(count, np.int64))
        groups = tuple(map(GroupRows, (group.level for group in first.groups), unit[width:]))
        first = replace(first, matrix=unit[:, :width], offset=np.zeros(count), groups=groups)
        values, draws = [group.value for group in rows.groups], self.predictor(first, slice(None))
        if self.amount:
            values, draws = [*values, 1 / rows.size], np.vstack([draws, self.lift])
        return np.vstack([rows.matrix.T, *values]) if values else rows.matrix.T, draws.T

    def describe(self, eta: Cumulants) -> Floats:
        """Its mean, sd and interval: (4, rows)."""
        mean, sd, count = eta.mean, eta.sd, self.predictor.count
        with np.errstate(all="ignore"):  # as in a row that is far from normal, and is left over
            if not self.is_linear:
                nodes, weights = eta.quadrature()
                values = self.link(nodes)
                values -= (centre := values[len(values) // 2].copy())
                weights *= values
                shift = weights.sum(axis=0)
                mean, sd = centre + shift, np.sqrt(np.vecdot(weights.T, values.T) - shift**2)
            interval = [self.link(eta.quantile(end)) for end in self.ends]
        return np.array([mean, sd * (count / (count - 1)) ** 0.5, *interval])

    def is_near_normal(self, eta: Cumulants, found: Floats) -> Booleans:
        near = (np.abs(eta.skewness) <= MOST_SKEWNESS) & (np.abs(eta.kurtosis) <= MOST_KURTOSIS)
        if self.is_linear:
            return near
        if self.amount:  # whose sd over its mean is nearly that of its logarithm
            return near & (eta.sd <= MOST_VARIATION * self.amount.slope) & np.isfinite(found[1])
        bounded = self.family.has_trials or self.family.share
        room = np.minimum(found[0], 1 - found[0]) if bounded else found[0]
        return near & (found[1] <= MOST_VARIATION * room) & (eta.sd <= 1) & np.isfinite(found[1])

    def agrees(self, rows: Rows, found: Floats, law: _NoisyQuantile | None) -> bool:
        """Whether figures (columns, rows, 1) are those of the rows' draws, within tolerance."""
        size, effective = rows.size[:, None], self.efficiency * self.predictor.count
        means = self.link(self.predictor(rows, slice(None)) + self.lift / size.clip(1e-300))
        moments = np.array([means.mean(axis=1), means.std(axis=1, ddof=1)])[..., None]
        errors = found[1] / np.sqrt(effective * np.array([1, 2]))[:, None, None]
        slack = 1e-13 * np.abs(found[0])  # for rounding
        if not np.all(np.abs(moments - found[:2]) <= MOMENT_TOLERANCE * errors + slack):
            return False
        tails = [(means, found[2:4])]
        tails += [(means + law.noise / np.sqrt(size), found[4:])] if law else []
        allowed = TAIL_TOLERANCE * np.sqrt(self.ends[0] * self.ends[1] / effective)
        return all(
            (draws < end - slack).mean(axis=1).max() <= level + allowed
            and (draws <= end + slack).mean(axis=1).min() >= level - allowed
            for draws, interval in tails
            for end, level in zip(interval, self.ends, strict=True)
        )


def _alike(rows: Rows) -> Iterator[Integers | slice]:
    """The large sets of rows that have the same level in every group term."""
    if not rows.groups:
        yield slice(None)
        return
    codes = distinct_rows(np.column_stack([group.level for group in rows.groups]))[1]
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    yield from (part for part in parts if len(part) >= FEWEST_ALIKE)


class _NoisyQuantile:
    """The upper end of a normal eta plus symmetric noise, tabulated by the ratio of their sizes."""

    def __init__(self, noise: Floats, level: float) -> None:
        from scipy.optimize import brentq

        self.noise, self._score = noise, special.ndtri(level)
        self._unit = np.quantile(np.abs(noise), 0.68)
        self._angles, standard = np.linspace(0.01, np.pi / 2, 25), noise / self._unit
        reach = 5 + np.quantile(np.abs(standard), level)

        def excess(value: float, angle: float) -> float:
            scores = (value + np.outer([-1, 1], standard) * np.cos(angle)) / np.sin(angle)
            return special.ndtr(scores).mean() - level

        self._ends = [brentq(excess, -1, reach, (angle,), xtol=1e-4) for angle in self._angles]

    def fill(self, found: Floats, eta: Cumulants, size: Floats, coupling: Floats) -> Booleans:
        """Write the last two rows, and say where they hold. `coupling` is cov(eta, log sigma)."""
        noise = self._unit / np.sqrt(size)
        total = np.hypot(eta.sd, noise)
        share = eta.sd / total
        half = total * np.interp(np.arcsin(share), self._angles, self._ends)
        for side, sign in enumerate((-1, 1)):  # eta's own departure from the normal law fades
            departure = found[2 + side] - eta.mean - sign * self._score * eta.sd
            found[4 + side] = eta.mean + sign * half + departure * share**2
        return 6 * np.abs(coupling) / total * (1 - share**2) <= MOST_COUPLING


def _to_check(rows: Rows, eta: Cumulants, near: Integers) -> Integers:
    """Some evenly spaced rows, and the extremes of each cumulant and column, as of a rare level."""
    spaced = near[:: max(len(near) // _CHECKED, 50)]
    whole = len(near) == len(rows.size)
    values = [*eta[1:], *rows.matrix.T] if len(near) >= FEWEST_ROWS / 10 else eta[1:]
    own = (each if whole else each[near] for each in values)
    return np.union1d(spaced, near[[at for each in own for at in (each.argmin(), each.argmax())]])


def _new_responses(
    of: _Mean, eta: Cumulants, size: Floats, found: Floats, near: Booleans
) -> Floats:
    """The ends (2, near rows), from the family's distribution function."""
    family, predictor, ends = of.family, of.predictor, of.ends
    interval = (1 - found[0, near] < np.array(ends)[:, None]).astype(float)  # for one trial
    drawn = near & ((size != 1) | (not family.has_trials))
    if not drawn.any():
        return interval
    eta, size, (mean, sd) = eta.take(drawn), size[drawn], found[:2, drawn]
    trials = np.maximum(size, 1) if family.has_trials else 1
    typical = np.asarray(np.median(predictor.scale))
    noise = np.sqrt(family.variance(mean * trials, size, typical)) / trials
    with np.errstate(all="ignore"):  # the sd of a new response, in eta's units
        total = np.nan_to_num(eta.sd * np.hypot(1, noise / sd)).clip(1e-12, 1)
    step = np.exp2(np.floor(np.log2(total / _ROUNDING)))
    units = step, step / 2, step / (eta.sd + step), 4 * step / (eta.sd + step)
    places = [np.rint(each / unit) for each, unit in zip(eta, units, strict=True)]
    first, codes = distinct_rows(np.column_stack([size, step, *places]))
    rounded = Cumulants(*((each * unit)[first] for each, unit in zip(places, units, strict=True)))
    law = Predictive(family, predictor.scale, ends)
    nodes = np.maximum.accumulate([rounded.quantile(level) for level in law.levels]).T
    parts = [law.interval(nodes[at], size[first[at]]) for at in slices(len(first), _AT_ONCE)]
    interval[:, drawn[near]] = np.concatenate(parts)[codes].T
    return interval
