"""Standard densities g(z), which beliefs, shrinkage priors and error laws share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import NormalShape, Shape, Spread

__all__ = [
    "CTNShape",
    "DoubleParetoShape",
    "HorseshoeShape",
    "LPTNShape",
    "LaplaceShape",
    "LogShape",
    "LogisticShape",
    "MixtureShape",
    "NormalShape",
    "PositiveShape",
    "StudentShape",
]

_NORMAL = NormalShape()
_TIGHT = 0.3  # the sd of a logarithm, below which next to no mass lies under a tenth of the peak


def _log_abs(z: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(np.abs(z))


@dataclass(frozen=True)
class StudentShape(Shape):
    """g(z) = (1 + z²/df)^(-(df + 1)/2) / (√df B(df/2, 1/2))."""

    df: float

    def log_density(self, z: Floats) -> Floats:
        return self.log_density_from_log(_log_abs(z))

    def log_density_from_log(self, log_z: Floats) -> Floats:
        """log g(z) from log |z|, which cannot overflow."""
        log_df = np.log(self.df)
        constant = -special.betaln(self.df / 2, 0.5) - log_df / 2
        return constant - (self.df + 1) / 2 * np.logaddexp(0, 2 * log_z - log_df)

    def tail(self, z: Floats) -> Floats:
        return special.stdtr(self.df, -z)

    def inverse_tail(self, mass: Floats) -> Floats:
        return np.where(mass > 0, -special.stdtrit(self.df, mass), np.inf)


@dataclass(frozen=True)
class _NormalCore(Shape):
    """A density that is the standard normal φ on its central interval of probability rho."""

    rho: float

    @cached_property
    def kink(self) -> float:
        return float(-special.ndtri((1 - self.rho) / 2))

    def _core(self, z: Floats) -> Floats:
        return _NORMAL.log_density(np.minimum(np.abs(z), self.kink))


@dataclass(frozen=True)
class LPTNShape(_NormalCore):
    """g(z) = φ(τ) (τ/|z|) (log τ / log |z|)^θ beyond the kink τ (Gagnon 2022, section 2.2)."""

    @cached_property
    def theta(self) -> float:
        """θ = 1 + 2 φ(τ) τ log τ / (1 - rho), which makes g integrate to one."""
        tau = np.asarray(self.kink)
        return float(1 + 2 * np.exp(self._core(tau)) * tau * np.log(tau) / (1 - self.rho))

    def log_density(self, z: Floats) -> Floats:
        log_z, log_tau = np.log(np.maximum(np.abs(z), self.kink)), np.log(self.kink)
        return self._core(z) + (log_tau - log_z) - self.theta * np.log(log_z / log_tau)

    def tail(self, z: Floats) -> Floats:
        # Beyond τ, P(Z > z) = (1 - rho)/2 × (log τ / log z)^(θ - 1).
        ratio = np.log(self.kink) / np.log(np.maximum(z, self.kink))
        return _NORMAL.tail(np.minimum(z, self.kink)) * ratio ** (self.theta - 1)

    def inverse_tail(self, mass: Floats) -> Floats:
        edge = (1 - self.rho) / 2
        with np.errstate(divide="ignore", over="ignore"):
            far = self.kink ** np.divide(edge, mass) ** (1 / (self.theta - 1))
        return np.where(mass < edge, far, _NORMAL.inverse_tail(mass))


@dataclass(frozen=True)
class CTNShape(_NormalCore):
    """g(z) = φ(κ), a constant, beyond the kink κ (Gagnon 2022, section 2.3)."""

    def log_density(self, z: Floats) -> Floats:
        return self._core(z)

    @property
    def proper(self) -> bool:
        return False


@dataclass(frozen=True)
class MixtureShape(Shape):
    """g(z) = weight φ(z) + (1 - weight) φ(z/width)/width."""

    weight: float
    width: float

    def log_density(self, z: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            narrow, wide = np.log([self.weight, (1 - self.weight) / self.width])
        return np.logaddexp(
            narrow + _NORMAL.log_density(z), wide + _NORMAL.log_density(z / self.width)
        )

    def tail(self, z: Floats) -> Floats:
        return self.weight * _NORMAL.tail(z) + (1 - self.weight) * _NORMAL.tail(z / self.width)


@dataclass(frozen=True)
class LogShape(Shape):
    """The law of z = (log x - mode) / width, for an x that has the proper prior `spread`."""

    spread: Spread
    mode: float
    width: float

    @classmethod
    def of(cls, spread: Spread) -> LogShape:
        """Centred at its peak, where it bends like the standard normal."""
        mode = 0.0
        for reach in (60, 0.1, 1e-4):
            grid = mode + reach * np.linspace(-1, 1, 2001)
            mode = float(grid[np.argmax(spread.log_density(grid))])
        bend = -np.diff(spread.log_density(mode + np.array([-1e-3, 0, 1e-3])), 2)[0] / 1e-6
        return cls(spread, mode, float(max(bend, 0.01) ** -0.5))

    @property
    def symmetric(self) -> bool:
        return False

    def log_density(self, z: Floats) -> Floats:
        return self.spread.log_density(self.mode + self.width * z) + np.log(self.width)


@dataclass(frozen=True)
class PositiveShape(Shape):
    """The law of z = (x - loc) / width, for an x > 0 that has the proper prior `spread`.

    The standard normal stands for it in proposals. A tight prior is near that. A vague one is only
    covered by it, and is measured from zero, so that its table holds every small x.
    """

    spread: Spread
    loc: float
    width: float

    @classmethod
    def of(cls, spread: Spread) -> PositiveShape:
        logs = LogShape.of(spread)
        peak = float(np.exp(logs.mode))
        tight = logs.width < _TIGHT
        return cls(spread, peak, peak * logs.width) if tight else cls(spread, 0.0, 10 * peak)

    @property
    def kink(self) -> float:
        return 1.0 if self.loc else 1e-6

    @property
    def symmetric(self) -> bool:
        return False

    def log_density(self, z: Floats) -> Floats:
        x = self.loc + self.width * z
        log_x = np.log(np.maximum(x, 1e-300))
        return np.where(x > 0, self.spread.log_density(log_x) - log_x + np.log(self.width), -np.inf)


@dataclass(frozen=True)
class LogisticShape(Shape):
    """g(z) = exp(-z) / (1 + exp(-z))²."""

    def log_density(self, z: Floats) -> Floats:
        return special.log_expit(z) + special.log_expit(-z)

    def tail(self, z: Floats) -> Floats:
        return special.expit(-z)

    def inverse_tail(self, mass: Floats) -> Floats:
        return -special.logit(mass)


@dataclass(frozen=True)
class LaplaceShape(Shape):
    """g(z) = exp(-|z|) / 2."""

    def log_density(self, z: Floats) -> Floats:
        return -np.abs(z) - np.log(2)

    def log_mixing(self, log_width: Floats) -> Floats:
        # λ² is exponential, with mean 2.
        return 2 * log_width - np.exp(2 * log_width) / 2

    def tail(self, z: Floats) -> Floats:
        return np.exp(-z) / 2

    def inverse_tail(self, mass: Floats) -> Floats:
        return -_log_abs(2 * mass)


@dataclass(frozen=True)
class DoubleParetoShape(Shape):
    """g(z) = (α/2) (1 + |z|)^-(α + 1): a Laplace whose rate is Gamma(α, 1)."""

    alpha: float

    def log_density(self, z: Floats) -> Floats:
        return np.log(self.alpha / 2) - (self.alpha + 1) * np.log1p(np.abs(z))

    def log_mixing(self, log_width: Floats) -> Floats:
        # A Laplace's λ over the rate r. Sum over log r, about the root of λ² r² + r = α + 2.
        power, log_width = self.alpha + 2, np.asarray(log_width)[..., None]
        peak = 2 * power / (1 + np.sqrt(1 + 4 * power * np.exp(2 * log_width)))
        step = 0.25 / np.sqrt(power)
        log_rate = np.log(peak) + step * np.arange(-80, 32)
        terms = LaplaceShape().log_mixing(log_width + log_rate)
        terms += self.alpha * log_rate - np.exp(log_rate)
        return special.logsumexp(terms, axis=-1) + np.log(step) - special.gammaln(self.alpha)

    def tail(self, z: Floats) -> Floats:
        return np.exp(-self.alpha * np.log1p(z)) / 2

    def inverse_tail(self, mass: Floats) -> Floats:
        return np.expm1(-_log_abs(2 * mass) / self.alpha)


@dataclass(frozen=True)
class HorseshoeShape(Shape):
    """z ~ N(0, λ²) with λ half-Cauchy: g(z) = exp(z²/2) E₁(z²/2) / √(2π³), with a pole at zero.

    A slab changes the variance to 1 / (1/λ² + τ²/slab²), where τ is the block's global scale.
    """

    slab: float | None = None

    @property
    def pole(self) -> bool:
        return True

    @property
    def cap(self) -> float:
        return self.slab or np.inf

    @property
    def uncapped(self) -> Shape:
        return HorseshoeShape()

    def log_mixing(self, log_width: Floats) -> Floats:
        return np.log(2 / np.pi) - np.logaddexp(log_width, -log_width)

    def log_density(self, z: Floats) -> Floats:
        if self.slab is not None:
            raise PriorwiseError(
                "A horseshoe with a slab has no density free of its global scale. "
                "Leave the slab out for this."
            )
        log_x = 2 * _log_abs(z) - np.log(2)
        middle, inverse = np.exp(np.clip(log_x, -40, 6.5)), np.exp(-np.maximum(log_x, 6.5))
        # exp(x) E₁(x) is -γ - log x near zero, and (1 - 1/x + 2/x² - ...)/x far from it.
        near = np.log(-np.euler_gamma - np.minimum(log_x, -40))
        far = np.log(np.polyval([-120, 24, -6, 2, -1, 1], inverse)) - log_x
        between = middle + np.log(special.exp1(middle))
        return (
            np.select([log_x < -40, log_x > 6.5], [near, far], between) - np.log(2 * np.pi**3) / 2
        )
