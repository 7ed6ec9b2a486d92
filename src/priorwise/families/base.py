"""What the engine asks of a likelihood. It never asks for a family's name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.families.information import (
    CHUNK,
    ancillary_information,
    location_information,
    observed_information,
    simulated_information,
)
from priorwise.families.roles import Role, Sides
from priorwise.families.starts import Start, high_breakdown, without_leverage
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.rows import Likelihood, address_of, evaluate_rows, plain
from priorwise.numerics.transforms import TRANSFORMS
from priorwise.priors.base import Spread, check_call

_FARTHEST_SCORE = 8.0  # a probability nearer to 1 than this normal score's is lost to rounding


class Observed(Protocol):
    """What a family reads of a table's rows."""

    @property
    def matrix(self) -> Floats: ...

    @property
    def response(self) -> Floats: ...

    @property
    def offset(self) -> Floats: ...

    @property
    def size(self) -> Floats: ...

    @property
    def frequency(self) -> Floats: ...

    @property
    def position(self) -> Integers: ...


def normal_score(probability: Floats) -> Floats:
    """Φ⁻¹ of a probability, kept finite."""
    return np.clip(special.ndtri(np.clip(probability, 0, 1)), -_FARTHEST_SCORE, _FARTHEST_SCORE)


def _distinct_pairs(response: Floats, size: Floats, frequency: Floats) -> tuple[Any, Any]:
    """Each response + i × size that occurs, and its frequency. Small counts need no sorting."""
    if len(size) and not np.ptp(size):
        steps = response - (least := response.min())
        if steps.max() <= len(steps) and np.array_equal(whole := steps.astype(np.int64), steps):
            seen = np.flatnonzero(np.bincount(whole))
            return least + seen + 1j * size[0], np.bincount(whole, frequency)[seen]
    pairs, which = np.unique(response + 1j * size, return_inverse=True)
    return pairs, np.bincount(which, frequency)


