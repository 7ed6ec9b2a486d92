"""Priors that shrink coefficients towards zero.

Each describes b = β × (its column's standard deviation) / sigma, which has no units. In a family
without a sigma, leave that out.
"""

from __future__ import annotations

import math
from dataclasses import field, replace
from typing import Any, ClassVar, Literal

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import Prior, Spread, prior
from priorwise.priors.joint import Columns, Joint, Part, Tuning, as_scale, setting
from priorwise.priors.shapes import DoubleParetoShape, HorseshoeShape, LaplaceShape
from priorwise.priors.spreads import HalfCauchy

_RULES = ("cv", "empirical_bayes")


@prior
class Shrinkage(Joint):
    """Columns get unit standard deviation (True), unit length ("length") or no scaling (False)."""

    standardize: bool | Literal["length"] = field(default=True, kw_only=True)
    _dilution: ClassVar[float] = 0.5  # p^-0.5 keeps the sum of p variances near one

    def __post_init__(self) -> None:
        if not (isinstance(self.standardize, str) and self.standardize == "length"):
            what = f"Unless it is 'length', {type(self).__name__}'s standardize"
            object.__setattr__(self, "standardize", checks.flag(self.standardize, what))

    def _root(self, columns: Columns) -> Floats:
        if self.standardize == "length":
            return columns.sd * math.sqrt(max(columns.count - 1, 1))
        return columns.sd if self.standardize else np.ones_like(columns.sd)

    def _tuning(
        self, name: str, value: Spread | float | None, power: float, columns: Columns
    ) -> Tuning:
        """With no value, the scale is half-Cauchy, with a median of 1 on standardised columns.

        With more columns than rows that would favour a perfect fit, so the median falls with them.
        """
        if value is not None:
            return Tuning(name, as_scale(value, power), power)
        median = np.exp(np.mean(np.log(self._root(columns) / columns.sd)))
        if len(columns.sd) > columns.count:
            median /= len(columns.sd) ** self._dilution
        return Tuning(name, HalfCauchy(median), power, default=True)


@prior
class Ridge(Shrinkage):
    """b ~ N(0, 1/penalty).

    `penalty` is a number, one for each column, a prior to learn it under, "cv" or
    "empirical_bayes". With `each`, every column learns a penalty of its own.
    """

    penalty: Any = None
    each: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("penalty", _ridge_penalty)
        self._check("each", checks.flag)
        if self.each and not isinstance(self.penalty, Spread | None):
            raise PriorwiseError(
                "Ridge(each=True) learns a penalty for each column, so its penalty must be a "
                "prior or be left out. To fix them, give a list of penalties without `each`."
            )

    def parts(self, columns: Columns) -> list[Part]:
        root = self._root(columns)
        if isinstance(self.penalty, tuple):
            return [Part(root * np.sqrt(columns.spread_out(self.penalty, "Ridge's penalty")))]
        rule = self.penalty if isinstance(self.penalty, str) else None
        tuning = self._tuning("penalty", None if rule else self.penalty, -2, columns)
        if self.each:
            return [Part(root[[place]], tuning=tuning, only=place) for place in range(len(root))]
        return [Part(root, tuning=replace(tuning, rule=rule, default=self.penalty is None))]


def _ridge_penalty(value: Any, what: str) -> Any:
    if isinstance(value, str):
        if value not in _RULES:
            raise PriorwiseError(
                f"{what} can be chosen by 'cv' or 'empirical_bayes', not {value[:50]!r}."
                + checks.suggestion(value, _RULES)
            )
        return value
    if not isinstance(value, Prior | None):
        value = checks.numbers(value, what)
    if isinstance(value, tuple):
        return tuple(checks.positive(entry, what) for entry in value)
    return setting(value, what)


@prior
class Lasso(Shrinkage):
    """p(b) = (penalty/2) exp(-penalty |b|), the Bayesian lasso of Park and Casella.

    `penalty` is a number or a prior. Theirs is `Gamma(shape, rate, squared=True)`.
    """

    penalty: Spread | float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("penalty", setting)

    def parts(self, columns: Columns) -> list[Part]:
        tuning = self._tuning("penalty", self.penalty, -1, columns)
        return [Part(self._root(columns), shape=LaplaceShape(), tuning=tuning)]


@prior
class DoublePareto(Shrinkage):
    """p(b) = shape/(2 rate) × (1 + |b|/rate)^-(shape + 1).

    It is a lasso in which each column's penalty is Gamma(shape, rate). `rate` may be a prior.
    """

    shape: float = 1
    rate: Spread | float | None = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("shape", checks.number, 0, 1e6)  # by then it is a lasso
        self._check("rate", setting)

    def parts(self, columns: Columns) -> list[Part]:
        tuning = self._tuning("rate", self.rate, 1, columns)
        return [Part(self._root(columns), shape=DoubleParetoShape(self.shape), tuning=tuning)]


@prior
class Horseshoe(Shrinkage):
    """b ~ N(0, scale² λ²), with a half-Cauchy λ for each column. `scale` is a number or a prior.

    A slab caps the standard deviation: the variance becomes 1 / (1/(scale λ)² + 1/slab²).
    """

    scale: Spread | float | None = None
    slab: float | None = None
    _dilution: ClassVar[float] = 1.0  # 1/p expects about one large coefficient

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("scale", setting)
        if self.slab is not None:
            self._check("slab", checks.positive)

    def parts(self, columns: Columns) -> list[Part]:
        tuning = self._tuning("global_scale", self.scale, 1, columns)
        return [Part(self._root(columns), shape=HorseshoeShape(self.slab), tuning=tuning)]
