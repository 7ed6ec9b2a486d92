"""Censoring and late entry, for any law that has a cumulative hazard H = -log P(Y > y).

A row says that low < Y ≤ high, and that it was seen only because Y > entry. Its log likelihood is

    H(entry) + log(exp(-H(low)) - exp(-H(high))),

with the log density in the place of the second term if its ends are equal (Klein and Moeschberger
2003, section 3.5).
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed, normal_score
from priorwise.families.roles import Role
from priorwise.numerics.arrays import Booleans, Floats
from priorwise.numerics.compiler import inlined


@inlined
def between(low: float, high: float) -> tuple[float, float, float]:
    """log(exp(-low) - exp(-high)) for two cumulative hazards, and its derivative by each."""
    gap = max(high - low, 1e-300)
    if gap > 700.0:
        return -low, -1.0, 0.0
    chance = -math.expm1(-gap)
    return math.log(chance) - low, -1.0 / chance, 1.0 / chance - 1.0


def ends(response: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's low end, high end and entry. A plain response is exact."""
    if response.ndim == 1:
        return response, response, np.full(len(response), -np.inf)
    return response[:, 0], response[:, 1], response[:, 2]


def log_times(times: Floats) -> Floats:
    """The logarithms, which are -inf for an open end as for zero."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(times, 0))


def middle(low: Floats, high: Floats) -> Floats:
    """Of the finite ends; NaN if there is none."""
    low, high = (np.where(np.isinf(end), np.nan, end) for end in (low, high))
    return np.fmin(low, high) / 2 + np.fmax(low, high) / 2


def last_time(response: Floats) -> float:
    """The longest that any row was followed."""
    low, high, _ = ends(response)
    return float(np.where(np.isinf(high), low, high).max())


def members(response: Floats, strata: int) -> Iterator[Booleans | slice]:
    """The rows of each stratum."""
    return (response[:, 3] == number if strata > 1 else slice(None) for number in range(strata))


@dataclass(frozen=True)
class Censorable(Family):
    """A family that takes `Surv` or `Interval` as its response."""

    last: float = field(default=np.inf, repr=False, kw_only=True)  # of the fitted rows' times

    timed: ClassVar[bool] = True  # the response is a time, or another positive amount
    proportional: ClassVar[bool] = False  # eta is a log hazard ratio, so it shortens the times
    mean_can_be_infinite: ClassVar[bool] = False

    @abstractmethod
    def cumulative_hazard(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        """H. The arguments broadcast."""

    @abstractmethod
    def value_at(self, hazard: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        """The inverse of `cumulative_hazard`."""

    @abstractmethod
    def restricted_mean(self, until: float, eta: Floats, size: Floats, scale: Floats) -> Floats:
        """The mean of the lesser of the time and `until`."""

    def followed(self, response: Floats) -> Floats:
        """For each new row, the time past which its curve is an extrapolation."""
        return np.full(len(response), self.last)

    def ends(self, response: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's ends and entry, as the likelihood takes them."""
        return ends(response)

    @property
    def takes_shape_formula(self) -> bool:
        """Whether `shape ~ x` can let its hazard ratios change with time."""
        return "shape" in (*self.parameters, self.scale_name)

    @property
    def horizon(self) -> float:
        """The time past which the model says nothing. Means and new responses stop there."""
        return np.inf

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        """Uncensored, since the model has no law for the censoring."""
        main = eta[..., 0, :] if self.ancillary else eta
        hazard = generator.exponential(size=np.broadcast(main, size, scale).shape)
        return np.minimum(self.value_at(hazard, eta, size, scale), self.horizon)

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        times = self.ends(response)
        low, high, entry = (self.cumulative_hazard(at, eta, size, scale) for at in times)
        return normal_score(-np.expm1(entry - low)), normal_score(-np.expm1(entry - high))

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        """All that depends on the scale is in the kernel."""
        return np.full(len(log_scale), frequency @ self.normaliser(response, size, np.zeros(1)))

    def atoms(self, response: Floats) -> Booleans:
        low, high, _ = ends(response)
        return low < high

    def open_side(self, response: Floats, size: Floats) -> Floats:
        low, high, entry = ends(response)
        below = (low < high) & (low <= np.maximum(entry, 0 if self.timed else -np.inf))
        side = np.where(np.isinf(high), 1.0, -1.0 * below)
        return -side if self.proportional else side

    def role(self, number: int) -> Role:
        how = "have no events, or are all left-censored"
        return Role(separated=how if self.timed else "are all censored on the same side")

    def check(self, rows: Observed, response_label: str) -> None:
        low, high, _ = ends(rows.response)
        wrong = ((low < 0) & (low > -np.inf)) | (high <= 0)
        if self.timed and wrong.any():
            row = int(wrong.argmax())
            raise PriorwiseError(
                f"The response {response_label!r} has {low[row] if high[row] > 0 else high[row]:g} "
                f"in row {rows.position[row] + 1}, but the {self.name} family needs positive "
                "times. Correct or drop the row."
            )


def is_timed(family: Family) -> bool:
    """Whether it is a model of times to an event."""
    return isinstance(family.main, Censorable) and family.main.timed


class ProportionalHazards(Censorable):
    """H = exp(eta) × a baseline, which any ancillary coefficients shape."""

    proportional = True
    ratios = ("hazard ratio",)

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return np.zeros(np.broadcast(size, log_scale).shape)

    def mean(self, eta: Floats) -> Floats:
        """The mean time under a constant hazard. `mean_response` has the true one."""
        return np.exp(np.minimum(-(eta[..., 0, :] if self.ancillary else eta), 700))

    def link(self, mean: Floats) -> Floats:
        return -np.log(mean)

    def start(self, response: Floats, size: Floats) -> Floats:
        """A Poisson count's, under a constant hazard."""
        low, high, entry = np.maximum(self.ends(response), 0)
        exposure = middle(low, high) - entry
        least = 1e-3 * np.median(exposure[exposure > 0]) if (exposure > 0).any() else 1.0
        return np.log((np.isfinite(high) + 0.5) / np.maximum(exposure, least))

    def check(self, rows: Observed, response_label: str) -> None:
        if np.any(rows.size != 1):
            raise PriorwiseError(
                f"var_weights has no meaning for the {self.name} family, whose variance follows "
                "from its hazard. For rows that stand for several people, use freq_weights."
            )
        super().check(rows, response_label)