class Family(ABC):
    """The law of a response, given its linear predictor eta, a `size` and one scale.

    A row's size is its binomial trials or its variance weight, and is 1 by default. Its log
    density is the sum of two parts: `kernel`, which depends on eta, and `normaliser`.
    With several predictors, an array of eta has an axis for them before that of the rows.
    """

    name: ClassVar[str]
    scale_name: ClassVar[str | None] = None  # "sigma", or None where the law has no scale
    transform: ClassVar[str] = "log"  # gives `log_scale`; "logit" or "atanh" if it is no scale
    further: ClassVar[tuple[str, ...]] = ()  # the names of its predictors after the main one
    parameters: ClassVar[tuple[str, ...]] = ()  # options, but its scale, that take a prior by name
    ratios: ClassVar[tuple[str | None, ...]] = ()  # what exp(slope) is called, in each predictor
    precision_scaled: ClassVar[bool] = False  # a row's information is about 1/scale² times a number
    location_scale: ClassVar[bool] = False  # link(response) = eta + its scale × error / √size
    gaussian: ClassVar[bool] = False  # and the error is normal: rows reduce to a triangle
    log_concave: ClassVar[bool] = True  # in eta; if not, the likelihood may have several modes
    binary: ClassVar[bool] = False  # the response may be True/False or two labels
    discrete: ClassVar[bool] = False  # the response is a count
    has_trials: ClassVar[bool] = False  # a row's size counts trials
    ancillary_shift: ClassVar[float] = 0.0  # adding this to them all undoes adding 1 to eta
    share: ClassVar[bool] = False  # the response is continuous, and lies between 0 and 1

    kernel: ClassVar[Callable[..., None]]
    """A static method of plain loops, compiled on first use:

        kernel(count, eta, response, size, log_scale, options, density, slope, scale_slope)

    For each i below count it writes the log density's part that depends on eta[i], and that
    part's derivatives by eta[i] and by log_scale. The arrays arrive as bare pointers.
    Predictor k is at eta[k * count + i], and column c of C at response[C * i + c].
    """

    normaliser_kernel: ClassVar[Callable[..., None] | None] = None
    """For a formula for the scale, unless `normaliser` is linear in log_scale: the part of it that
    depends on the scale, as a kernel whose eta is each row's log scale. Its options are
    `dispersion.stirling_table()`.
    """

    def __new__(cls, *values: object, **options: object) -> Self:
        if values or options:
            name = cls.name if isinstance(cls.name, str) else cls.__name__
            check_call(f"The {name} family", partial(cls.__init__, None), values, options)
        return super().__new__(cls)

    @property
    def predictors(self) -> int:
        return 1 + len(self.further)

    @property
    def ancillary(self) -> tuple[str, ...]:
        """The names of its own coefficients, which are the same in every row: cutpoints, for one.

        In an array of eta they follow the one predictor, repeated along the rows. The kernel finds
        number a at eta[count + a], and writes Σ size × derivative to slope[count + a]: for such a
        family its `size` is the rows' frequency.
        """
        return ()

    @property
    def main(self) -> Family:
        """The family of one predictor that sets the main formula's defaults and checks."""
        return self

    @property
    def row_work(self) -> float:
        """How many ordinary rows one of its own costs the kernel."""
        return 1.0

    @property
    def error_power(self) -> float:
        """Of the scale, in proportion to which the coefficients' standard errors are."""
        return float(self.location_scale or self.precision_scaled)

    @property
    def error_law(self) -> Family | None:
        """The location-scale family of the errors, if response = mean + `row_scale` × error."""
        return self if self.location_scale else None

    @property
    def has_sigma(self) -> bool:
        """Whether its scale is in the main predictor's units, so that it can measure priors."""
        return self.main.location_scale

    @property
    def identity_link(self) -> bool:
        """Whether the mean is the main predictor itself."""
        return self.error_law is not None

    @property
    def by_size(self) -> bool:
        """Whether the kernel depends on size and scale only through size / scale²."""
        return self.location_scale

    @property
    def normaliser_power(self) -> float:
        """The power of the scale in exp(normaliser), as the scale falls to zero."""
        response = np.full(1, 0.5 if self.share else 1.0)
        return float(np.diff(self.normaliser(response, np.ones(1), np.array([-51.0, -50.0])))[0])

    @property
    def sharpens(self) -> bool:
        """Whether a well-fitted row's density grows without limit as the scale falls."""
        return self.location_scale or (self.transform == "log" and self.normaliser_power < -0.5)

    @property
    def has_quantiles(self) -> bool:
        """Whether `cdf` and `variance` can give a prediction its interval."""
        own = type(self).cdf is not Family.cdf and type(self.main).variance is not Family.variance
        return own and not self.ancillary

    @property
    def mean_is_linked(self) -> bool:
        """Whether the mean response is the inverse link of its one predictor."""
        single = not (self.further or self.ancillary)
        return single and type(self).mean_response is Family.mean_response

    def stated(self, name: str) -> Any:
        """The value of an option, or None unless it was changed from its default."""
        own = getattr(self, "__dataclass_fields__", {}).get(name)
        return getattr(self, name) if own and getattr(self, name) != own.default else None

    def with_option(self, name: str, value: Any) -> Family:
        """The family with another value of one option."""
        if not (is_dataclass(self) and name in {each.name for each in fields(self)}):
            raise PriorwiseError(f"The {self.name} family has only one {name}. Leave that out.")
        return replace(self, **{name: value})

    def with_formulas(self, names: Collection[str]) -> Family:
        """The family that has a predictor for each of these parameters that can have one."""
        from priorwise.families.scale_regression import ScaleRegression

        scaled = self.scale_name in names and self.transform == "log" and not self.ancillary
        return ScaleRegression(self) if scaled else self

    def with_floor(self, floor: float) -> Family:
        """The family with this limit under a scale that has a formula."""
        return self

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        """Per trial. It is `mean`, unless it depends on more than the main predictor."""
        return self.mean(eta)

    def errors_at(self, eta: Floats) -> Family:
        """Of an `error_law` with further predictors: the plain one at these (K, rows)."""
        return self

    def error_quantiles(self, levels: Floats, eta: Floats) -> Floats:
        """Of an `error_law` with further predictors: its standard errors at these levels."""
        raise NotImplementedError

    def atoms(self, response: Floats) -> Booleans:
        """The rows whose likelihood is a probability, and no density."""
        return np.full(len(response), self.discrete)

    def row_scale(self, eta: Floats, scale: Floats) -> Floats:
        """The scale of each row's error. The arguments broadcast."""
        return scale

    def options(self) -> Floats:
        """The numbers, such as tables, that `kernel` receives."""
        return np.zeros(1)

    def response_columns(self, response: Floats) -> Floats:
        """What `kernel` reads of each row's response, as (rows, columns)."""
        return response[:, None]

    @abstractmethod
    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        """The log density's part that is free of eta. The arguments broadcast."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse link: the response's centre, per trial."""

    @abstractmethod
    def start(self, response: Floats, size: Floats) -> Floats:
        """A finite eta for each row that fits that row well."""

    @abstractmethod
    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        """New responses. The arguments broadcast."""

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The eta at which the response's centre is `mean`."""

    @abstractmethod
    def describe(self) -> str:
        """The family and its options in words, for the printout."""

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        """P(response ≤ value), for value ≥ 0. Without it, prediction draws new responses."""
        raise NotImplementedError

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        """Φ⁻¹ of P(Y < response) and of P(Y ≤ response), between which a residual is drawn.

        They differ over an atom, such as a count or a hurdle's zero, and over a censoring interval.
        Without `cdf`, residuals come from ranks among new responses. The arguments broadcast.
        """
        before = self.cdf(np.maximum(response - self.discrete, 0), eta, size, scale)
        reached = self.cdf(response, eta, size, scale) if self.discrete else before
        return normal_score(before * (response > 0)), normal_score(reached)

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        """Of a response that has this mean over all its trials. It is needed where `cdf` is."""
        raise NotImplementedError

    def default_scale_prior(self) -> Spread | float:
        """The prior on the scale when the user gives none; 1 where there is no scale."""
        return 1.0

    def scale_floor(self, rows: Observed) -> float:
        """A limit under the scale, where tied rows could otherwise draw it to zero."""
        return 0.0

    def check(self, rows: Observed, response_label: str) -> None:
        """Refuse a response that the law cannot produce."""
        return

    def open_side(self, response: Floats, size: Floats) -> Floats:
        """For each row, ±1 if its likelihood never falls as eta goes to ±∞, and otherwise 0."""
        return np.zeros(len(response))

    def role(self, number: int) -> Role:
        """The default prior of a further predictor, and the words for any predictor's refusals."""
        counts = not (self.binary or self.has_trials or number)
        return Role(separated="all have a count of zero") if counts else Role()

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        """Where each row sets no limit on one of the predictors."""
        side = np.zeros(len(size)) if number else self.open_side(response, size)
        return Sides(side, side)

    def scale_role(self) -> Role:
        """`role`, for a formula for the log scale. Sigma has units, so its level is flat."""
        cause = f"the likelihood levels off as the {self.scale_name} falls to zero"
        ends = "have no successes or no failures" if self.has_trials else "all have a count of zero"
        if (
            self.discrete
        ):  # the likelihood is flat below about 0.05, so the prior should be thin there
            return Role("log", 1.5, 2.0, separated=ends, plateau=cause)
        return Role("log", None if self.has_sigma else 3.0)

    def scale_sides(self, response: Floats, size: Floats) -> Sides:
        """`sides`, for the log scale. A wide one piles counts up at the ends of their range."""
        ends = (self.open_side(response, size) != 0) & self.discrete
        return Sides(1.0 * ends, np.where(ends, np.nan, -1.0 * self.discrete))

    def row_weights(self, z: Floats) -> Floats:
        """The share of a normal error's influence that a standardised residual z keeps."""
        return np.ones(np.shape(z))

    def log_likelihood(self, eta: Floats, response: Floats, size: Floats, scale: Floats) -> Floats:
        """Each row's log density, (draws, rows), for eta (draws, rows) and scale (draws,)."""
        log_scale = TRANSFORMS[self.transform].unconstrain(scale)
        density = self.evaluate(eta, response, size, log_scale)[0]
        return density + self.normaliser(response, size, log_scale[:, None])

    def likelihood(self, response: Floats, size: Floats, frequency: Floats) -> Likelihood:
        """These rows, for compiled code."""
        head = address_of(self.kernel), self.predictors, len(self.ancillary)
        size = frequency if self.ancillary else size
        return Likelihood(
            *head, *map(plain, (self.options(), self.response_columns(response), size, frequency))
        )

    def evaluate(
        self, eta: Floats, response: Floats, size: Floats, log_scale: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The kernel's three outputs, for eta (draws, rows) and log_scale (draws,)."""
        return evaluate_rows(self.likelihood(response, size, np.ones(len(size))), eta, log_scale)

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """Each row's gradient (K, rows) at eta (K, rows), and a positive curvature (K, K, rows)."""
        return observed_information(self, eta, response, size, log_scale, at_mode)

    def ancillary_information(
        self, eta: Floats, response: Floats, frequency: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The gradient (A,) by the ancillary coefficients, and minus the second derivatives.

        Those are by one of them and each row's eta (A, rows), and by two of them (A, A). All count
        the frequencies.
        """
        return ancillary_information(self, eta, response, frequency)

    def ancillary_prior(self) -> tuple[Floats, Floats]:
        """The default on them, where eta is at its mean: root @ them - centre ~ N(0, I)."""
        return np.zeros((0, len(self.ancillary))), np.zeros(0)

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        """Fisher's information (K, K, rows) at eta (K, rows): the mean square of the score."""
        if not self.location_scale:
            return simulated_information(self, eta, size, scale)

        def log_error(z: Floats) -> Floats:
            return self.log_likelihood(z[None], 0 * z, np.ones(len(z)), np.ones(1))[0]

        return (location_information(log_error) * size / scale**2)[None, None]

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        """A start for each mode that the likelihood may have. A scale at its floor is known."""
        first = Start(np.atleast_2d(self.start(rows.response, rows.size)), log_scale)
        yield first
        if not self.log_concave:
            yield from (first._replace(weight=weight) for weight in without_leverage(rows))
            if self.location_scale:
                sigma, floor = np.exp([log_scale, log_floor])
                yield from high_breakdown(self, rows, sigma, floor, generator)

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        """Σ frequency × normaliser over the rows, at each of several log scales."""
        if self.scale_name is None:
            total = frequency @ self.normaliser(response, size, np.zeros(1))
            return np.full(len(log_scale), total)
        pairs, weight = _distinct_pairs(response, size, frequency)
        totals, step = np.zeros(len(log_scale)), max(1, CHUNK // len(log_scale))
        for first in range(0, len(pairs), step):
            part = slice(first, first + step)
            values = self.normaliser(pairs[part].real, pairs[part].imag, log_scale[:, None])
            totals += values @ weight[part]
        return totals

    def _refuse(self, wrong: Booleans, rows: Observed, label: str, need: str) -> None:
        """Name the first of the rows whose response is out of range."""
        if wrong.any():
            first, count = int(wrong.argmax()), int(wrong.sum())
            others = f" ({count:,} rows are out of range)" if count > 1 else ""
            raise PriorwiseError(
                f"The response {label!r} is {rows.response[first]:.12g} in row "
                f"{rows.position[first] + 1}{others}, but the {self.name} family needs {need}"
            )
