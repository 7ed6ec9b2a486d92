"""Draws made under some beliefs about a quantity t, weighed to stand for other beliefs.

Even weights prove little: they look their best when the new belief's mode lies where no draw does.
So the weights are also judged on a grid that holds every belief's core, against the density of t
without the beliefs. Beyond its draws that density is continued with a heavy and a light tail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from priorwise.model.model import Model
from priorwise.model.streamed import on_sample
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.priors.base import Belief
from priorwise.priors.leaves import leaves_of

FEWEST_EFFECTIVE = 800  # draws, by the weights' evenness
_WORSE = 1.5  # the ratio of a reweighting's error to a refit's that is put up with
_SEEN = 10  # draws that a region must expect, if it held all the new mass, to count as seen
_TAIL = 0.025  # the share of draws on each side that sets how the density is continued
_STEPS = np.sinh(np.linspace(-7, 7, 113))


@dataclass(frozen=True, eq=False)
class Sample:
    """What a curve needs of one posterior's draws."""

    beliefs: tuple[Belief, ...]  # on t, under which they were drawn
    t: Floats
    sigma: Floats
    values: Floats  # (reported quantities, draws)
    holds: Booleans | None  # the event
    converged: bool

    @cached_property
    def log_prior(self) -> Floats:
        return log_beliefs(self.beliefs, self.t, self.sigma)

    @cached_property
    def order(self) -> Integers:
        return np.argsort(self.values, axis=1)

    @cached_property
    def typical_sigma(self) -> Floats:
        return np.median(self.sigma, keepdims=True)

    def describe(self, weights: Floats, levels: Sequence[float]) -> Floats:
        """For each quantity: its mean, its sd and these quantiles."""
        rows = []
        for values, order in zip(self.values, self.order, strict=True):
            mean, ordered = weights @ values, weights[order]
            quantiles = np.interp(levels, np.cumsum(ordered) - ordered / 2, values[order])
            rows.append([mean, np.sqrt(weights @ (values - mean) ** 2), *quantiles])
        return np.array(rows)


@dataclass(frozen=True, eq=False)
class Weighing:
    """Weights that sum to one."""

    sample: Sample
    weights: Floats
    extrapolated: bool = False  # whether trust in them rests on the continued tails

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))


def log_beliefs(beliefs: Sequence[Belief], t: Floats, sigma: Floats) -> Floats:
    """All that these beliefs add to the log posterior, but for constants."""
    total = np.zeros_like(t)
    for belief in beliefs:
        z = (t - belief.loc) / belief.scale
        total += belief.shape.log_density(z / sigma if belief.per_sigma else z)
        if belief.per_sigma and not belief.correct_trace:
            total -= np.log(sigma)
    return total


def is_log_concave(model: Model, key: str) -> bool:
    """Whether the posterior without this key's beliefs is, given its scales."""
    shapes = [site.belief.shape for site in model.sites if site.key != key]
    shapes += [block.shape for block in model.blocks]
    return model.family.log_concave and all(shape.normal for shape in shapes)


def _tail_df(model: Model) -> float:
    """A quantity's density is taken to fall at least as fast as Student's with this many."""
    limits = [1000.0, *(len(group.levels) - 2 for group in model.groups)]
    if model.approximation is not None:
        limits.append(model.approximation.df)
    elif model.hyperparameters[0].varies:  # an unknown scale thickens the tails
        rows, triangle = on_sample(model).rows, model.triangle
        count = triangle.count if triangle else rows.frequency.sum() if rows else 0.0
        limits.append(count - len(model.names))
    return max(min(limits), 1.0)


class Judge:
    """Decides whether a sample can stand for new beliefs, given draws of t that had none."""

    def __init__(self, model: Model, t: Floats, refit_draws: int) -> None:
        levels = special.ndtr(np.linspace(1, -1, 14) * special.ndtri(_TAIL))
        self.knots = np.quantile(t, levels)
        self.middles = (self.knots[1:] + self.knots[:-1]) / 2
        self.log_heights = np.log(np.diff(levels) / np.diff(self.knots))
        beyond = self.knots[0] - t, t - self.knots[-1]
        self.excess = np.array([side[side > 0].mean() for side in beyond])
        self.centre, self.width = self.knots[[0, -1]].mean(), np.ptp(self.knots) / 4
        self.df, self.refit_draws = _tail_df(model), refit_draws

    def weigh(self, sample: Sample, beliefs: Sequence[Belief]) -> Weighing | None:
        """Weights for the sample, or None if they would be much worse than a refit."""
        log_weight = log_beliefs(beliefs, sample.t, sample.sigma) - sample.log_prior
        top = log_weight.max()
        weights = np.exp(log_weight - top)
        total = weights.sum()
        if not total**2 >= FEWEST_EFFECTIVE * (weights @ weights):
            return None
        sigma = sample.typical_sigma
        cores = [
            part.loc + part.scale * sigma**part.per_sigma * _STEPS
            for belief in (*beliefs, *sample.beliefs)
            for _, part, _ in leaves_of(belief)
        ]
        grid = np.unique(np.concatenate([self.centre + self.width * _STEPS, *cores]))
        log_new = log_beliefs(beliefs, grid, sigma)
        # The share of all the weight that a draw at each point would take.
        log_share = log_new - log_beliefs(sample.beliefs, grid, sigma) - top - np.log(total)
        share = np.exp(np.minimum(log_share, 0))
        unseen = share > 1 / _SEEN
        for log_density in self._log_densities(grid):
            mass = special.softmax(log_density + log_new + np.log(np.gradient(grid)))
            squares = (grid - mass @ grid) ** 2
            influence = 1 + np.minimum(squares / (mass @ squares), 100) / 2  # on the mean and sd
            noise = np.sqrt(mass @ (influence**2 * share * ~unseen))
            refit = np.sqrt(mass @ influence**2 / self.refit_draws)
            if not noise + mass @ (influence * unseen) <= _WORSE * refit:
                return None
        return Weighing(sample, weights / total, bool(share.max() > 0.1 / _SEEN))

    def _log_densities(self, grid: Floats) -> tuple[Floats, Floats]:
        above = grid > self.centre
        excess = self.excess[above.astype(int)]
        x = np.where(above, grid - self.knots[-1], self.knots[0] - grid).clip(0) / excess
        inner, edge = np.interp(grid, self.middles, self.log_heights), np.log(_TAIL / excess)
        heavy, light = -(self.df + 1) * np.log1p(x / self.df), -x - x**2 / 4
        return np.where(x > 0, edge + heavy, inner), np.where(x > 0, edge + light, inner)
