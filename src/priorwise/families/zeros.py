"""More or fewer zeros than a family gives: zero inflation (Lambert 1992), hurdles (Mullahy 1986).

With π = expit(ζ) for the last predictor ζ, both are a chance p₀ of a zero, times the law of the
responses that are not zero. A hurdle has p₀ = π, and zero inflation p₀ = π + (1 - π) f(0).
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed
from priorwise.families.information import definite, limited, simulated_information
from priorwise.families.levels import Levelled
from priorwise.families.roles import Role, Sides
from priorwise.families.scale_regression import ScaleRegression
from priorwise.families.starts import Start
from priorwise.families.truncated import Truncated
from priorwise.families.wrapper import (
    COLUMNS,
    HEADER,
    KERNEL,
    PREDICTORS,
    Wrapper,
    options_to_call,
)
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.foreign import call
from priorwise.numerics.pointers import BLOCK, ahead, scratch

_NOT_ZERO = "whose response is not zero"
_SEPARATED = "are all zero, or have no zeros"
_RARE = -4.0  # ζ at a start that takes the zeros as ordinary ones


@dataclass(frozen=True, repr=False)
class ExtraZeros(Wrapper):
    """A family with a further predictor, `zero`, that sets how many of its responses are zero."""

    prefix: ClassVar[str]

    def __post_init__(self) -> None:
        from priorwise.families import resolve

        object.__setattr__(self, "base", resolve(self.base))
        unfit = self.base.identity_link or isinstance(self.base, Levelled)
        if unfit or "zero" in self.base.further or self.base.predictors >= BLOCK:
            raise PriorwiseError(
                f"There is no family {self.name!r}. More zeros can be given to counts, as in "
                '"zero_inflated_poisson", and to positive amounts, as in "hurdle_lognormal".'
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(families.{self.base!r})"

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.prefix + self.base.name

    @property
    def further(self) -> tuple[str, ...]:  # type: ignore[override]
        return *self.base.further, "zero"

    @cached_property
    def positive(self) -> Family:
        """The law of a response that is not zero."""
        base = self.base
        if isinstance(base, ScaleRegression) and base.discrete:
            return replace(base, base=Truncated(base.base))
        return Truncated(base) if base.discrete else base

    @property
    @abstractmethod
    def other(self) -> Family:
        """The law that a row follows with probability 1 - π."""

    @abstractmethod
    def _chance_of_zero(self, eta: Floats, size: Floats, log_scale: float) -> tuple[Floats, Floats]:
        """log(1 - p₀) for each row, and its gradient (K, rows)."""

    def with_formulas(self, names: Collection[str]) -> Family:
        return replace(self, base=self.base.with_formulas(names))

    def atoms(self, response: Floats) -> Booleans:
        return self.base.atoms(response) | (response == 0)

    def options(self) -> Floats:
        return options_to_call(self.other)

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return (response > 0) * self.base.normaliser(self._filled(response), size, log_scale)

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        given = self._filled(response), size, frequency * (response > 0)
        return self.base.total_normaliser(*given, log_scale)

    def _filled(self, response: Floats) -> Floats:
        """With something that `base` can give in the place of each zero."""
        return response if self.discrete else np.where(response == 0, 0.5, response)

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """Fisher's on whether a row is zero, plus the positive rows' own curvature."""
        gradient = self.evaluate(eta[None], response, size, np.full(1, log_scale))[1][0]
        information = self._about_zero(eta, size, log_scale)[1]
        if (on := response > 0).any():
            given = eta[:-1, on], response[on], size[on], log_scale, at_mode
            information[:-1, :-1, on] += self.positive.information(*given)[1]
        for k, line in enumerate(information):
            line[k] = limited(line[k], gradient[k])
        return gradient, definite(information)

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        if self.base.further or type(self.base).expected_information is Family.expected_information:
            return simulated_information(self, eta, size, scale)
        share, information = self._about_zero(eta, size, np.log(scale))
        information[:-1, :-1] += share * self.positive.expected_information(eta[:-1], size, scale)
        return information

    def _about_zero(self, eta: Floats, size: Floats, log_scale: float) -> tuple[Floats, Floats]:
        """1 - p₀, and the information (K, K, rows) in whether a row is zero."""
        log_share, gradient = self._chance_of_zero(eta, size, log_scale)
        odds = np.exp(log_share) / np.fmax(-np.expm1(log_share), 1e-150)
        return np.exp(log_share), odds * gradient * gradient[:, None]

    def start(self, response: Floats, size: Floats) -> Floats:
        """Every zero is put down to π, and is otherwise like the rest of the rows."""
        eta, on = np.zeros((self.predictors, len(size))), response > 0
        if on.any():
            own = np.atleast_2d(self.base.start(response[on], size[on]))
            eta[:-1], eta[:-1, on] = own.mean(axis=1, keepdims=True), own
        eta[-1] = special.logit((np.sum(~on) + 0.5) / (len(on) + 1))
        return eta

    def row_scale(self, eta: Floats, scale: Floats) -> Floats:
        return self.base.row_scale(self.inner(eta), scale)

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        share = special.expit(-eta[..., -1, :])
        return share * self.other.mean_response(self.inner(eta), scale, size)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        share = special.expit(eta[..., -1, :])
        rest = self.other.cdf(np.maximum(value, 0), self.inner(eta), size, scale)
        return (value >= 0) * (share + (1 - share) * rest)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        drawn = self.other.sample(self.inner(eta), size, scale, generator)
        drawn = drawn if self.discrete else np.maximum(drawn, np.finfo(float).tiny)
        return np.where(generator.random(drawn.shape) < special.expit(eta[..., -1, :]), 0.0, drawn)


@routine
def _mix(
    count: int, logit: Floats, response: Floats, density: Floats, by_logit: Floats, ordinary: Floats
) -> None:
    """log f becomes log(exp(ζ) + f) - log(1 + exp(ζ)), where only a zero has the first exp(ζ)."""
    for i in range(count):
        zeta, own = logit[i], density[i]
        gap = zeta - own if response[i] == 0.0 else -np.inf
        first, second = exp(-abs(gap)), exp(-abs(zeta))
        per_both = 1.0 / ((1.0 + first) * (1.0 + second))
        per_first, per_second = per_both * (1.0 + second), per_both * (1.0 + first)
        larger, extra = (zeta, 1.0) if gap > 0.0 else (own, first)
        density[i] = larger - max(zeta, 0.0) + log((1.0 + first) * per_second)
        by_logit[i] = per_first * extra - per_second * (1.0 if zeta > 0.0 else second)
        ordinary[i] = per_first * (first if gap > 0.0 else 1.0)


@dataclass(frozen=True, repr=False)
class ZeroInflated(ExtraZeros):
    """A count is zero with probability π, and otherwise follows `base`, which can give a zero too.

    `base` is a family of counts, or its name. The formula for `zero` is for the logit of π.
    """

    prefix = "zero_inflated_"
    log_concave = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.discrete:
            raise PriorwiseError(
                f"The {self.base.name} family has no zeros of its own to add to. Use "
                f'family="{Hurdle.prefix}{self.base.name}", in which `zero` is for every zero.'
            )
        _ = self.positive  # which refuses a kernel that this one cannot work with

    @property
    def other(self) -> Family:
        return self.base

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        given = (count, eta, response, size, log_scale, ahead(options, HEADER))
        call(int(options[KERNEL]), (*given, density, slope, scale_slope))
        others = int(options[PREDICTORS])
        logit, by_logit = ahead(eta, others * count), ahead(slope, others * count)
        ordinary = scratch()  # each row's chance of being no extra zero, given its response
        for first in range(0, count, BLOCK):
            length, y, value = (
                min(BLOCK, count - first),
                ahead(response, first),
                ahead(density, first),
            )
            _mix(length, ahead(logit, first), y, value, ahead(by_logit, first), ordinary)
            for k in range(others + 1):
                own = ahead(slope, k * count + first) if k < others else ahead(scale_slope, first)
                for i in range(length):
                    product = own[i] * ordinary[i]
                    own[i] = product if ordinary[i] > 0.0 else 0.0

    def _chance_of_zero(self, eta: Floats, size: Floats, log_scale: float) -> tuple[Floats, Floats]:
        log_zero, score, _ = self.base.evaluate(
            eta[None, :-1], 0 * size, size, np.full(1, log_scale)
        )
        other = np.fmax(-np.expm1(log_zero[0]), 1e-150)
        own = -np.exp(log_zero) / other * np.nan_to_num(score[0])
        return np.log(other) + special.log_expit(-eta[-1]), np.vstack(
            [own, -special.expit(eta[-1])]
        )

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        """The zeros can be extra ones, or come of a low mean or a wide dispersion."""
        yield from super().starts(rows, log_scale, log_floor, generator)
        own = self.base.start(rows.response, rows.size)
        yield Start(np.vstack([own, np.full(len(rows.size), _RARE)]), log_scale)

    def role(self, number: int) -> Role:
        if number < self.base.predictors:
            role = self.base.role(number)
            cause = "any zero may be an extra one, and the other rows do not make up for that"
            return role._replace(plateau=role.plateau or cause * (not number))
        cause = "the likelihood levels off as extra zeros become rare"
        return Role("logit", 3.0, 5.0, separated=_SEPARATED, plateau=cause)

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        rising = np.where(response == 0, 1.0, -1.0)
        own = Sides(rising, rising)
        if number < self.base.predictors:
            own = self.base.sides(number, response, size)
        return own._replace(open=np.where(response == 0, np.nan, own.open))

    def check(self, rows: Observed, response_label: str) -> None:
        self.base.check(rows, response_label)
        if self.has_trials and rows.size.max() <= 1:
            raise PriorwiseError(
                "With one trial in each row, an extra zero cannot be told from a failure. Name "
                'the column of totals with trials=, or use family="binomial".'
            )

    def describe(self) -> str:
        return f"zero-inflated {self.base.describe()}; zero is the log odds of an extra zero"


@routine
def _positive_rows(
    first: int, end: int, count: int, eta: Floats, response: Floats, size: Floats,
    log_scale: float, options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
) -> None:  # fmt: skip
    """Call the other kernel on those of these rows that are not zero. The rest get zeros."""
    others, columns = int(options[PREDICTORS]), int(options[COLUMNS])
    places, at, values, sizes, length = scratch(), scratch(), scratch(), scratch(), 0
    for i in range(first, end):
        places[length], density[i], scale_slope[i] = i, 0.0, 0.0
        length += response[(columns + 1) * i + columns] == 0.0
    for j in range(length):
        i = int(places[j])
        sizes[j] = size[i]
        for k in range(others):
            at[k * length + j] = eta[k * count + i]
        for c in range(columns):
            values[columns * j + c] = response[(columns + 1) * i + c]
    value, by_eta, by_scale = scratch(), scratch(), scratch()
    given = (length, at, values, sizes, log_scale, ahead(options, HEADER))
    call(int(options[KERNEL]), (*given, value, by_eta, by_scale))
    for j in range(length):
        i = int(places[j])
        density[i], scale_slope[i] = value[j], by_scale[j]
        for k in range(others):
            slope[k * count + i] = by_eta[k * length + j]


@dataclass(frozen=True, repr=False)
class Hurdle(ExtraZeros):
    """A response is zero with probability π, and otherwise follows `base`, given that it is not.

    `base` is a family of counts, positive amounts or shares, or its name. The formula for `zero` is
    for the logit of π.
    """

    prefix = "hurdle_"

    def __post_init__(self) -> None:
        super().__post_init__()
        law = self.base.main
        if self.discrete and not hasattr(law, "sample_positive"):
            raise PriorwiseError(
                f"The {law.name} family has no hurdle. For more zeros than it gives, use "
                f'family="{ZeroInflated.prefix}{law.name}".'
            )

    @property
    def other(self) -> Family:
        return self.positive

    @property
    def main(self) -> Family:
        return self.positive.main

    @property
    def log_concave(self) -> bool:  # type: ignore[override]
        return self.positive.log_concave

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        others, columns = int(options[PREDICTORS]), int(options[COLUMNS])
        for i in range(others * count):
            slope[i] = 0.0
        step, rows = BLOCK // max(others, columns), (count, eta, response, size, log_scale, options)
        for first in range(0, count, step):
            _positive_rows(first, min(first + step, count), *rows, density, slope, scale_slope)
        logit, by_logit = ahead(eta, others * count), ahead(slope, others * count)
        for i in range(count):
            by_logit[i] = response[(columns + 1) * i + columns]
        for i in range(count):
            zeta, zero, small = logit[i], by_logit[i], exp(-abs(logit[i]))
            density[i] += zero * zeta - max(zeta, 0.0) - log(1.0 + small)
            by_logit[i] = zero - (1.0 if zeta > 0.0 else small) / (1.0 + small)

    def response_columns(self, response: Floats) -> Floats:
        return np.column_stack([self.base.response_columns(self._filled(response)), response == 0])

    def _chance_of_zero(self, eta: Floats, size: Floats, log_scale: float) -> tuple[Floats, Floats]:
        gradient = np.zeros(eta.shape)
        gradient[-1] = -special.expit(eta[-1])
        return special.log_expit(-eta[-1]), gradient

    def role(self, number: int) -> Role:
        if number < self.base.predictors:
            return self.positive.role(number)._replace(informing=_NOT_ZERO)
        return Role("logit", 10.0, 10.0, separated=_SEPARATED)  # as weak as a logistic fit's

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        if number < self.base.predictors:
            return Sides(
                *np.where(response == 0, np.nan, self.positive.sides(number, response, size))
            )
        return Sides(*[np.where(response == 0, 1.0, -1.0)] * 2)

    def check(self, rows: Observed, response_label: str) -> None:
        self._refuse(rows.response < 0, rows, response_label, "zero or more. Correct or drop it.")
        filled: Any = rows
        self.base.check(replace(filled, response=self._filled(rows.response)), response_label)
        if not (self.discrete or rows.response.any()):
            raise PriorwiseError(
                f"The response {response_label!r} is zero in every row, so the data say nothing "
                'of the amounts, not even their units. For the zeros alone use family="binomial".'
            )

    def describe(self) -> str:
        return f"a hurdle, then {self.base.describe()}; zero is the log odds of a zero"
