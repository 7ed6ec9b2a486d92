"""Counts and positive amounts, whose mean is μ = exp(eta).

Each kernel gives the log density less its value at μ = y, which stays small however large y is.
Counts below `_LARGE` lose no digits without that, so they skip the logarithm that it costs.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.families.base import Family, Observed
from priorwise.families.dispersion import HALF_LOG_TWO_PI, Dispersed, by_precision, stirling_error
from priorwise.families.fixed_variance import FixedVariance
from priorwise.families.information import information_at_mean
from priorwise.numerics.arrays import Floats
from priorwise.numerics.elementary import SMALL, exp, log, log1p_small
from priorwise.numerics.tables import look_up

_LARGE = 1000.0
_LARGEST_RATE = 1e18  # the most that NumPy's Poisson generator takes


class _LogLink(Family):
    expected_information = information_at_mean

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 700))

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)


class _Count(_LogLink):
    discrete = True
    ratios = ("rate ratio",)

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        # y log y - y - log y!, less the y log y that the kernel keeps for a small count.
        large = np.maximum(response, _LARGE)
        centred = -0.5 * np.log(large) - HALF_LOG_TWO_PI - stirling_error(large)
        value = np.where(response > _LARGE, centred, -response - special.gammaln(response + 1))
        return value + np.zeros(np.broadcast(size, log_scale).shape)

    def start(self, response: Floats, size: Floats) -> Floats:
        return np.log(response + 0.5)

    def check(self, rows: Observed, response_label: str) -> None:
        if np.any(rows.size != 1):
            raise PriorwiseError(
                f"var_weights has no meaning for the {self.name} family, whose variance follows "
                "from its mean. Use offset(log(exposure)) in the formula, or freq_weights."
            )
        need = (
            "counts: 0, 1, 2 and so on. For a rate, model the count with offset(log(exposure)); "
            'for positive amounts use family="gamma".'
        )
        wrong = (rows.response < 0) | (rows.response != np.round(rows.response))
        self._refuse(wrong, rows, response_label, need)

    def open_side(self, response: Floats, size: Floats) -> Floats:
        return np.where(response == 0, -1.0, 0.0)


@dataclass(frozen=True)
class Poisson(_Count, FixedVariance):
    """p(y) = μ^y exp(-μ) / y!."""

    name = "poisson"
    dispersed_name = "negative_binomial"

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        large = False
        for i in range(count):
            residual = response[i] - exp(eta[i])
            density[i] = response[i] * eta[i] + residual
            slope[i], scale_slope[i] = residual, 0.0
            large |= response[i] > _LARGE
        if not large:
            return
        for i in range(count):
            y = response[i]
            if y > _LARGE:
                log_ratio = eta[i] - math.log(y)
                excess = math.expm1(log_ratio)
                density[i] = y * (log_ratio - excess)
                slope[i] = -y * excess

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        rate = np.minimum(self.mean(eta), _LARGEST_RATE)
        return generator.poisson(rate, np.broadcast(eta, size, scale).shape).astype(float)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        return special.gammaincc(value + 1, self.mean(eta))

    def log_zero(self, eta: Floats, scale: Floats) -> Floats:
        """log P(y = 0)."""
        return -self.mean(eta)

    def survival(self, value: Floats, eta: Floats, scale: Floats) -> Floats:
        """P(y > value), in full digits however small."""
        return special.gammainc(value + 1, self.mean(eta))

    def sample_positive(self, eta: Floats, scale: Floats, generator: np.random.Generator) -> Floats:
        """Counts given that they are not zero: a process's first event, and those after it."""
        rate = np.minimum(self.mean(eta), _LARGEST_RATE)
        used = -np.log1p(generator.random(eta.shape) * np.expm1(-rate))
        return 1.0 + generator.poisson(np.maximum(rate - used, 0))

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return mean

    def describe(self) -> str:
        return "Poisson with the log link"


