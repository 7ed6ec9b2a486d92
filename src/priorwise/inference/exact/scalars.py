"""The marginal posterior of sigma and t, with the coefficients integrated out (O'Hagan 1994):

    p(y | t, sigma) = exp(c(t)) sigma^-df exp(-SS(t) / (2 sigma²)).

A conjugate sigma integrates out too. The one scalar that may remain goes to quadrature.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from priorwise.errors import NoPosteriorError, PriorwiseError
from priorwise.inference.exact.marginals import FiniteMixture, LogInverseChi, ScaleMarginal
from priorwise.inference.exact.quadrature import Lattice, cover
from priorwise.inference.exact.spectrum import Spectrum
from priorwise.model.model import Hyperparameter
from priorwise.numerics.arrays import Floats
from priorwise.priors.base import Spread

_DEEPEST = 1e14  # a log density of this size has a rounding error of 0.02


@dataclass(frozen=True, eq=False)
class ScaleValues:
    """Sigma and t at some values of the scalar. Given it, sigma² = variance × df / chi²(df)."""

    log_t: Floats
    variance: Floats
    log_likelihood: Floats


def log_prior(scale: Hyperparameter, log_scale: Floats) -> Floats:
    """The log prior density of a learned scale's logarithm."""
    assert isinstance(scale.prior, Spread)
    return scale.prior.log_density(log_scale) + scale.tilt * log_scale


@dataclass(frozen=True, eq=False)
class Scalars:
    """`points` are logarithms of the scale number `scalar`; without one, the only point is 0."""

    spectrum: Spectrum
    scales: tuple[Hyperparameter, ...]
    scalar: int | None

    @cached_property
    def _conjugate(self) -> tuple[float, float, float] | None:
        """Sigma's posterior df, and its prior's SS and log constant, where it integrates out."""
        sigma = self.scales[0]
        if not isinstance(sigma.prior, Spread) or self.scalar == 0:
            return None
        assert sigma.prior.conjugate is not None
        df, sum_squares = sigma.prior.conjugate
        at = np.array([0.5 * np.log(sum_squares) if sum_squares else 0.0])
        constant = sigma.prior.log_density(at) + df * at + 0.5 * bool(sum_squares)
        df += self.spectrum.df - sigma.tilt
        if df <= 0:
            raise _no_posterior(sigma)
        return df, sum_squares, float(constant[0])

    @property
    def df(self) -> float:
        """Infinite where sigma is known or is itself the scalar."""
        return np.inf if self._conjugate is None else self._conjugate[0]

    def given_sigma(self, points: Floats) -> ScaleValues:
        """With sigma at its known value, or else at exp(points)."""
        log_t, known = -points if self.scalar == 0 else points, self.scales[0].prior
        log_sigma = points if isinstance(known, Spread) else np.full_like(points, np.log(known))
        constant, squares = self.spectrum.evidence_parts(log_t)
        variance = np.exp(2 * log_sigma)
        value = constant - self.spectrum.df * log_sigma - 0.5 * squares / variance
        return ScaleValues(log_t, variance, value)

    def state(self, points: Floats) -> ScaleValues:
        if self._conjugate is None:
            return self.given_sigma(points)
        # ∫ sigma^-df exp(-SS / (2 sigma²)) d log(sigma) = Γ(df/2) (SS/2)^(-df/2) / 2
        df, prior_squares, prior_constant = self._conjugate
        constant, squares = self.spectrum.evidence_parts(points)
        squares = squares + prior_squares
        constant = constant + prior_constant + special.gammaln(df / 2) - np.log(2)
        with np.errstate(divide="ignore"):
            return ScaleValues(points, squares / df, constant - df / 2 * np.log(squares / 2))

    def log_density(self, points: Floats) -> Floats:
        """The scalar's joint density with the data."""
        value = self.state(points).log_likelihood
        return value if self.scalar is None else value + log_prior(self.scales[self.scalar], points)

    def _information(self, points: Floats) -> Floats:
        """Σ (d mean / d log t)² / variance, over the directions u."""
        state, spectrum = self.state(points), self.spectrum
        kept = spectrum.variance(state.log_t) * spectrum.d**2
        return 4 * (kept * (1 - kept) ** 2) @ spectrum.z**2 / state.variance

    @cached_property
    def lattice(self) -> Lattice:
        if self.scalar is None:
            return Lattice(self.log_density, np.zeros(1, np.int64), 1.0)
        lattice = cover(self.log_density, self._information)
        if lattice is None:
            raise _no_posterior(self.scales[self.scalar])
        if lattice.log_masses.max() < -_DEEPEST:
            raise PriorwiseError(
                "The response is so much larger than sigma and the priors allow that rounding "
                "swamps the posterior. Check the response's units and its largest values, or give "
                "sigma a prior on the response's own scale."
            )
        return lattice

    @cached_property
    def nodes(self) -> ScaleValues:
        """At the lattice's points."""
        return self.state(self.lattice.points)

    @property
    def log_evidence(self) -> float:
        return self.lattice.log_integral

    def log_moment(self, sigma_power: float, t_power: float = 0) -> float:
        """log E[sigma^sigma_power × t^t_power], on a lattice of its own as its tails differ."""
        factor = LogInverseChi(self.df).log_moment(sigma_power)
        if self.scalar is None:
            return factor + sigma_power / 2 * float(np.log(self.nodes.variance[0]))
        return factor + self._log_tilted(sigma_power, t_power) - self._log_untilted

    def _log_tilted(self, sigma_power: float, t_power: float) -> float:
        prior = self.scales[self.scalar or 0]

        def tilted(points: Floats) -> Floats:
            state = self.state(points)
            # The large numbers cancel first: with many rows their rounding would swamp a variance.
            value = state.log_likelihood - self.log_evidence + log_prior(prior, points)
            return value + t_power * state.log_t + sigma_power / 2 * np.log(state.variance)

        lattice = cover(tilted)
        return np.inf if lattice is None else lattice.log_integral

    @cached_property
    def _log_untilted(self) -> float:
        return self._log_tilted(0, 0)

    def marginal(self, index: int, power: float) -> ScaleMarginal:
        """The law of a learned scale, to a power."""
        fine = self.lattice if self.scalar is None else self.lattice.finer
        if index == self.scalar:
            return ScaleMarginal(
                fine.cdf,
                lambda probability: fine.from_normal(special.ndtri([probability])),
                lambda k: self.log_moment(k) if index == 0 else self.log_moment(0, k),
                power,
            )
        location = 0.5 * np.log(self.state(fine.points).variance)[None]
        law = FiniteMixture(LogInverseChi(self.df), fine.weights, location, np.ones_like(location))
        return ScaleMarginal(law.cdf, law.ppf, self.log_moment, power)

    def draw(self, count: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """log t, which is one 0 without a scalar, and sigma."""
        state = self.nodes
        if self.scalar is not None:
            state = self.state(self.lattice.from_normal(generator.standard_normal(count)))
        variance = np.broadcast_to(state.variance, count)
        if np.isfinite(self.df):
            variance = variance * self.df / generator.chisquare(self.df, count)
        return state.log_t, np.sqrt(variance)


def _no_posterior(scale: Hyperparameter) -> NoPosteriorError:
    return NoPosteriorError(
        f"The data do not pin down {scale.name}, so under its prior there is no posterior. "
        "Give it a proper prior such as HalfCauchy, or a fixed value."
    )
