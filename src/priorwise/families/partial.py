"""The stratified partial likelihood (Cox 1975), for strata too many to have a baseline each.

Its rows depend on each other within a stratum. So a model holds `PartialCox`, which gives no row a
likelihood, and inference rewrites it with a row for each stratum, whose family is `Strata`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family
from priorwise.families.censoring import ProportionalHazards
from priorwise.families.hazards import MOST_STRATA
from priorwise.families.roles import Role
from priorwise.families.weibull import Exponential
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined
from priorwise.numerics.elementary import exp, log
from priorwise.numerics.pointers import ahead, scratch_of

FRAILTY = (
    "replace strata(g) by a frailty, (1 | g). For each predictor x whose mean differs between "
    "strata, also add a column of those means, such as data.groupby('g').x.transform('mean'). "
    "Otherwise x is credited with the differences between strata."
)
MOST_SLOPES = 1000  # for which the kernel has room
# A record adds a row to the risk set, or with a negative weight removes it. The last of the tied
# events holds their total weight.
_WEIGHT, _EVENT, _TIED, _OFFSET, _COLUMNS = range(5)
_sums = scratch_of(MOST_SLOPES)


@dataclass(frozen=True)
class PartialCox(ProportionalHazards):
    """Whatever needs a baseline hazard, or one row's likelihood, is refused."""

    strata_count: int

    name = "cox"
    main = Exponential()
    ancillary_shift = 1.0  # the baselines stand in for an intercept

    def describe(self) -> str:
        return (
            f"Cox proportional hazards, by the partial likelihood in {self.strata_count:,} strata"
        )

    def role(self, number: int) -> Role:
        return Role(
            informing="taken as differences within risk sets",
            separated="all have their events in one order",
        )

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise PriorwiseError(
            f"This needs a baseline hazard. With over {MOST_STRATA} strata the fit has none, and "
            f"gives only hazard ratios. To have one, {FRAILTY}"
        )

    likelihood = cumulative_hazard = value_at = restricted_mean = mean_response = refuse


@inlined
def _efron(at_risk: float, tied: float, events: float) -> tuple[float, float, float]:
    """Σ log(at_risk - tied × k / events) over the events k, and its derivatives (Efron 1977)."""
    total = by_risk = by_tied = 0.0
    for k in range(math.ceil(events)):
        weight, share = min(events - k, 1.0), k / events
        left = at_risk - share * tied
        total += weight * log(left)
        by_risk, by_tied = by_risk + weight / left, by_tied - weight * share / left
    return total, by_risk, by_tied


@dataclass(frozen=True, eq=False)
class Strata(Family):
    """A row is a stratum, whose response is its first record and its end. Slopes are ancillary."""

    slopes: tuple[str, ...]
    records: Floats  # in each stratum, from the last event time to the first
    count: int  # of the strata

    name = "cox"

    @property
    def ancillary(self) -> tuple[str, ...]:
        return self.slopes

    @property
    def row_work(self) -> float:
        return len(self.records) / self.count

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        width, beta, gradient = int(options[0]), ahead(eta, count), ahead(slope, count)
        at_risk_x, tied_x = _sums(), _sums()
        for j in range(width):
            gradient[j] = tied_x[j] = 0.0
        for i in range(count):
            density[i] = slope[i] = scale_slope[i] = at_risk = tied = 0.0
            for j in range(width):
                at_risk_x[j] = 0.0
            for number in range(int(response[2 * i]), int(response[2 * i + 1])):
                record = ahead(options, 1 + number * (_COLUMNS + width))
                x, log_risk = ahead(record, _COLUMNS), record[_OFFSET]
                for j in range(width):
                    log_risk += x[j] * beta[j]
                log_risk = min(max(log_risk, -300.0), 300.0)
                risk, event = record[_WEIGHT] * exp(log_risk), record[_EVENT] * record[_WEIGHT]
                at_risk += risk
                for j in range(width):
                    at_risk_x[j] += risk * x[j]
                if event:
                    density[i], tied = density[i] + event * log_risk, tied + risk
                    for j in range(width):
                        tied_x[j] += risk * x[j]
                        gradient[j] += size[i] * event * x[j]
                if record[_TIED]:  # removals may have rounded the risk set to less than its events
                    total, by_risk, by_tied = _efron(max(at_risk, tied), tied, record[_TIED])
                    density[i], tied = density[i] - total, 0.0
                    for j in range(width):
                        gradient[j] -= size[i] * (by_risk * at_risk_x[j] + by_tied * tied_x[j])
                        tied_x[j] = 0.0

    def options(self) -> Floats:
        return np.append(len(self.slopes), self.records)

    def response_columns(self, response: Floats) -> Floats:
        return response

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return np.zeros(np.broadcast(size, log_scale).shape)

    def start(self, response: Floats, size: Floats) -> Floats:
        return np.zeros((1 + len(self.slopes), len(size)))

    def describe(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("A stratum has no response of its own.")

    mean = link = sample = describe
