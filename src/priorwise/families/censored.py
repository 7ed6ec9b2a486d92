"""Any family of symmetric errors, censored: Tobit regression and accelerated failure times."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorwise.families.base import Family, Observed
from priorwise.families.censoring import Censorable, between, ends, log_times, middle
from priorwise.families.information import positive
from priorwise.families.learned_df import LearnedStudent
from priorwise.families.location import Student
from priorwise.families.log_location import LogLocation
from priorwise.families.roles import Role, Sides
from priorwise.families.starts import Start
from priorwise.families.wrapper import Wrapper, forwarded
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.elementary import log
from priorwise.numerics.tables import look_up, tabulate
from priorwise.priors.base import Shape, Spread
from priorwise.priors.spreads import HalfStudent

_OCTAVES = 200  # as for uncensored errors
_UNDERFLOW = -690.0  # a tail below exp of this is taken as the density over its rate of fall


class _Rows(NamedTuple):
    """Rows with one number each for a response."""

    matrix: Floats
    response: Floats
    offset: Floats
    size: Floats
    frequency: Floats
    position: Integers


def _log_survival(shape: Shape, z: Floats) -> Floats:
    """log P(Z > z)."""
    with np.errstate(all="ignore"):
        tail = shape.tail(np.abs(z))
        found = np.where(z < 0, np.log1p(-tail), np.log(tail))
        if (lost := (found < _UNDERFLOW) & (z < np.inf)).any():
            near, here, far = shape.log_density(z[lost] * np.array([[0.999], [1], [1.001]]))
            found[lost] = here - np.log((near - far) / (0.002 * z[lost]))
    return found


@functools.lru_cache(maxsize=16)
def _tables(shape: Shape) -> Floats:
    """Where the second table starts; then those of the log density, and of H."""
    density = tabulate(shape.log_density, shape.kink, _OCTAVES)
    survival = tabulate(functools.partial(_log_survival, shape), shape.kink, _OCTAVES)
    return np.concatenate([[1 + len(density)], density, survival])


@dataclass(frozen=True)
class Censored(Censorable, Wrapper):
    """link(response) = eta + sigma × error / √size, as in `base`, of which predictions speak."""

    precision_scaled = True
    by_size = True
    sharpens = True
    has_quantiles = False

    error_law = forwarded("error_law")
    mean_response = forwarded("mean_response")
    expected_information = forwarded("expected_information")  # of rows that are not censored
    sides = Family.sides

    @property
    def main(self) -> Family:
        return self

    @property
    def mean_can_be_infinite(self) -> bool:  # type: ignore[override]
        return isinstance(self.base, LogLocation) and self.base.mean_can_be_infinite

    @staticmethod
    def takes(family: Family) -> bool:
        """Whether the family has symmetric errors."""
        shaped = isinstance(family, Student) or isinstance(getattr(family, "shape", None), Shape)
        return family.location_scale and shaped

    def with_formulas(self, names: Collection[str]) -> Family:
        from priorwise.families.censored_student import CensoredStudent

        if isinstance(learned := self.base.with_formulas(()), LearnedStudent):
            return CensoredStudent(learned, last=self.last).with_formulas(names)
        return super().with_formulas(names)

    @property
    def timed(self) -> bool:  # type: ignore[override]
        return not self.base.identity_link

    @property
    def ratios(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("time ratio",) * self.timed

    @property
    def _shape(self) -> Shape:
        shape: Shape = self.base.shape  # type: ignore[attr-defined]
        return shape

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        per_sigma, survival = math.exp(-log_scale), int(options[0])
        for i in range(count):
            scale_slope[i] = per_sigma * math.sqrt(size[i])
            density[i] = log(scale_slope[i])
        for i in range(count):
            per_unit, side = scale_slope[i], 1.0
            low, high = (response[3 * i] - eta[i]), (response[3 * i + 1] - eta[i])
            if low + high < 0:  # the upper tail keeps its digits
                low, high, side = -high, -low, -1.0
            low, high = low * per_unit, high * per_unit
            value, shift, stretch = 0.0, 0.0, 0.0  # with its derivatives by z and by log z
            if response[3 * i] == response[3 * i + 1]:
                value, shift = look_up(options, 1, low)
                value, stretch = value + density[i], shift * low + 1.0
            elif low > -math.inf:
                value, shift = look_up(options, survival, low)
                stretch = shift * low
                if high < math.inf:
                    beyond, fall = look_up(options, survival, high)
                    value, by_low, by_high = between(-value, -beyond)
                    shift = -by_low * shift - by_high * fall
                    stretch = -by_low * stretch - by_high * fall * high
            shift *= side
            if response[3 * i + 2] > -math.inf:
                entry = (response[3 * i + 2] - eta[i]) * per_unit
                seen, fall = look_up(options, survival, entry)
                value, shift, stretch = value - seen, shift - fall, stretch - fall * entry
            density[i], slope[i], scale_slope[i] = value, -shift * per_unit, -stretch

    def options(self) -> Floats:
        return _tables(self._shape)

    def response_columns(self, response: Floats) -> Floats:
        return self._linked(np.column_stack(ends(response)))

    def _linked(self, values: Floats) -> Floats:
        return log_times(values) if self.timed else values

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        low, high, _ = ends(response)
        jacobian = np.where(low == high, -log_times(low), 0) if self.timed else np.zeros(len(low))
        return jacobian + np.zeros(np.broadcast(size, log_scale).shape)

    def cumulative_hazard(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        return -_log_survival(self._shape, (self._linked(value) - eta) * np.sqrt(size) / scale)

    def value_at(self, hazard: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        above, below = np.exp(-hazard), -np.expm1(-hazard)
        z = np.minimum(self._shape.inverse_tail(np.minimum(above, below)), 1e150)
        return self.base.mean(eta + np.copysign(z, below - above) * scale / np.sqrt(size))

    def restricted_mean(self, until: float, eta: Floats, size: Floats, scale: Floats) -> Floats:
        assert isinstance(self.base, LogLocation)
        return self.base.restricted_mean(until, eta, scale / np.sqrt(size))

    def start(self, response: Floats, size: Floats) -> Floats:
        found = middle(*self.response_columns(response).T[:2])
        known = ~np.isnan(found)
        return np.where(known, found, np.median(found[known]) if known.any() else 0.0)

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        values = self.base.mean(self.start(rows.response, rows.size))
        return self.base.starts(uncensored_rows(rows, values), log_scale, log_floor, generator)

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        slopes, curvature = self._slopes_and_curvature(eta, response, size, log_scale, at_mode)
        return slopes, positive(curvature)[None, None]

    def _slopes_and_curvature(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """As for uncensored errors: the curvature over about a sigma, or a far row's EM weight."""
        unit, at, etas = np.exp(log_scale) / np.sqrt(size), eta[0], np.array([eta] * 3)
        etas[1:, 0] += np.outer([-0.8, 0.8], unit)
        slopes = self.evaluate(etas, response, size, np.full(3, log_scale))[1]
        gradient, before, after = slopes[:, 0]
        low, high, _ = self.response_columns(response).T
        secant = np.abs(gradient) / np.fmax(np.abs(at - np.clip(at, low, high)), unit)
        curvature = np.fmax((before - after) / (1.6 * unit), secant * (0.4 if at_mode else 1.0))
        return slopes[0], curvature

    def default_scale_prior(self) -> Spread | float:
        """The sigma of a logarithm has no units, so it can have a proper default."""
        return HalfStudent(2.5, 3) if self.timed else self.base.default_scale_prior()

    def scale_floor(self, rows: Observed) -> float:
        low, high, _ = ends(rows.response)
        exact = np.flatnonzero(low == high)
        return self.base.scale_floor(uncensored_rows(rows, low, exact)) if len(exact) else 0.0

    def scale_role(self) -> Role:
        return super().scale_role()._replace(informing="that have two ends")

    def scale_sides(self, response: Floats, size: Floats) -> Sides:
        """A row with an open end keeps half its likelihood as sigma grows."""
        side = np.where(self.open_side(response, size) == 0, 0.0, np.nan)
        return Sides(side, side)

    def describe(self) -> str:
        if self.timed:
            return f"{self.name}: log time = linear predictor + sigma × error"
        return f"{self.base.describe()}, censored"


def uncensored_rows(
    rows: Observed, values: Floats, part: Integers | slice = slice(None)
) -> Observed:
    """With these values as their responses."""
    arrays = rows.matrix, values, rows.offset, rows.size, rows.frequency, rows.position
    return _Rows(*(array[part] for array in arrays))  # type: ignore[arg-type]


def takes_times(family: Family) -> bool:
    """Whether `Surv` can be its response."""
    return isinstance(family, Censorable | LogLocation)
