"""A formula for a family's own scale. For errors, it is Harvey's (1976) regression for sigma."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed
from priorwise.families.dispersion import stirling_table
from priorwise.families.information import (
    PROBE,
    definite,
    limited,
    simulated_information,
)
from priorwise.families.roles import Role, Sides
from priorwise.families.starts import Start, typical_error
from priorwise.families.wrapper import (
    COLUMNS,
    HEADER,
    KERNEL,
    PREDICTORS,
    Wrapper,
    forwarded,
    options_to_call,
)
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.elementary import exp
from priorwise.numerics.foreign import call
from priorwise.numerics.pointers import BLOCK, ahead, scratch
from priorwise.numerics.rows import address_of, evaluate_rows

_LONGEST_STEP = 3.0  # that one row may ask of its log scale, on the way to a mode
_STEEPNESS = 8.0  # k
_FLOOR, _BY_SIZE, _POWER, _NORMALISER, _TABLE, _BASE = range(6)  # places in the options


@routine
def _all_at_once(
    count: int, eta: Floats, response: Floats, size: Floats, base: Floats,
    density: Floats, slope: Floats, scale_slope: Floats,
) -> None:  # fmt: skip
    """A row's scale reaches the kernel in its size, which borrows the place of the last slopes."""
    last = int(base[PREDICTORS]) * count
    log_scale, weight = ahead(eta, last), ahead(slope, last)
    for i in range(count):
        weight[i] = size[i] * exp(-2.0 * log_scale[i])
    given = (count, eta, response, weight, 0.0, ahead(base, HEADER))
    call(int(base[KERNEL]), (*given, density, slope, scale_slope))


@routine
def _one_by_one(
    count: int, eta: Floats, response: Floats, size: Floats, base: Floats,
    density: Floats, slope: Floats, scale_slope: Floats,
) -> None:  # fmt: skip
    others, columns, at, by = int(base[PREDICTORS]), int(base[COLUMNS]), scratch(), scratch()
    for i in range(count):
        for k in range(others):
            at[k] = eta[k * count + i]
        row = (1, at, ahead(response, columns * i), ahead(size, i), eta[others * count + i])
        out = (ahead(density, i), by, ahead(scale_slope, i))
        call(int(base[KERNEL]), (*row, ahead(base, HEADER), *out))
        for k in range(others):
            slope[k * count + i] = by[k]


@routine
def _add_normaliser(
    count: int, log_scale: Floats, response: Floats, size: Floats, options: Floats,
    density: Floats, slope: Floats,
) -> None:  # fmt: skip
    value, derivative, spare = scratch(), scratch(), scratch()
    columns, table = int(options[_BASE + COLUMNS]), ahead(options, int(options[_TABLE]))
    for first in range(0, count, BLOCK):
        length, own = min(BLOCK, count - first), ahead(response, columns * first)
        rows = (length, ahead(log_scale, first), own, ahead(size, first), 0.0)
        call(int(options[_NORMALISER]), (*rows, table, value, derivative, spare))
        for i in range(length):
            density[first + i] += value[i]
            slope[first + i] += derivative[i]


