"""Modes that heavy-tailed errors make in random effects.

A level's effects may fit any cluster or line of its rows, or stay at their prior and call all its
rows outliers. Given the rest of the model the levels are independent, so all climb at once, by EM
from elemental starts, and each mode is weighed by

    log mass = log likelihood + log prior - ½ log |precision|
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from priorwise.data.rows import Rows
from priorwise.families.base import Family
from priorwise.inference.modes.local_modes import has_heavy_errors, residuals
from priorwise.inference.posterior import Parameters
from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats, Integers

_OUTLYING = 2.5  # sigmas. Cauchy errors part two clusters that are little farther from each other
_STARTS = 8  # random ones, times the square of a level's terms
_MOST_STARTS, _MOST_STEPS, _MOST_MODES = 64, 30, 16
_DEPTH = 8.0  # nats below a level's best mode, beyond the doubt in its mass
_APART = 3.0  # sigmas in some row's fit, between two modes
_VALLEY = 0.5  # nats under the lower of two modes
_EXTREME = (3.5, 7.0, 20.0)  # robust sds, from which effects may owe their spread to outliers


class Levels(NamedTuple):
    """Some levels of one factor, given the rest of the model. Their rows come level by level."""

    family: Family
    rows: Rows
    counts: Integers  # of each level's rows
    columns: Floats  # (rows, terms)
    eta: Floats  # (..., predictors, rows), without these effects
    log_scale: Floats  # (...)
    prior: Floats  # (..., terms, terms): the precision of one level's effects

    def total(self, values: Floats, axis: int = -1) -> Floats:
        """Over each level's rows."""
        return np.add.reduceat(values, np.cumsum(self.counts) - self.counts, axis)

    def any(self, flags: Booleans) -> Booleans:
        return self.total(flags.astype(float)) > 0

    def fitted(self, effects: Floats) -> Floats:
        """Each row's part of eta, from effects (..., levels, terms)."""
        return np.vecdot(np.repeat(effects, self.counts, -2), self.columns)

    def predictors(self, effects: Floats) -> Floats:
        eta = self.eta.copy()
        eta[..., 0, :] += self.fitted(effects)
        return eta

    def log_density(self, effects: Floats) -> Floats:
        """(draws, levels)."""
        eta, rows = self.predictors(effects), self.rows
        given = eta.reshape(-1, *eta.shape[-2:]), rows.response, rows.size, np.ravel(self.log_scale)
        likelihood = self.total(self.family.evaluate(*given)[0] * rows.frequency)
        return likelihood - 0.5 * np.vecdot(effects @ self.prior, effects)

    def errors(self) -> tuple[Floats, Floats]:
        """What these effects are left to fit, and each row's sigma."""
        z, unit = residuals(self.family, self.rows, self.eta, self.log_scale[..., None])
        return z * unit, unit

    def weights(self, effects: Floats) -> Floats:
        """EM's, for one draw."""
        given = self.rows.response, self.rows.size, float(self.log_scale), False
        curvature = self.family.information(self.predictors(effects), *given)[1]
        return curvature[0, 0] * self.rows.frequency

    def precision(self, weights: Floats) -> Floats:
        weighted = self.columns * weights[:, None]
        return self.total(weighted[:, :, None] * self.columns[:, None], 0) + self.prior

    def take(self, kept: Booleans) -> Levels:
        at = np.flatnonzero(np.repeat(kept, self.counts))
        own = self.rows.take(at), self.counts[kept], self.columns[at], self.eta[..., at]
        return Levels(self.family, *own, self.log_scale, self.prior)


class EffectModes(NamedTuple):
    """Each array is (modes, levels, ...), heaviest first. A level with fewer has masses of -inf."""

    effects: Floats
    mass: Floats  # in logarithms, less the level's heaviest
    doubt: Floats  # nats by which that varies with the prior's spread, which is held still here


def effect_modes(levels: Levels, now: Floats, generator: np.random.Generator) -> EffectModes:
    """From one draw of the rest, in which the effects are `now`."""
    errors, unit = levels.errors()
    outlying = np.abs(errors - levels.fitted(now)) > _OUTLYING * unit
    ends = [_climb(levels, now, levels.weights(at)) for at in (now, 0 * now)]
    for fitted, own in _starts(levels, outlying, generator):
        ends.append(ends[0].copy())
        if own.any():
            weights = (fitted * levels.rows.frequency / unit**2)[np.repeat(own, levels.counts)]
            ends[-1][own] = _climb(levels.take(own), now[own], weights)
    return _distinct(levels, np.array(ends), unit)


