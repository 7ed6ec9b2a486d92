"""Censored Student errors whose degrees of freedom are learned.

No table holds the tail at every ν, so the kernel works it out. With f the density, x = ν/(ν + z²)
and K the continued fraction of the incomplete beta function (DLMF 8.17.22), for z > 0

    P(T > z) = f(z) z K(ν/2, 1/2, x) / ν = 1/2 - f(z) z K(1/2, ν/2, 1 - x).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.families.base import Family, Observed
from priorwise.families.censored import Censored, uncensored_rows
from priorwise.families.censoring import between, ends
from priorwise.families.information import definite
from priorwise.families.learned_df import LearnedStudent, degrees_of_freedom, log_peak
from priorwise.families.roles import Role
from priorwise.families.starts import Start
from priorwise.families.wrapper import forwarded
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine

_FARTHEST = 16.0  # of log df from zero. Beyond it, errors are normal to one part in a million
_STEP = 1e-4  # in log df, of the difference that gives a tail's derivative
_MOST_TERMS, _ROUNDING = 500, 1e-13  # of the continued fraction, which takes under 100


@routine
def _fraction(a: float, b: float, x: float) -> float:
    """K, by Lentz's method."""
    above, below = 1.0, 1.0 / (1.0 - (a + b) * x / (a + 1.0))
    value = below
    for term in range(2, _MOST_TERMS):
        m = term // 2
        ratio = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        ratio *= x / ((a + term - 1.0) * (a + term))
        above, below = 1.0 + ratio / above, 1.0 / (1.0 + ratio * below)
        value *= above * below
        if term % 2 and abs(above * below - 1.0) < _ROUNDING:
            break
    return value


@routine
def _hazards(z: float, df: float, peak: float) -> tuple[float, float]:
    """-log P(T > z), and its derivative."""
    ratio = z * z / df
    log_density = peak - 0.5 * (df + 1.0) * math.log1p(ratio)
    if z * z * (df + 2.0) > 3.0 * df:  # where the first form converges
        tail = log_density + math.log(abs(z) * _fraction(df / 2, 0.5, 1.0 / (1.0 + ratio)) / df)
        log_above = tail if z > 0.0 else math.log1p(-math.exp(tail))
    else:
        inner = math.exp(log_density) * z * _fraction(0.5, df / 2, ratio / (1.0 + ratio))
        log_above = math.log(0.5 - inner)
    return -log_above, math.exp(log_density - log_above)


@routine
def _within(low: float, high: float, df: float, peak: float) -> tuple[float, float, float]:
    """log P(low < T ≤ high), with its derivatives by z and by log z."""
    if low == -math.inf:
        return 0.0, 0.0, 0.0
    before, rate = _hazards(low, df, peak)
    if high == math.inf:
        return -before, -rate, -rate * low
    after, later = _hazards(high, df, peak)
    value, by_low, by_high = between(before, after)
    return value, by_low * rate + by_high * later, by_low * rate * low + by_high * later * high


@dataclass(frozen=True)
class CensoredStudent(Censored):
    """As in `base`, log ν is the second predictor."""

    base: LearnedStudent

    further = ("df",)
    ratios = ()

    mean = forwarded("mean")
    sample = forwarded("sample")
    options = forwarded("options")

    @property
    def main(self) -> Family:
        return Censored(self.base.main, last=self.last)

    def with_formulas(self, names: Collection[str]) -> Family:
        return Family.with_formulas(self, names)

    def role(self, number: int) -> Role:
        return self.base.role(number) if number else super().role(number)

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        per_sigma, given, df, peak, by_peak = math.exp(-log_scale), math.nan, 1.0, 0.0, 0.0
        for i in range(count):
            if eta[count + i] != given:
                given = eta[count + i]
                log_df = min(max(given, -_FARTHEST), _FARTHEST)
                df, (peak, by_peak) = math.exp(log_df), log_peak(options, log_df)
            per_unit, side = per_sigma * math.sqrt(size[i]), 1.0
            low, high = response[3 * i] - eta[i], response[3 * i + 1] - eta[i]
            if low + high < 0:  # the upper tail keeps its digits
                low, high, side = -high, -low, -1.0
            low, high = low * per_unit, high * per_unit
            if response[3 * i] == response[3 * i + 1]:
                growth, shift = math.log1p(low * low / df), -(df + 1.0) * low / (df + low * low)
                value = peak - 0.5 * (df + 1.0) * growth + math.log(per_unit)
                stretch, by_df = shift * low + 1.0, by_peak - 0.5 * (df * growth + shift * low)
            else:
                value, shift, stretch = _within(low, high, df, peak)
                more = _within(low, high, df * math.exp(_STEP), peak + _STEP * by_peak)[0]
                fewer = _within(low, high, df * math.exp(-_STEP), peak - _STEP * by_peak)[0]
                by_df = (more - fewer) / (2 * _STEP)
            density[i], slope[i], scale_slope[i] = value, -side * shift * per_unit, -stretch
            slope[count + i] = by_df

    def cumulative_hazard(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        z = (value - self.mean(eta)) * np.sqrt(size) / scale
        with np.errstate(divide="ignore"):
            return -np.log(special.stdtr(degrees_of_freedom(eta), -z))

    def value_at(self, hazard: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        errors = self.base.error_quantiles(-np.expm1(-hazard), eta)
        return self.mean(eta) + errors * scale / np.sqrt(size)

    def start(self, response: Floats, size: Floats) -> Floats:
        return self.base.start(super().start(response, size), size)

    def starts(
        self, rows: Observed, log_scale: float, log_floor: float, generator: np.random.Generator
    ) -> Iterator[Start]:
        plain = uncensored_rows(rows, self.start(rows.response, rows.size)[0])
        return self.base.starts(plain, log_scale, log_floor, generator)

    def information(
        self, eta: Floats, response: Floats, size: Floats, log_scale: float, at_mode: bool
    ) -> tuple[Floats, Floats]:
        """About df, that of rows which are not censored."""
        gradient, curvature = self._slopes_and_curvature(eta, response, size, log_scale, at_mode)
        nearest = eta[0].clip(*ends(response)[:2])
        information = self.base.information(eta, nearest, size, log_scale, at_mode)[1]
        information[0, 0] = curvature
        return gradient, definite(information)