@dataclass(frozen=True)
class ScaleRegression(Wrapper):
    """The family `base`, in which each row's scale is the exponential of its last predictor.

    Tied rows would draw their scale to zero, so each row's log density loses (floor/scale)^k / k.
    That holds their scale at `floor`, leaves one twice as large alone, and is no wall to a sampler.
    """

    floor: float = 0.0

    log_concave = False
    error_power = 0.0
    error_law = forwarded("error_law")

    def __post_init__(self) -> None:
        base = self.base
        if base.scale_name in (None, *base.further) or base.predictors >= BLOCK:
            raise PriorwiseError(f"The {base.name} family has no scale that could have a formula.")

    @property
    def further(self) -> tuple[str, ...]:  # type: ignore[override]
        return *self.base.further, self.scale_name

    def with_formulas(self, names: Collection[str]) -> Family:
        return self

    def with_floor(self, floor: float) -> Family:
        return replace(self, floor=floor)

    def role(self, number: int) -> Role:
        return self.base.role(number) if number < self.base.predictors else self.base.scale_role()

    def sides(self, number: int, response: Floats, size: Floats) -> Sides:
        if number < self.base.predictors:
            return self.base.sides(number, response, size)
        return self.base.scale_sides(response, size)

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        base = ahead(options, _BASE)
        last = int(base[PREDICTORS]) * count
        own, by_own = ahead(eta, last), ahead(slope, last)
        if options[_BY_SIZE]:
            _all_at_once(count, eta, response, size, base, density, slope, scale_slope)
        else:
            _one_by_one(count, eta, response, size, base, density, slope, scale_slope)
        power, floor = options[_POWER], options[_FLOOR]
        for i in range(count):
            density[i] += power * own[i]
            by_own[i], scale_slope[i] = scale_slope[i] + power, 0.0
        if options[_NORMALISER]:
            _add_normaliser(count, own, response, size, options, density, by_own)
        for i in range(count if floor > -math.inf else 0):
            penalty = exp(_STEEPNESS * (floor - own[i]))
            density[i] -= penalty / _STEEPNESS
            by_own[i] += penalty

    def options(self) -> Floats:
        base, own = self.base, np.zeros(_BASE)
        own[_FLOOR], own[_BY_SIZE] = math.log(self.floor) if self.floor else -math.inf, base.by_size
        inner = options_to_call(base)
        if not base.normaliser_kernel:
            own[_POWER] = base.normaliser_power
            return np.append(own, inner)
        own[_NORMALISER], own[_TABLE] = address_of(base.normaliser_kernel), _BASE + len(inner)
        return np.concatenate([own, inner, stirling_table()])

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        value = self.base.normaliser(response, size, np.zeros(1))
        if compiled := self.base.normaliser_kernel:
            ones = np.ones(len(size))
            rows = self.base.likelihood(response, size, ones)
            rows = rows._replace(
                kernel=address_of(compiled), predictors=1, options=stirling_table()
            )
            value = value - evaluate_rows(rows, 0 * ones[None], np.zeros(1))[0][0]
        return value + np.zeros(np.shape(log_scale))

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        return np.full(len(log_scale), frequency @ self.normaliser(response, size, np.zeros(1)))

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """A row's own Hessian is never definite, so the log scale gets Fisher's information.

        For errors and amounts that is nearly a constant. Elsewhere it is the square of the row's
        score, capped so that a scale which is far too small takes Newton's steps.
        """
        gradient = self.evaluate(eta[None], response, size, np.zeros(1))[1][0]
        information, coupling = np.zeros((len(eta), *eta.shape)), 0.0
        if self.base.by_size:
            weight = size * np.exp(-2 * eta[-1].clip(-300, 300))
            found = self.base.information(eta[:-1], response, weight, 0.0, at_mode)
            gradient[:-1], information[:-1, :-1] = found
        if not (self.base.by_size and self.main.location_scale):
            coupling = self._differences(eta, response, size, gradient, information)
        penalty = np.minimum(self.floor * np.exp(-eta[-1].clip(-300, 300)), 10) ** _STEEPNESS
        score = np.abs(gradient[-1] - penalty - coupling * gradient[0])
        if self.main.location_scale:
            own = np.full(len(size), self._about_log_sigma())
        elif self.main.sharpens:  # within a fifth of the gamma's, which runs from 2 to 4
            own = 2 + 2 / (1 + 2 * size * np.exp(-2 * eta[-1].clip(-300, 300)))
        else:
            own = np.minimum(score, 3) * score
        own = own if at_mode else np.fmax(own, score / _LONGEST_STEP)
        information[0, -1] = information[-1, 0] = coupling * information[0, 0]
        information[-1, -1] = own + _STEEPNESS * penalty + coupling * information[0, -1]
        return gradient, definite(information)

    def _differences(
        self, eta: Floats, response: Floats, size: Floats, gradient: Floats, information: Floats
    ) -> float:
        """Fill in any curvatures that are lacking, and return ∂(main)/∂(log scale) on a ridge.

        That is pooled over the rows, so that it is near zero where the two are orthogonal. The
        Hessian and the scores each give a value. A misfit inflates either, so the lesser is taken.
        """
        steps = PROBE * np.eye(len(eta))[:-1, :, None]
        moved = self.evaluate(eta + steps, response, size, np.zeros(len(steps)))[1]
        bends = (gradient - moved) / PROBE
        for k, bend in enumerate(() if self.base.by_size else bends):
            information[k, k] = limited(bend[k], gradient[k])
        by_hessian = bends[0, -1].sum() / (information[0, 0].sum() + 1e-300)
        with np.errstate(over="ignore", invalid="ignore"):  # at a start that is far from the rows
            by_scores = gradient[0] @ gradient[-1] / (gradient[0] @ gradient[0] + 1e-300)
        return float(np.median(np.nan_to_num([by_hessian, by_scores, 0])))

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        """Symmetric errors leave the location and log sigma orthogonal."""
        if not self.base.location_scale:
            return simulated_information(self, eta, size, scale)
        information = np.zeros((2, 2, len(size)))
        own = self.base.expected_information(eta[:1], size * np.exp(-2 * eta[1]), 1.0)
        information[0, 0], information[1, 1] = own[0, 0], self._about_log_sigma()
        return information

    def _about_log_sigma(self) -> float:
        """E[(d log p / d log sigma)²], by the trapezium rule in log z."""
        errors, z = self.main, np.geomspace(1e-3, 1e3, 120)
        density, _, score = errors.evaluate(z[None], errors.mean(0 * z), 1 + 0 * z, np.zeros(1))
        return float(np.average((score[0] - 1) ** 2, weights=z * np.exp(density[0])))

    def start(self, response: Floats, size: Floats) -> Floats:
        others = np.atleast_2d(self.base.start(response, size))
        spread = (typical_error(others[0], size) or 1.0) if self.main.sharpens else 1.0
        return np.vstack([others, np.full(len(size), np.log(max(spread, 2 * self.floor)))])

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        level, least = self.start(rows.response, rows.size)[-1], np.log(self.floor + 1e-300)
        for start in self.base.starts(rows, level[0], least, generator):
            yield start._replace(eta=np.vstack([start.eta, np.full_like(level, start.log_scale)]))

    def row_scale(self, eta: Floats, scale: Floats) -> Floats:
        return np.exp(eta[..., -1, :].clip(-300, 300))

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        return self.base.mean_response(self.inner(eta), self.row_scale(eta, scale), size)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        return self.base.sample(self.inner(eta), size, self.row_scale(eta, scale), generator)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        return self.base.cdf(value, self.inner(eta), size, self.row_scale(eta, scale))

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        return self.base.normal_scores(response, self.inner(eta), size, self.row_scale(eta, scale))

    def describe(self) -> str:
        name = self.scale_name
        floor = f"; ties cannot draw a {name} below about {self.floor:.3g}" * bool(self.floor)
        return f"{self.base.describe()}, and a formula for log {name}{floor}"
