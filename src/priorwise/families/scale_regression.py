"""A formula for sigma: the location-scale regression of Harvey (1976), for any error law."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import intrinsic

from priorwise.families.base import Family, Observed
from priorwise.families.starts import Start
from priorwise.numerics.arrays import Floats
from priorwise.numerics.foreign import call
from priorwise.numerics.rows import address_of

_LONGEST_STEP = 3.0  # that one row may ask of log sigma, on the way to a mode
_STEEPNESS = 8.0  # k
_HEADER = 2  # the options begin with the errors' kernel and the log floor


@intrinsic
def _ahead(_: Any, pointer: Any, places: Any) -> Any:
    """pointer + places. A kernel's arrays are bare pointers, which cannot be sliced."""
    return pointer(pointer, places), lambda _, builder, __, values: builder.gep(
        values[0], values[1:]
    )


@dataclass(frozen=True)
class ScaleRegression(Family):
    """response = eta[0] + exp(eta[1]) × error / √size, for the errors of a location-scale family.

    Tied rows would draw their sigma to zero, so each row's log density loses (floor/sigma)^k / k.
    That holds their sigma at `floor`, leaves one twice as large alone, and is no wall to a sampler.
    """

    errors: Family
    floor: float = 0.0

    further = ("sigma",)
    log_concave = False
    scale_name = "sigma"

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.errors.name

    @property
    def main(self) -> Family:
        return self.errors

    @property
    def error_law(self) -> Family:
        return self.errors

    def row_scale(self, eta: Floats, scale: Floats) -> Floats:
        return np.exp(eta[..., 1, :])

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        # A row's sigma reaches the errors' kernel as its size, in the place of the second slopes.
        weight = _ahead(slope, count)
        for i in range(count):
            weight[i] = size[i] * math.exp(-2.0 * eta[count + i])
        given = (count, eta, response, weight, 0.0, _ahead(options, _HEADER))
        call(int(options[0]), (*given, density, slope, scale_slope))
        for i in range(count):
            penalty = 0.0
            if options[1] > -math.inf:
                penalty = math.exp(_STEEPNESS * (options[1] - eta[count + i]))
            density[i] -= eta[count + i] + penalty / _STEEPNESS
            weight[i], scale_slope[i] = scale_slope[i] - 1.0 + penalty, 0.0

    def options(self) -> Floats:
        log_floor = math.log(self.floor) if self.floor else -math.inf
        return np.append([address_of(self.errors.kernel), log_floor], self.errors.options())

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        return self.errors.normaliser(response, size, 0 * log_scale)

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        return self.errors.total_normaliser(response, size, frequency, 0 * log_scale)

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """For log sigma it is the expected one, since a row's own Hessian is never definite."""
        weight = size * np.exp(-2 * eta[1])
        first, own = self.errors.information(eta[:1], response, weight, 0.0, at_mode)
        second = self.errors.evaluate(eta[:1], response, weight, np.zeros(1))[2][0] - 1
        information = np.zeros((2, 2, len(size)))
        information[0, 0], information[1, 1] = own[0, 0], self._about_log_sigma()
        if not at_mode:
            information[1, 1] = np.fmax(information[1, 1], np.abs(second) / _LONGEST_STEP)
        penalty = np.minimum(self.floor * np.exp(-eta[1]), 10) ** _STEEPNESS
        information[1, 1] += _STEEPNESS * penalty
        return np.array([first[0], second + penalty]), information

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        """Symmetric errors leave the location and log sigma orthogonal."""
        information = np.zeros((2, 2, len(size)))
        own = self.errors.expected_information(eta[:1], size * np.exp(-2 * eta[1]), 1.0)
        information[0, 0], information[1, 1] = own[0, 0], self._about_log_sigma()
        return information

    def start(self, response: Floats, size: Floats) -> Floats:
        distance = np.abs(response - np.median(response)) * np.sqrt(size)
        spread = max(np.median(distance) or distance.mean() or 1.0, 2 * self.floor)
        return np.array([response, np.full(len(size), np.log(spread))])

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        level, least = self.start(rows.response, rows.size)[1], np.log(self.floor + 1e-300)
        for start in self.errors.starts(rows, level[0], least, generator):
            eta = np.vstack([start.eta, np.full_like(level, start.log_scale)])
            yield start._replace(eta=eta)

    def mean(self, eta: Floats) -> Floats:
        return eta[..., 0, :]

    def link(self, mean: Floats) -> Floats:
        return mean

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        return self.errors.sample(eta[..., 0, :], size, self.row_scale(eta, scale), generator)

    def normal_scores(
        self, response: Floats, eta: Floats, size: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        return self.errors.normal_scores(response, self.mean(eta), size, self.row_scale(eta, scale))

    def describe(self) -> str:
        floor = f"; ties cannot draw a sigma below about {self.floor:.3g}" * bool(self.floor)
        return f"{self.errors.describe()}, and a formula for log sigma{floor}"

    def _about_log_sigma(self) -> float:
        """E[(d log p / d log sigma)²], by the trapezium rule in log z."""
        z = np.geomspace(1e-3, 1e3, 120)
        density, _, score = self.errors.evaluate(z[None], 0 * z, 1 + 0 * z, np.zeros(1))
        return float(np.average((score[0] - 1) ** 2, weights=z * np.exp(density[0])))