@dataclass(frozen=True)
class NegativeBinomial(Dispersed, _Count):
    """Poisson counts whose rate is gamma: the variance is μ + (dispersion × μ)².

    With r = 1/dispersion², p(y) = Γ(y + r) / (Γ(r) y!) × r^r μ^y / (r + μ)^(y + r).
    `dispersion` is a prior, or a number when it is known.
    """

    name = "negative_binomial"
    by_size = True  # though only a formula for the dispersion gives a row a size

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        precision, large = math.exp(-2.0 * log_scale), False
        for i in range(count):
            y, r, held = response[i], size[i] * precision, min(eta[i], 700.0)
            mean, per_total = exp(held), 1.0 / (r + y)
            change, ratio = (mean - y) * per_total, (r + mean) * per_total
            growth = log1p_small(change) if abs(change) < SMALL else log(ratio)
            pull = (y - mean) / (r + mean) * r
            density[i] = y * held - (y + r) * growth - r * (eta[i] - held)
            slope[i], scale_slope[i] = pull, 2.0 * (r * growth + pull)
            large |= y > _LARGE
        if not large:
            return
        for i in range(count):
            y, r = response[i], size[i] * precision
            if y > _LARGE:
                mean = math.exp(min(eta[i], 700.0))
                change = (mean - y) / (r + y)
                growth = (
                    math.log1p(change) if abs(change) < 0.01 else math.log((r + mean) / (r + y))
                )
                density[i] = (
                    y * math.log(mean / y) - (y + r) * growth - r * max(eta[i] - 700.0, 0.0)
                )

    @staticmethod
    def normaliser_kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        for i in range(count):
            density[i] = log(1.0 + response[i] * exp(2.0 * eta[i]))  # of (y + r) / r
            slope[i] = exp(-density[i])
        for i in range(count):
            own, by_own = look_up(options, 0, -2.0 * eta[i])
            whole, by_whole = look_up(options, 0, density[i] - 2.0 * eta[i])
            density[i] = own - whole - 0.5 * density[i]
            slope[i] = 2.0 * (by_whole * slope[i] - by_own) + slope[i] - 1.0

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        r = np.exp(-2 * log_scale)
        mixing = stirling_error(response + r) - stirling_error(r) - 0.5 * np.log1p(response / r)
        return super().normaliser(response, size, np.zeros(())) + mixing

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        variance = np.square(scale)
        rate = generator.gamma(1 / variance, variance, np.broadcast(eta, size, scale).shape)
        return generator.poisson(np.minimum(rate * self.mean(eta), _LARGEST_RATE)).astype(float)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        r = scale**-2
        return special.betainc(r, value + 1, r / (r + self.mean(eta)))

    def log_zero(self, eta: Floats, scale: Floats) -> Floats:
        return -np.logaddexp(0, eta + 2 * np.log(scale)) / scale**2

    def survival(self, value: Floats, eta: Floats, scale: Floats) -> Floats:
        return special.betainc(value + 1, scale**-2, special.expit(eta + 2 * np.log(scale)))

    def sample_positive(self, eta: Floats, scale: Floats, generator: np.random.Generator) -> Floats:
        """After a first event at a time t < 1, the rate is Gamma(r + 1, r/μ + t)."""
        r, log_zero = scale**-2, self.log_zero(eta, scale)
        waited = np.log1p(generator.random(eta.shape) * np.expm1(log_zero))
        left = np.expm1(np.clip((waited - log_zero) / r, 0, 600))  # (1 - t) / (r/μ + t)
        rate = np.minimum(generator.gamma(r + 1, 1, eta.shape) * left, _LARGEST_RATE)
        return 1 + generator.poisson(rate).astype(float)

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return mean + (scale * mean) ** 2

    def describe(self) -> str:
        return "negative binomial with the log link; variance = mean + (dispersion × mean)²"


@dataclass(frozen=True)
class Gamma(Dispersed, _LogLink):
    """Positive amounts whose standard deviation is dispersion × μ / √size.

    With a = size/dispersion², p(y) = (a y/μ)^a exp(-a y/μ) / (y Γ(a)).
    `dispersion` is a prior, or a number when it is known.
    """

    name = "gamma"
    ratios = ("ratio of means",)
    precision_scaled = True
    by_size = True

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        precision = math.exp(-2.0 * log_scale)
        for i in range(count):
            a, log_ratio = size[i] * precision, math.log(response[i]) - eta[i]
            excess = math.expm1(log_ratio) if abs(log_ratio) < 0.01 else math.exp(log_ratio) - 1.0
            value = a * (log_ratio - excess)
            density[i] = value
            slope[i] = a * excess
            scale_slope[i] = -2.0 * value

    @staticmethod
    def normaliser_kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        by_precision(count, eta, size, 1.0, options, density, slope)

    def normaliser(self, response: Floats, size: Floats, log_scale: Floats) -> Floats:
        a = size * np.exp(-2 * log_scale)
        return 0.5 * np.log(a) - HALF_LOG_TWO_PI - stirling_error(a) - np.log(response)

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        at_one = super().total_normaliser(np.ones(len(size)), size, frequency, log_scale)
        return at_one - frequency @ np.log(response)

    def start(self, response: Floats, size: Floats) -> Floats:
        return np.log(response)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        a = size / np.square(scale)
        return self.mean(eta) * generator.gamma(a, 1 / a, np.broadcast(eta, size, scale).shape)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        a = size / scale**2
        with np.errstate(over="ignore"):
            return special.gammainc(a, a * (value * self.mean(-eta)))

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return (scale * mean) ** 2 / size

    def describe(self) -> str:
        return "gamma with the log link; standard deviation = dispersion × mean"

    def check(self, rows: Observed, response_label: str) -> None:
        need = (
            'positive amounts. Correct or drop the row; for zeros use family="hurdle_gamma", and '
            'for counts family="poisson".'
        )
        self._refuse(rows.response <= 0, rows, response_label, need)
