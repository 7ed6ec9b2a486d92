"""Unordered categories: the multinomial logit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from priorwise.families.base import Family
from priorwise.families.binomial import Binomial
from priorwise.families.information import LONGEST_STEP
from priorwise.families.levels import Levelled, listed_levels
from priorwise.families.roles import Role, Sides
from priorwise.numerics.arrays import Floats
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.pointers import ahead

_RIDGE = 1e-10  # on each row's curvature, which is singular if every level has a predictor


@dataclass(frozen=True)
class Categorical(Levelled):
    """P(y = k) is in proportion to exp(eta[k]). Slopes are log odds against the first level.

    `levels` lists them, and so picks the first. That level has no coefficients. But it has group
    effects and smooths like the others, as a last predictor, or it would matter which is first.
    """

    levels: tuple[Any, ...] = ()
    formulas: int = field(default=1, kw_only=True, repr=False)  # its predictors, in a model

    name = "categorical"
    ordered = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", listed_levels(self.levels))

    @property
    def further(self) -> tuple[str, ...]:  # type: ignore[override]
        """By number, since a level may be called sigma or zero."""
        return tuple(f"level {k}" for k in range(2, self.formulas + 1))

    @property
    def ratios(self) -> tuple[str | None, ...]:  # type: ignore[override]
        return ("odds ratio",) * self.formulas

    @property
    def main(self) -> Family:
        return Binomial()

    @property
    def level_of(self) -> list[int]:
        """Each predictor's."""
        return [(k + 1) % len(self.levels) for k in range(self.formulas)]

    def with_levels(self, levels: tuple[str, ...], formulas: int) -> Categorical:
        return Categorical(levels, formulas=formulas)

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        levels, predictors = int(options[0]), int(options[1])
        first, top, total = -np.inf if predictors == levels else 0.0, density, scale_slope
        for i in range(count):
            top[i] = first
        for k in range(predictors):
            own = ahead(eta, k * count)
            for i in range(count):
                top[i] = own[i] if own[i] > top[i] else top[i]
        for i in range(count):
            total[i] = exp(first - top[i])
        for k in range(predictors):
            own, odds = ahead(eta, k * count), ahead(slope, k * count)
            for i in range(count):
                odds[i] = exp(own[i] - top[i])
                total[i] += odds[i]
        for i in range(count):
            density[i] = -top[i] - log(total[i])
        for k in range(predictors):
            own, odds, level = ahead(eta, k * count), ahead(slope, k * count), (k + 1) % levels
            for i in range(count):
                observed = 1.0 if response[i] == level else 0.0
                density[i] += observed * own[i]
                odds[i] = observed - odds[i] / total[i]
        for i in range(count):
            scale_slope[i] = 0.0

    def options(self) -> Floats:
        return np.array([len(self.levels), self.predictors], float)

    def probabilities(self, eta: Floats) -> Floats:
        return self._softmax(eta if self.further else eta[..., None, :])

    def start(self, response: Floats, size: Floats) -> Floats:
        eta = np.log(len(self.levels) + 1) * self._observed(response)
        eta = (eta if 0 in self.level_of else eta - eta[0])[self.level_of]
        return eta if self.further else eta[0]

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """An unlikely response counts as a little likelier, or a Newton step would be endless."""
        chances, observed = self._softmax(eta), self._observed(response)
        raised = np.fmax(chances, observed / LONGEST_STEP)
        return (observed - chances)[self.level_of], self._covariance(raised / raised.sum(axis=0))

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        return self._covariance(self._softmax(eta))

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        side = np.where(response == self.level_of[number], 1.0, -1.0)
        return Sides(side, side)

    def role(self, number: int) -> Role:
        return Role(separated="never have some level")

    def describe(self) -> str:
        return (
            f"categorical, with log odds against {self.levels[0] if self.levels else 'one level'}"
        )

    def _observed(self, response: Floats) -> Floats:
        return 1.0 * (np.arange(len(self.levels))[:, None] == response)

    def _softmax(self, eta: Floats) -> Floats:
        every = np.zeros((*eta.shape[:-2], len(self.levels), eta.shape[-1]))
        every[..., self.level_of, :] = eta
        return special.softmax(every, axis=-2)

    def _covariance(self, chances: Floats) -> Floats:
        """Of the indicators of the predictors' levels, (K, K, rows)."""
        own = chances[self.level_of]
        return np.eye(len(own))[..., None] * (own + _RIDGE) - own[:, None] * own
