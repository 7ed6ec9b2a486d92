"""Quantiles of a new count, amount or share, from the family's distribution function.

P(y ≤ v) is a weighted sum over about 20 of eta's quantiles, evenly spaced in normal scores, and
three of the dispersion's. It takes a few such sums to find v, where drawing takes thousands.
Further predictors get five quantiles for each of those, joined to them by a normal copula.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.results.predictor import PredictorDraws
from priorwise.results.result import Result

STRATUM = 32  # errors drawn for each one that is kept
_SPACING, _REACH = 0.4, 3.7  # of the normal scores
_STEP = 0.1  # in sds: P is taken as straight between values that are this close
# Where eta's spread dwarfs the noise, P is a staircase. A step that spans this share of the tail,
# which is a little more than a normal's does, is halved down to _FINEST of itself.
_STEEP, _FINEST = 0.3, 1 / 8
_MOST_STEPS = 300
_CORRELATED_DRAWS = 1000  # that give a row's correlations
_POINTS, _SHARES = np.polynomial.hermite_e.hermegauss(5)


def shared_levels(result: Result, predictor: PredictorDraws) -> Floats:
    """A probability for each draw: evenly spaced ones, in a random order."""
    generator = np.random.default_rng(result.stream("new observations"))
    return (generator.permutation(predictor.count) + 0.5) / predictor.count


def shared_errors(result: Result, predictor: PredictorDraws, rows: Rows) -> Floats:
    """A standard error for each draw: evenly spaced order statistics of many, which vary little."""
    generator = np.random.default_rng(result.stream("new observations"))
    law, ones = result.model.family.error_law, np.ones(STRATUM * predictor.count)
    assert law is not None
    if law.further:  # its shape differs from draw to draw, but not from row to row
        return law.error_quantiles(shared_levels(result, predictor), predictor(rows, slice(1))[0])
    errors = np.sort(law.sample(0 * ones, ones, ones, generator))
    return generator.permutation(errors[STRATUM // 2 :: STRATUM])


class _Nodes(NamedTuple):
    """A quadrature rule for each row. The last axis runs over its nodes."""

    eta: Floats  # as the family takes it, with the rows first
    scale: Floats
    weight: Floats  # the same for all rows
    main: Floats  # the main predictor's quantiles at the levels
    typical: Floats  # each row's scale


class Predictive:
    """Give `interval` the quantiles of eta at `levels`, among which are the interval's own ends."""

    def __init__(self, family: Family, scale: Floats, ends: tuple[float, float]) -> None:
        self._family, self._ends = family, ends
        end = min(float(special.ndtri(ends[1])), _REACH)
        self._end_node = round(end / _SPACING)
        self._spacing = end / self._end_node if self._end_node else _SPACING
        self._middle = int(_REACH / self._spacing + 1e-9)
        self._scores = self._spacing * np.arange(-self._middle, self._middle + 1)
        self.levels: Floats = special.ndtr(self._scores)
        self._scale = scale

    def interval(self, eta: Floats, size: Floats) -> Floats:
        """The ends, of shape (rows, 2), from eta of shape (rows, levels)."""
        # The three-point Gauss-Hermite rule, or one point for a known scale.
        points, shares = ([0, -(3**0.5), 3**0.5], [4, 1, 1]) if np.ptp(self._scale) else ([0], [1])
        scales = np.quantile(self._scale, special.ndtr(points))
        at = np.repeat(eta, len(scales), axis=1)
        scale = np.broadcast_to(np.tile(scales, len(self.levels)), at.shape)
        nodes = _Nodes(at, scale, self._weights(np.array(shares)), eta, scale[:, 0])
        return np.sort(np.column_stack([self._quantile(nodes, size, side) for side in (0, 1)]))

    def correlation(self, eta: Floats) -> Floats:
        """Of each row's predictors (rows, K, draws) and, last, the scale."""
        some = slice(None, None, -(-len(self._scale) // _CORRELATED_DRAWS))
        own = TRANSFORMS[self._family.transform].unconstrain(self._scale[some])
        draws = np.concatenate([eta[..., some], np.tile(own, (len(eta), 1, 1))], axis=1)
        draws -= draws[..., :1]  # so that a constant is exactly zero
        draws -= draws.mean(axis=2, keepdims=True)
        draws /= np.linalg.norm(draws, axis=2, keepdims=True) + 1e-300
        return np.where(np.eye(draws.shape[1]), 1, (1 - 1e-9) * draws @ draws.mT)

    def joint_interval(self, eta: Floats, correlation: Floats, size: Floats) -> Floats:
        """The ends, from each predictor's quantiles (rows, K, levels) and their `correlation`."""
        family, count = self._family, len(self.levels)
        # Independent scores. Signs that alternate ever more slowly set the later ones apart.
        signs = (-1) ** (2 * np.arange(count) >> np.arange(family.predictors)[:, None])
        others = (signs[..., None] * _POINTS).reshape(len(signs), -1)
        scores = np.linalg.cholesky(correlation) @ np.vstack(
            [self._scores.repeat(len(_POINTS)), others]
        )
        place = np.clip(scores / self._spacing + self._middle, 0, count - 1 - 1e-9)
        own = np.tile(np.quantile(self._scale, self.levels), (len(eta), 1, 1))
        known = np.concatenate([eta, own], axis=1)
        low, high = (np.take_along_axis(known, place.astype(int) + step, 2) for step in (0, 1))
        at, middle = low + place % 1 * (high - low), known[..., self._middle, None]
        taken = slice(-1) if family.further else 0
        typical = family.row_scale(middle[:, taken], middle[:, -1])[:, 0]
        nodes = _Nodes(at[:, taken], at[:, -1], self._weights(_SHARES), eta[:, 0], typical)
        zero = family.cdf(np.zeros(1), nodes.eta, size[:, None], nodes.scale) @ nodes.weight
        found = np.zeros((len(eta), 2))
        for side, end in enumerate(self._ends):
            if len(rows := np.flatnonzero(zero < end)):
                some = _Nodes(
                    nodes.eta[rows], at[rows, -1], nodes.weight, eta[rows, 0], typical[rows]
                )
                found[rows, side] = self._quantile(some, size[rows], side)
        return np.sort(found)

    def _weights(self, shares: Floats) -> Floats:
        weights = np.outer(np.exp(-(self._scores**2) / 2), shares).ravel()
        return weights / weights.sum()

    def _quantile(self, nodes: _Nodes, size: Floats, side: int) -> Floats:
        family = self._family
        if family.discrete:
            guess, step = self._guess(nodes, size, side)
            unit: Floats = np.exp2(np.round(np.log2(np.maximum(step * guess, 1))))  # whole halves
            start = np.floor(guess / unit)
        elif family.share:  # steps in the log odds, since either end may be near
            unit, start = self._odds_guess(nodes, size, side)
        else:
            guess, unit = self._guess(nodes, size, side)
            start = np.floor(np.log(guess) / unit)

        def value(place: Floats, rows: Integers | slice) -> Floats:
            scaled = place * unit[rows]
            if family.share:
                return special.expit(scaled)
            return scaled if family.discrete else np.exp(np.minimum(scaled, 700))

        def below(place: Floats, rows: Integers) -> Floats:
            at = value(place, rows)
            given = np.maximum(at, 0)[:, None], nodes.eta[rows], size[rows, None], nodes.scale[rows]
            return (at >= 0) * (family.cdf(*given) * nodes.weight).sum(axis=1)

        finest = np.maximum(family.discrete / unit, _FINEST)
        found = value(_crossing(below, start, self._ends[side], finest), slice(None))
        if family.share:  # the ends themselves come only of rounding
            return np.clip(found, np.finfo(float).tiny, np.nextafter(1.0, 0.0))
        if family.has_trials:
            found = np.minimum(found, size)
        return np.maximum(np.ceil(found), 0) if family.discrete else found

    def _odds_guess(self, nodes: _Nodes, size: Floats, side: int) -> tuple[Floats, Floats]:
        """For a share: a step in its log odds, and a first place in such steps."""
        family = self._family.main
        mean = family.mean(nodes.main[:, self._middle : self._middle + 2]).clip(1e-150, 1 - 1e-15)
        centre, (odds, near) = mean[:, 0], special.logit(mean).T
        noise = np.sqrt(family.variance(centre, size, nodes.typical)) / (centre - centre**2)
        sd = np.clip(np.hypot(noise, (near - odds) / self._spacing), 1e-12, 1)
        return _STEP * sd, np.floor((odds / sd + special.ndtri(self._ends[side])) / _STEP)

    def _guess(self, nodes: _Nodes, size: Floats, side: int) -> tuple[Floats, Floats]:
        """A first value, and a step relative to it. The two sources of spread add in squares."""
        family, sign = self._family.main, 2 * side - 1
        places = self._middle + np.array([0, sign * self._end_node, sign])
        trials = size[:, None] if self._family.has_trials else 1
        mean = np.clip(family.mean(nodes.main[:, places]) * trials, 1e-150, 1e150)
        centre, (far, near) = mean[:, 0], np.log(mean[:, 1:] / mean[:, :1]).T
        relative = np.maximum(family.variance(centre, size, nodes.typical), 0) / centre**2
        relative = np.clip(relative, 1e-24, 100)
        noise = np.log(relative * special.gammaincinv(1 / relative, self._ends[side]) + 1e-100)
        guess = centre * np.exp(sign * np.minimum(np.hypot(noise, far), 300))
        if self._family.has_trials:
            guess = np.minimum(guess, size)
        return guess, _STEP * np.minimum(np.hypot(relative**0.5, near / self._spacing), 1)


def _crossing(
    rising: Callable[[Floats, Integers], Floats], start: Floats, level: float, finest: Floats
) -> Floats:
    """Where each row's function reaches a level, if it is straight between whole numbers.

    Steps double until they pass the place, and then halve: to 1, or to `finest` if it is steep.
    """
    places = np.full((2, len(start)), [[-np.inf], [np.inf]])
    heights = np.full_like(places, [[0.0], [1.0]])
    rows, place = np.arange(len(start)), start
    for attempt in range(_MOST_STEPS):
        height = rising(place, rows)
        side = (height >= level).astype(int)
        places[side, rows], heights[side, rows] = place, height
        steep = heights[1, rows] - heights[0, rows] > _STEEP * min(level, 1 - level)
        rows = rows[places[1, rows] - places[0, rows] > np.where(steep, finest[rows], 1)]
        if not len(rows):
            break
        (low, high), stride = places[:, rows], 2.0**attempt
        place = np.where(high - low > 1, np.floor((low + high) / 2), (low + high) / 2)
        place = np.where(
            np.isinf(high), low + stride, np.where(np.isinf(low), high - stride, place)
        )
    return places[0] + (level - heights[0]) / (heights[1] - heights[0]) * (places[1] - places[0])
