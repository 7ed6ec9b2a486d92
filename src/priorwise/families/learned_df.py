"""Student errors whose degrees of freedom are learned."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.families.base import Family, Observed, normal_score
from priorwise.families.dispersion import HALF_LOG_TWO_PI, stirling_table
from priorwise.families.information import definite
from priorwise.families.location import Student
from priorwise.families.roles import Role
from priorwise.families.starts import Start, typical_error
from priorwise.families.ties import Ties
from priorwise.families.wrapper import forwarded
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined
from priorwise.numerics.elementary import SMALL, log, log1p_small
from priorwise.numerics.tables import look_up
from priorwise.priors.base import Spread

_FARTHEST = 100.0  # of log df from zero
_NEARLY_NORMAL = 50.0  # df, at a start that takes no row for an outlier
_LONGEST_STEP = 3.0  # that one row may ask of log df, on the way to a mode


@inlined
def log_peak(table: Floats, log_df: float) -> tuple[float, float]:
    """The log density at zero, and its derivative by log df, from `stirling_table`."""
    log_half = log_df - math.log(2)
    half = math.exp(log_half)
    step = math.log1p(0.5 / half)  # log Γ(x + 1/2) - log Γ(x), by Stirling's errors
    below, by_below = look_up(table, 0, log_half)
    above, by_above = look_up(table, 0, log_half + step)
    peak = half * step - 0.5 + below - above - HALF_LOG_TWO_PI
    return peak, half * step + by_below - (0.5 + by_above) * half / (half + 0.5)


@dataclass(frozen=True)
class LearnedStudent(Family):
    """response = eta[0] + sigma × t / √size, where t has ν = exp(eta[1]) degrees of freedom.

    A kernel gets one hyperparameter, so log ν is a predictor with an intercept alone.
    """

    df: Spread

    name = "student"
    scale_name = "sigma"
    further = ("df",)
    parameters = ("df",)
    precision_scaled = True
    by_size = True
    log_concave = False

    main = Student()
    link = forwarded("link", "main")
    normaliser = forwarded("normaliser", "main")
    total_normaliser = forwarded("total_normaliser", "main")
    default_scale_prior = forwarded("default_scale_prior", "main")

    @property
    def error_law(self) -> Family:
        return self

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        precision, first = math.exp(-2.0 * log_scale), 0
        while first < count:  # through each run of rows that share a ν
            given, end = eta[count + first], first + 1
            while end < count and eta[count + end] == given:
                end += 1
            log_df = min(max(given, -_FARTHEST), _FARTHEST)
            half, (peak, by_peak) = 0.5 * math.exp(log_df), log_peak(options, log_df)
            per_df = 0.5 * precision / half
            for i in range(first, end):
                residual = response[i] - eta[i]
                ratio = residual * residual * size[i] * per_df
                growth = log1p_small(ratio) if ratio < SMALL else log(1.0 + ratio)
                pull = (2.0 * half + 1.0) * residual * size[i] * per_df / (1.0 + ratio)
                density[i] = peak - (half + 0.5) * growth
                slope[i], scale_slope[i] = pull, pull * residual
                slope[count + i] = by_peak - half * growth + 0.5 * pull * residual
            first = end

    def options(self) -> Floats:
        return stirling_table()

    def role(self, number: int) -> Role:
        return Role("log")

    def scale_floor(self, rows: Observed) -> float:
        """With few enough degrees of freedom, any tie could draw sigma to zero."""
        return Ties.find(rows).floor

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """Fisher's, in which each row keeps the weight that the EM algorithm gives it."""
        gradient = self.evaluate(eta[None], response, size, np.full(1, log_scale))[1][0]
        df, precision = degrees_of_freedom(eta), size * np.exp(-2 * log_scale)
        information = self.expected_information(eta, size, np.exp(log_scale))
        if not at_mode:
            information[0, 0] = precision
            information[1, 1] = np.fmax(information[1, 1], np.abs(gradient[1]) / _LONGEST_STEP)
        information[0, 0] *= (df + 1) / (df + precision * (response - eta[0]) ** 2)
        return gradient, definite(information)

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        """Lange, Little and Taylor (1989), appendix B."""
        information, df = np.zeros((2, *eta.shape)), degrees_of_freedom(eta)
        information[0, 0] = (df + 1) / (df + 3) * size / scale**2
        df, which = np.unique(np.minimum(df, 1e3), return_inverse=True)  # past it, digits cancel
        own = (special.polygamma(1, df / 2) - special.polygamma(1, (df + 1) / 2)) * df**2 / 4
        information[1, 1] = (own - df * (df + 5) / (2 * (df + 1) * (df + 3)))[which]
        return information

    def start(self, response: Floats, size: Floats) -> Floats:
        return np.array([response, np.full(len(size), np.log(self.main.df))])  # type: ignore[arg-type]

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        if log_scale > log_floor:
            spread = typical_error(rows.response - rows.offset, rows.size)
            log_scale = max(np.log(spread), log_floor + 0.5) if spread else log_scale
        eta = self.start(rows.response, rows.size)
        for start in self.main.starts(rows, log_scale, log_floor, generator):
            yield start._replace(eta=np.vstack([start.eta, eta[1]]))
        eta[1] = np.log(_NEARLY_NORMAL)
        yield Start(eta, log_scale)

    def mean(self, eta: Floats) -> Floats:
        return eta[..., 0, :]

    def errors_at(self, eta: Floats) -> Family:
        return Student(float(np.median(degrees_of_freedom(eta))))

    def error_quantiles(self, levels: Floats, eta: Floats) -> Floats:
        return special.stdtrit(degrees_of_freedom(eta), levels)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        shape = np.broadcast(self.mean(eta), size, scale).shape
        errors = generator.standard_t(degrees_of_freedom(eta), shape).clip(-1e150, 1e150)
        return self.mean(eta) + scale / np.sqrt(size) * errors

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        return special.stdtr(
            degrees_of_freedom(eta), (value - self.mean(eta)) * np.sqrt(size) / scale
        )

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        score = normal_score(self.cdf(response, eta, size, scale))
        return score, score

    def describe(self) -> str:
        return "Student errors, whose degrees of freedom df are learned"


def degrees_of_freedom(eta: Floats) -> Floats:
    """From their logarithm, which is the second predictor."""
    return np.exp(eta[..., 1, :].clip(-_FARTHEST, _FARTHEST))
