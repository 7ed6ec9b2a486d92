"""Successes out of trials whose chance differs from row to row."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.families.base import Observed
from priorwise.families.binomial import Binomial
from priorwise.families.dispersion import Dispersed, stirling_table
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, kernel
from priorwise.numerics.elementary import SMALL, exp, log, log1p_small
from priorwise.numerics.tables import look_up

_FARTHEST_ETA, _FARTHEST_LOG_PRECISION = 200.0, 260.0  # so that both shapes stay within the table
_MOST_TERMS = 300  # of a sum for the distribution function; past it, quadrature is quicker
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)
_BINOMIAL = Binomial()


@inlined
def _rising(table: Floats, x: float, log_x: float, k: float) -> tuple[float, float]:
    """D(x, k) = log[Γ(x + k) / (Γ(x) x^k)], and its derivative by log x."""
    if k <= 1.0:
        return 0.0, 0.0
    ratio = k / x
    growth, share = log1p_small(ratio) if ratio < SMALL else log(1.0 + ratio), 1.0 / (1.0 + ratio)
    before, by_before = look_up(table, 0, log_x)
    after, by_after = look_up(table, 0, log_x + growth)
    value = (x + k - 0.5) * growth - k + before - after
    return value, x * growth - k + (0.5 * ratio - by_after) * share + by_before


@dataclass(frozen=True)
class BetaBinomial(Dispersed):
    """Binomial counts whose chance is beta, with mean μ = expit(eta) and precision 1/dispersion².

    With φ that precision, a = μ φ and b = (1 - μ) φ, the log density is the binomial's plus
    D(a, y) + D(b, n - y) - D(φ, n). `dispersion` is a prior, or a number when it is known.
    """

    name = "beta_binomial"
    ratios = ("odds ratio",)
    discrete = True
    has_trials = True
    log_concave = False

    normaliser = Binomial.normaliser
    start = Binomial.start
    open_side = Binomial.open_side

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        log_precision = min(
            max(-2.0 * log_scale, -_FARTHEST_LOG_PRECISION), _FARTHEST_LOG_PRECISION
        )
        precision, trials, whole, by_whole = exp(log_precision), 0.0, 0.0, 0.0
        for i in range(count):
            distance = min(abs(eta[i]), _FARTHEST_ETA)
            slope[i] = exp(-distance)
            density[i] = -log(1.0 + slope[i])
        for i in range(count):
            if size[i] != trials:
                trials = size[i]
                whole, by_whole = _rising(options, precision, log_precision, trials)
            # The likelier outcome comes first.
            many = response[i] if eta[i] > 0.0 else trials - response[i]
            few, distance = trials - many, min(abs(eta[i]), _FARTHEST_ETA)
            large = 1.0 / (1.0 + slope[i])
            small, log_large = slope[i] * large, log_precision + density[i]
            first, by_first = _rising(options, precision * large, log_large, many)
            second, by_second = _rising(options, precision * small, log_large - distance, few)
            density[i] = trials * density[i] - few * distance + first + second - whole
            density[i] -= min(few, 1.0) * (abs(eta[i]) - distance)
            outwards = small * (many + by_first) - large * (few + by_second)
            slope[i] = outwards if eta[i] > 0.0 else -outwards
            scale_slope[i] = -2.0 * (by_first + by_second - by_whole)

    def total_normaliser(
        self, response: Floats, size: Floats, frequency: Floats, log_scale: Floats
    ) -> Floats:
        return _BINOMIAL.total_normaliser(response, size, frequency, log_scale)

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def link(self, mean: Floats) -> Floats:
        return special.logit(mean)

    def sample(
        self, eta: Floats, size: Floats, scale: Floats, generator: np.random.Generator
    ) -> Floats:
        chance = generator.beta(*_shapes(eta, scale), np.broadcast(eta, size, scale).shape)
        return generator.binomial(np.asarray(size, np.int64), chance).astype(float)

    def cdf(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        """From the nearer end of the range, by a sum if that is short."""
        y, n, a, b = np.broadcast_arrays(np.floor(value), size, *_shapes(eta, scale))
        upper = 2 * y >= n
        y, a, b = np.where(upper, n - y - 1, y), np.where(upper, b, a), np.where(upper, a, b)
        tail = np.zeros(y.shape)
        for method, chosen in ((_by_sum, y <= _MOST_TERMS), (_by_quadrature, y > _MOST_TERMS)):
            chosen = chosen & (y >= 0)
            tail[chosen] = method(y[chosen], n[chosen] + 0.0, a[chosen], b[chosen])
        return np.where(upper, 1 - tail, tail)

    def variance(self, mean: Floats, size: Floats, scale: Floats) -> Floats:
        return _BINOMIAL.variance(mean, size, scale) * (1 + (size - 1) / (1 + scale**-2))

    def describe(self) -> str:
        return "beta-binomial with the logit link; precision = 1 / dispersion²"

    def check(self, rows: Observed, response_label: str) -> None:
        Binomial.check(self, rows, response_label)  # type: ignore[arg-type]
        if rows.size.max() <= 1:
            raise PriorwiseError(
                "With one trial in each row, the beta_binomial family has no dispersion to learn. "
                'Name the column of totals with trials=, or use family="binomial".'
            )


def _shapes(eta: Floats, scale: Floats) -> tuple[Floats, Floats]:
    precision = np.clip(scale, 1e-50, 1e50) ** -2
    return special.expit(eta) * precision + 1e-200, special.expit(-eta) * precision + 1e-200


def _by_sum(y: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """P(Y ≤ y), from P(Y = 0) and the ratios of neighbouring probabilities."""
    log_sums = np.empty(len(y))
    _log_sums(y, n, a, b, stirling_table(), log_sums)
    return np.exp(np.minimum(log_sums, 0))


@kernel
def _log_sums(y: Floats, n: Floats, a: Floats, b: Floats, table: Floats, out: Floats) -> None:
    for i in range(len(y)):
        level = _rising(table, b[i], math.log(b[i]), n[i])[0] - n[i] * math.log1p(a[i] / b[i])
        level -= _rising(table, a[i] + b[i], math.log(a[i] + b[i]), n[i])[0]
        term = total = 1.0
        for k in range(int(y[i])):
            term *= (n[i] - k) * (k + a[i]) / ((k + 1) * (n[i] - k - 1 + b[i]))
            total += term
            if total > 1e100:
                level, term, total = level + math.log(total), term / total, 1.0
        out[i] = level + math.log(total)


def _by_quadrature(y: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """P(Y ≤ y) = P(chance < U) for U ~ Beta(y + 1, n - y), summed over the narrower of the two.

    That one's shapes are large, so its logit is nearly normal.
    """
    swap = 1 / a + 1 / b < 1 / (y + 1) + 1 / (n - y)
    pairs = np.array([[y + 1, n - y], [a, b]])
    (p, q), wider = np.where(swap, pairs[::-1], pairs)[..., None]
    step, share = np.sqrt(1 / p + 1 / q) * _NODES, p / (p + q)
    logs = p * step - (p + q) * np.log1p(share * np.expm1(step)) + _NODES**2 / 2
    weight = _WEIGHTS * np.exp(np.where(p + q < 1e12, logs, 0))  # past that it is normal
    below = special.betainc(*wider, special.expit(np.log(p / q) + step))
    below = np.sum(weight * below, axis=1) / weight.sum(axis=1)
    return np.where(swap, 1 - below, below)