def _starts(
    levels: Levels, outlying: Booleans, generator: np.random.Generator
) -> Iterator[tuple[Booleans, Booleans]]:
    """The rows that each fits, and the levels that try it."""
    counts, terms = levels.counts, levels.columns.shape[1]
    level, own = np.repeat(np.arange(len(counts)), counts), levels.any(outlying)

    def first(order: Floats, count: int) -> Booleans:
        chosen = np.empty(len(order), bool)
        places = np.arange(len(order)) - (np.cumsum(counts) - counts)[level]
        chosen[np.lexsort((order, level))] = places < count
        return chosen

    yield outlying, own
    if np.ptp(levels.columns, axis=0).any():  # a row of high leverage may be holding a slope
        centred = levels.columns - (levels.total(levels.columns, 0) / counts[:, None])[level]
        yield ~first(-np.vecdot(centred @ np.linalg.inv(levels.prior), centred), 1), counts > 1
    for number in range(min(_STARTS * terms**2, _MOST_STARTS)):
        order = generator.random(len(level)) - outlying * (number % 4 > 0)
        yield first(order, terms - (terms > 1 and number % 5 == 4)), own


def _climb(levels: Levels, effects: Floats, weights: Floats) -> Floats:
    """By EM, from the least-squares fit with these weights. Levels that have settled drop out."""
    effects, going = effects.copy(), np.arange(len(effects))
    for step in range(_MOST_STEPS):
        precision = levels.precision(weights)
        pull = levels.total(levels.columns * (weights * levels.errors()[0])[:, None], 0)
        change = np.linalg.solve(precision, pull[..., None])[..., 0] - effects[going]
        effects[going] += change
        moving = np.einsum("li,lij,lj->l", change, precision, change) > 0.01 * bool(step) - 1e-9
        if not moving.any():
            break
        if moving.mean() < 0.5:
            levels, going = levels.take(moving), going[moving]
        weights = levels.weights(effects[going])
    return effects


def _distinct(levels: Levels, ends: Floats, unit: Floats) -> EffectModes:
    """Each level's heaviest ends, of those that a valley parts from every heavier one."""
    each = np.arange(len(levels.counts))
    height = np.vstack([levels.log_density(end) for end in ends])
    volume = [np.linalg.slogdet(levels.precision(levels.weights(end)))[1] for end in ends]
    mass, strain = height - 0.5 * np.array(volume), np.vecdot(ends @ levels.prior, ends)
    doubt = np.abs(strain - strain[mass.argmax(axis=0), each]) / 6
    left = mass - mass.max(axis=0)
    left[~(left > -_DEPTH - doubt)] = -np.inf
    found: list[tuple[Floats, Floats, Floats]] = []
    while np.isfinite(left).any() and len(found) < _MOST_MODES:
        best = left.argmax(axis=0), each
        found.append((ends[best], left[best], doubt[best]))
        for end, own, level in zip(ends, left, height, strict=True):
            far = levels.any(np.abs(levels.fitted(end - ends[best])) > _APART * unit)
            if (far := far & np.isfinite(own)).any():
                way = (share * end + (1 - share) * ends[best] for share in (0.1, 0.5, 0.9))
                lowest = np.vstack([levels.log_density(at) for at in way]).min(axis=0)
                far &= lowest < np.fmin(level, height[best]) - _VALLEY
            own[~far] = -np.inf
    return EffectModes(*map(np.array, zip(*found, strict=True)))


def without_extreme_effects(model: Model, at: Parameters) -> list[Floats]:
    """Weights that leave out the rows of effects which lie far beyond the others.

    They are either true, under a wide spread, or their rows are outliers, under a narrow one.
    """
    rows = model.rows
    if rows is None or not has_heavy_errors(model.family):
        return []
    extremity = np.zeros(len(rows.size))
    for members, effects in zip(rows.groups, at.effects, strict=False):
        extremity = np.fmax(extremity, _in_robust_sds(effects)[members.level])
    for block in model.blocks:
        if block.shape.normal and not model.predictor_of[block.columns].any():
            sizes = _in_robust_sds(at.coefficients[block.columns] - block.mean)
            for column in np.flatnonzero(sizes > _EXTREME[0]):
                own = rows.matrix[:, block.columns[column]] != 0
                extremity = np.fmax(extremity, sizes[column] * own * (own.mean() < 0.5))
    sets = {left.tobytes(): left for left in extremity > np.array(_EXTREME)[:, None]}
    return [np.where(left, 1e-12, 1.0) for left in sets.values() if 0 < left.mean() < 0.5]


def _in_robust_sds(values: Floats) -> Floats:
    distance = np.abs(values - np.median(values))
    return distance / (1.48 * np.median(distance) + 1e-100)
