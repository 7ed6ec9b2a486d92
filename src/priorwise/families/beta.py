"""Shares between 0 and 1."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.families.base import Observed
from priorwise.families.dispersion import HALF_LOG_TWO_PI, Dispersed, by_precision, stirling_error
from priorwise.numerics.arrays import Floats
from priorwise.numerics.tables import look_up

_SHARP = 14.0  # a log precision, above which a u + b v loses digits to cancellation


@dataclass(frozen=True)
class Beta(Dispersed):
    """Shares with mean μ = expit(eta) and precision φ = size/dispersion² (Ferrari, Cribari-Neto).

    With a = μ φ and b = (1 - μ) φ, p(y) = y^(a - 1) (1 - y)^(b - 1) / B(a, b). The beta function
    is written with Stirling's errors δ, so that nothing cancels at a high precision.
    `dispersion` is a prior, or a number when it is known.
    """

    name = "beta"
    ratios = ("odds ratio",)
    precision_scaled = True
    by_size = True
    log_concave = False
    share = True

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        for i in range(count):
            log_mean = min(eta[i], 0.0) - math.log1p(math.exp(-abs(eta[i])))
            log_rest, log_precision = log_mean - eta[i], -2.0 * log_scale
            log_precision += math.log(size[i]) if size[i] != 1.0 else 0.0
            a, b = math.exp(log_precision + log_mean), math.exp(log_precision + log_rest)
            first, by_a = look_up(options, 0, log_precision + log_mean)
            second, by_b = look_up(options, 0, log_precision + log_rest)
            u, v = response[2 * i] - log_mean, response[2 * i + 1] - log_rest
            fit = a * u + b * v
            if log_precision > _SHARP and max(u, v) < 1.0:  # a expm1(u) + b expm1(v) is zero
                fit = a * (u - math.expm1(u)) + b * (v - math.expm1(v))
            density[i] = fit + 0.5 * (log_mean + log_rest) + first + second
            slope[i] = (b * (a * u + 0.5 + by_a) - a * (b * v + 0.5 + by_b)) / (a + b)
            scale_slope[i] = -2.0 * (fit + by_a + by_b)

    @staticmethod
    def normaliser_kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        by_precision(count, eta, size, -1.0, options, density, slope)

    def response_columns(self, response: Floats) -> Floats:
        return np.column_stack([np.log(response), np.log1p(-response)])

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        precision = size * np.exp(-2 * log_scale)
        own = 0.5 * np.log(precision) - HALF_LOG_TWO_PI + stirling_error(precision)
        return own - np.log(response) - np.log1p(-response)

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        at_half = super().total_normaliser(np.full(len(size), 0.5), size, frequency, log_scale)
        return at_half - frequency @ (np.log(4 * response) + np.log1p(-response))

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def link(self, mean: Floats) -> Floats:
        return special.logit(mean)

    def start(self, response: Floats, size: Floats) -> Floats:
        return special.logit(response)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        drawn = generator.beta(*self._shapes(eta, size, scale))
        return np.clip(drawn, np.finfo(float).tiny, np.nextafter(1.0, 0.0))  # the ends are rounding

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        return special.betainc(*self._shapes(eta, size, scale), np.minimum(value, 1))

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return mean * (1 - mean) / (1 + size / scale**2)

    def expected_information(self, eta: Floats, size: Floats, scale: float) -> Floats:
        a, b = self._shapes(eta[0], size, np.array(scale))
        # (a b / φ)² (ψ'(a) + ψ'(b)), with ψ'(a) = 1/a² + ψ'(a + 1) so that nothing overflows.
        first, second = (1 + shape**2 * special.polygamma(1, shape + 1) for shape in (a, b))
        return ((b**2 * first + a**2 * second) / (a + b) ** 2)[None, None]

    def describe(self) -> str:
        return "beta with the logit link; precision = 1 / dispersion²"

    def check(self, rows: Observed, response_label: str) -> None:
        need = (
            "shares strictly between 0 and 1. Divide percentages by 100. For counts out of a "
            'total, which may be none or all, use family="binomial" with trials=; for shares that '
            'may be zero, family="hurdle_beta".'
        )
        self._refuse((rows.response <= 0) | (rows.response >= 1), rows, response_label, need)

    def _shapes(self, eta: Floats, size: Floats, scale: Floats) -> tuple[Floats, Floats]:
        precision = size / np.square(scale)
        return self.mean(eta) * precision + 1e-300, self.mean(-eta) * precision + 1e-300
