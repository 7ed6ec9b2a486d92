"""Zellner's g-prior, β ~ N(mean, g sigma² (X'X)⁻¹), and its mixtures over g."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import Spread, prior
from priorwise.priors.joint import Columns, Joint, Part, Tuning, as_scale, setting
from priorwise.priors.spreads import InverseGamma, Lomax


class Zellner(Joint):
    """A g-prior. Its kinds differ in what they say of g."""

    @abstractmethod
    def scale_prior(self, n: float) -> Spread | float:
        """The prior on √g, or its value, when there are n rows."""

    def parts(self, columns: Columns) -> list[Part]:
        self._require_sigma(columns)
        tuning = Tuning("g", self.scale_prior(columns.count), power=2)
        return [Part(columns.information_root(self), self._mean(columns), tuning=tuning)]

    def _mean(self, columns: Columns) -> Floats | float:
        return 0.0


@prior
class GPrior(Zellner):
    """g is the number of rows, unless it is given as a number or as a prior on g."""

    g: Spread | float | None = None
    mean: Any = 0

    def __post_init__(self) -> None:
        self._check("g", setting)
        self._check("mean", checks.numbers)

    def scale_prior(self, n: float) -> Spread | float:
        return math.sqrt(n) if self.g is None else as_scale(self.g, 2)

    def _mean(self, columns: Columns) -> Floats:
        return columns.spread_out(self.mean, "GPrior's mean")


@prior
class ZellnerSiow(Zellner):
    """g ~ InverseGamma(1/2, n scale²/2), which makes the coefficients multivariate Cauchy."""

    scale: float = 1

    def __post_init__(self) -> None:
        self._check("scale", checks.number, 1e-40, 1e40)

    def scale_prior(self, n: float) -> Spread:
        return InverseGamma(0.5, n * self.scale**2 / 2)


@prior
class HyperG(Zellner):
    """p(g) = (a - 2)/2 × (1 + g)^(-a/2), for a > 2."""

    a: float = 3

    def __post_init__(self) -> None:
        self._check("a", checks.number, 2)

    def scale_prior(self, n: float) -> Spread:
        return Lomax(self.a / 2 - 1, 1).on_power(2)


@prior
class HyperGN(HyperG):
    """p(g) = (a - 2)/(2n) × (1 + g/n)^(-a/2), for a > 2."""

    def scale_prior(self, n: float) -> Spread:
        return Lomax(self.a / 2 - 1, n).on_power(2)
