"""The conjugate normal linear model (Lindley and Smith 1972), mixed over one scalar t:

p(β | y) = ∫ p(β | t, y) p(t | y) dt,   where β | t, y is normal or Student's t.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorwise.data.triangle import Triangle
from priorwise.errors import NoPosteriorError
from priorwise.inference import thresholds
from priorwise.inference.exact.marginals import (
    FiniteMixture,
    LogInverseChi,
    ScaleMarginal,
    StandardT,
)
from priorwise.inference.exact.quadrature import cover, smaller_rules
from priorwise.inference.exact.scalars import Scalars
from priorwise.inference.exact.spectrum import diagonalise
from priorwise.inference.exact.system import build_system, has_closed_form, known_value
from priorwise.inference.posterior import Posterior
from priorwise.model.model import Model
from priorwise.numerics.arrays import Booleans, Floats

_ROUNDING = 1e-22  # a share of a variance this small is rounding error


class Conjugate:
    """Implements `Exact`.

    Given t and sigma, any linear combination is a sum of independent normal parts: one whose sd
    follows sigma, one from the null spaces whose sd follows t × sigma, and each direction u.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.system = model, build_system(model)
        self.spectrum = diagonalise(self.system)
        self.scalars = Scalars(self.spectrum, model.hyperparameters, self.system.scalar)

    @cached_property
    def log_evidence(self) -> float:
        """log p(y). An improper prior counts as written, so a flat coefficient has density 1.

        NaN if beliefs overlap and their product cannot be normalised.
        """
        return self.scalars.log_evidence - _log_prior_mass(self.model)

    def scale(self, index: int, power: float = 1.0) -> ScaleMarginal:
        return self.scalars.marginal(index, power)

    def linear(
        self, weights: Floats, noise: Floats | float = 0.0, blur: Floats | float = 0.0
    ) -> LinearMarginals:
        spectrum, weights = self.spectrum, np.atleast_2d(weights)
        used = np.count_nonzero(weights, axis=0) > 0
        dense = weights if used.all() else weights[:, used]  # a summary names few columns at once
        sizes = [noise + _squares(dense @ spectrum.fixed[used]), np.zeros(len(weights))]
        for part in self.system.wide:
            own = used[part.columns]
            standard = weights[:, part.columns[own]] * part.sd[own]
            whole = _squares(standard)
            null = whole - _squares(standard @ part.basis[own])
            sizes[part.scaled] += np.where(null > 1e-13 * whole, null, 0)
        slopes = dense @ spectrum.scaled[used]
        squares = np.column_stack([*sizes, slopes**2])
        return LinearMarginals(self, dense @ spectrum.centre[used], slopes, squares, blur)

    def part_variances(self, log_t: Floats) -> Floats:
        """Over sigma², (points, parts)."""
        directions = self.spectrum.variance(log_t)
        return np.column_stack([np.ones_like(log_t), np.exp(2 * log_t), directions])

    def part_moments(self, power: float) -> Floats:
        """Each part's E[sd ** power]. An sd that follows a scale for ever has that scale's tail."""
        scalars, nodes = self.scalars, self.scalars.nodes
        mass = scalars.lattice.weights * nodes.variance ** (power / 2)
        moments = mass @ self.part_variances(nodes.log_t) ** (power / 2)
        moments *= np.exp(LogInverseChi(scalars.df).log_moment(power))
        moments[0] = np.exp(scalars.log_moment(power))
        if self._uninformed.any():
            moments[self._uninformed] = np.exp(scalars.log_moment(power, power))
        return moments

    @cached_property
    def expected_variances(self) -> Floats:
        return self.part_moments(2)

    @cached_property
    def _uninformed(self) -> Booleans:
        """The parts that keep their prior's sd of t × sigma."""
        null = any(part.scaled for part in self.system.wide)
        return np.append([False, null], self.spectrum.d == 0)

    @cached_property
    def short_rule(self) -> tuple[Floats, Floats]:
        """Fewer points, if they give the same probabilities where the scalar matters most."""
        lattice, d = self.scalars.lattice, self.spectrum.d
        full = lattice.points, lattice.weights
        if self.system.scalar is None:
            return full
        # Some single directions, the one in which the mean moves most, and pure noise of each kind.
        peak = self.scalars.nodes.log_t[[lattice.weights.argmax()]]
        drift = self.spectrum.z * d * self.spectrum.variance(peak)[0]
        singles = np.eye(len(d))[d > 0][:: 1 + len(d) // 16]
        slopes = np.vstack([singles, drift, np.zeros((2, len(d)))])
        noise = np.eye(len(slopes), 2, 2 - len(slopes)) * [1, self._uninformed.any()]
        probes = LinearMarginals(self, np.zeros(len(slopes)), slopes, np.hstack([noise, slopes**2]))
        wanted = probes.mixture(*full)
        values = np.array([wanted.ppf(level) for level in (0.001, 0.025, 0.3, 0.975)])
        probabilities = wanted.cdf(values)
        middle = np.log(np.median(d[d > 0])) if d.any() else 0.0
        for rule in smaller_rules(*full, middle if self.system.scalar == 0 else -middle):
            if np.abs(probes.mixture(*rule).cdf(values) - probabilities).max() < 1e-9:
                return rule
        return full

    def sample(self, draws: int, chains: int, seed: np.random.SeedSequence) -> Posterior:
        """Independent draws."""
        generator, count = np.random.default_rng(seed), draws * chains
        log_t, sigma = self.scalars.draw(count, generator)
        coefficients = self._draw_coefficients(log_t, sigma[:, None], generator)
        scales = np.empty((count, len(self.model.hyperparameters)))
        for index in range(len(self.model.hyperparameters)):
            scales[:, index] = known_value(self.model, index) or (np.exp(log_t) if index else sigma)
        method = "closed form"
        if self.system.scalar is not None:
            method = f"quadrature over {self.model.hyperparameters[self.system.scalar].name}"
        shape = (chains, draws, -1)
        return Posterior(coefficients.reshape(shape), scales.reshape(shape), method, exact=self)

    def _draw_coefficients(
        self, log_t: Floats, sigma: Floats, generator: np.random.Generator
    ) -> Floats:
        spectrum, fixed = self.spectrum, self.spectrum.fixed.shape[1]
        parts = sigma * generator.standard_normal((len(sigma), fixed + len(spectrum.d)))
        variance = spectrum.variance(log_t)
        parts[:, fixed:] *= np.sqrt(variance)
        parts[:, fixed:] += variance * (spectrum.z * spectrum.d)
        coefficients = parts @ np.hstack([spectrum.fixed, spectrum.scaled]).T
        coefficients += spectrum.centre
        for part in self.system.wide:
            size = sigma * np.exp(log_t)[:, None] if part.scaled else sigma
            for start in range(0, len(sigma), 256):  # in pieces, to hold one copy of the draws
                piece = slice(start, start + 256)
                null = generator.standard_normal((len(size[piece]), len(part.columns)))
                null -= (null @ part.basis) @ part.basis.T
                coefficients[piece, part.columns] += null * part.sd * size[piece]
        return coefficients


@dataclass(frozen=True, eq=False)
class LinearMarginals:
    """Implements `Marginals` for linear combinations. Each part is worked out when first wanted."""

    exact: Conjugate
    centre: Floats
    slopes: Floats  # (quantities, directions): the weights on u
    squares: Floats  # (quantities, parts): the squared weights on each
    blur: Floats | float = 0.0

    def given(self, log_t: Floats) -> tuple[Floats, Floats]:
        """The means, and the variances over sigma², each (quantities, points)."""
        spectrum, variances = self.exact.spectrum, self.exact.part_variances(log_t)
        mean = self.slopes @ (variances[:, 2:] * spectrum.z * spectrum.d).T
        return mean + self.centre[:, None], self.squares @ variances.T

    def mixture(self, points: Floats, weights: Floats) -> FiniteMixture:
        """The laws, by this quadrature rule for the scalar."""
        state, df = self.exact.scalars.state(points), self.exact.scalars.df
        mean, variance = self.given(state.log_t)
        variance = variance * state.variance
        if np.any(self.blur) and np.isfinite(df):  # t plus normal is not t: integrate over sigma
            lattice = cover(LogInverseChi(df).log_density)
            assert lattice is not None
            variance = np.outer(variance, np.exp(2 * lattice.points)).reshape(len(mean), -1)
            mean = np.repeat(mean, len(lattice.points), axis=1)
            weights, df = np.outer(weights, lattice.weights).ravel(), np.inf
        width = np.sqrt(variance + np.reshape(self.blur, (-1, 1)))
        return FiniteMixture(StandardT(df), weights, mean, width)

    @cached_property
    def _law(self) -> FiniteMixture:
        if len(self.centre) > thresholds.MANY_QUANTITIES:
            return self.mixture(*self.exact.short_rule)
        return self.mixture(self.exact.scalars.lattice.points, self.exact.scalars.lattice.weights)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        exact = self.exact
        weights, log_t = exact.scalars.lattice.weights, exact.scalars.nodes.log_t
        means = self.given(log_t)[0]
        mean = means @ weights
        # Each part has its own tails, and counts only where it is really present.
        at_peak = exact.part_variances(log_t[[weights.argmax()]])[0]
        present = self.squares * at_peak > _ROUNDING * (self.squares @ at_peak)[:, None]
        within = np.einsum("ij,ij->i", self.squares, np.where(present, exact.expected_variances, 0))
        variance = (means - mean[:, None]) ** 2 @ weights + within + self.blur
        if np.isinf(within).any():
            mean[present @ np.isinf(exact.part_moments(1))] = np.nan
        return mean, np.sqrt(variance)

    @property
    def mean(self) -> Floats:
        return self._moments[0]

    @property
    def sd(self) -> Floats:
        return self._moments[1]

    def cdf(self, value: Floats) -> Floats:
        return self._law.cdf(value)

    def ppf(self, probability: float) -> Floats:
        return self._law.ppf(probability)


def _squares(matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", matrix, matrix)


def _log_prior_mass(model: Model) -> float:
    """log ∫ prior, over the coefficients that it names and any scale on which that depends.

    A product of normal priors does not integrate to one when they overlap. Its integral is the
    evidence of data that only give each flat coefficient a proper density. The priors must leave
    no other direction flat.
    """
    if not model.sites:
        return 0.0
    named = np.any([site.weights for site in model.sites], axis=0)
    for block in model.blocks:
        named[block.columns] = True
    rows = np.equal.outer(np.flatnonzero(~named), np.arange(len(named) + 1)).astype(float)
    data = Triangle(rows, len(rows), -0.5 * len(rows) * np.log(2 * np.pi))
    try:
        prior = Conjugate(replace(model, triangle=data)).scalars
        # Priors that share no quantity, or overlap in fixed units, have one mass at every scale.
        mass = prior.given_sigma(np.array([-1.0, 0.0, 1.0])).log_likelihood
        if np.ptp(mass) < 1e-9 * (1 + abs(mass[1])):
            return float(mass[1])
        return prior.log_evidence if np.isfinite(prior.log_evidence) else np.nan
    except NoPosteriorError:
        return np.nan


def closed_form(model: Model) -> Conjugate | None:
    """The model's exact posterior, or None if it has to be sampled."""
    return Conjugate(model) if has_closed_form(model) else None
