"""The log posteriors of many studies at once.

A point θ holds the coefficients, and then the log of the family's scale if that is learned.
Arrays of points are (studies, dimension, points).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorwise.model.factors import PriorFactor, factors_of, outside
from priorwise.model.model import Bound, Hyperparameter, Model
from priorwise.numerics.arrays import Floats, Integers
from priorwise.priors.base import Shape, Spread
from priorwise.priors.compound import parts_of
from priorwise.studies.simulation.likelihood import Batch

_STEP = 1e-4  # of a logarithm, for a derivative


def places_of(model: Model) -> Floats:
    """A row for each part of each factor: its weights, and then its loc and its width."""
    rows = [
        [*factor.weights, factor.loc + factor.width * part.centre, factor.width * part.width]
        for factor in factors_of(model)
        for part in parts_of(factor.shape)
    ]
    return np.reshape(rows, (-1, len(model.names) + 2))


@dataclass(frozen=True, eq=False)
class Targets:
    likelihoods: Batch
    names: tuple[str, ...]  # of the coefficients
    scale: Hyperparameter
    bounds: tuple[Bound, ...]
    factors: tuple[PriorFactor, ...]
    places: Floats  # (studies, parts, columns + 2), since priors may follow each study's response
    plateau: bool  # whether the likelihood levels off as a learned scale falls to zero

    @classmethod
    def of(cls, likelihoods: Batch, model: Model, own: Sequence[Model], kind: Integers) -> Targets:
        """Study s has the model's priors, at the places that they have in own[kind[s]]."""
        scale, places = model.hyperparameters[0], np.array([*map(places_of, own)])[kind]
        priors = scale, model.bounds, factors_of(model), places
        return cls(likelihoods, model.names, *priors, scale.learned and model.family.discrete)

    def __getitem__(self, studies: Integers | slice) -> Targets:
        return replace(self, likelihoods=self.likelihoods[studies], places=self.places[studies])

    def __len__(self) -> int:
        return len(self.places)

    @property
    def learned(self) -> bool:
        return isinstance(self.scale.prior, Spread)

    @property
    def parameters(self) -> list[str]:
        """The names of a point's entries."""
        return [*self.names, *[self.scale.name] * self.learned]

    def values(self, theta: Floats) -> dict[str, Floats]:
        """By name, as they are reported."""
        values = dict(zip(self.parameters, theta.swapaxes(0, 1), strict=True))
        if self.learned:
            values[self.scale.name] = np.exp(values[self.scale.name])
        return values

    def kernel(self, theta: Floats) -> Floats:
        """The part of the log likelihood that depends on the coefficients."""
        return self.likelihoods.evaluate(*self._split(theta))[:, 0]

    def log_density(self, theta: Floats) -> Floats:
        """The true log posterior, up to a constant for each study."""
        beta, log_scale = self._split(theta)
        total = self.kernel(theta)
        total += self._of_factors(self._standardise(beta, log_scale)[0])
        if self.learned:
            total += self._of_scale(log_scale)
        if self.bounds:
            total[outside(self.bounds, beta)] = -np.inf
        return total

    def strain(self, theta: Floats) -> Floats:
        """How hard the priors pull: the sum of -d log g / d log z², which is z²/2 for a normal."""
        z = self._standardise(*self._split(theta))[0]
        return (self._of_factors(z) - self._of_factors(z * np.exp(_STEP))) / (2 * _STEP)

    def normal_gradient(self, theta: Floats, precision: Floats) -> Floats:
        """The gradient with no bounds, and exp(-precision z²/2) for each part's shape.

        A skewed part has one peak and light tails, so it keeps its own shape, to that power.
        """
        beta, log_scale = self._split(theta)
        gradient = self.likelihoods.evaluate(beta, log_scale, slopes=True)[:, 1:]
        z, per_width = self._standardise(beta, log_scale)
        pull = precision[:, :, None] * z
        for at, (_, shape) in enumerate(self._parts()):
            if not shape.symmetric:
                fall = shape.log_density(z[:, at] - _STEP) - shape.log_density(z[:, at] + _STEP)
                pull[:, at] = precision[:, at, None] * fall / (2 * _STEP)
        gradient[:, :-1] -= self.places[..., :-2].mT @ (pull * per_width)
        if not self.learned:
            return gradient[:, :-1]
        sides = self._of_scale(np.hstack([log_scale + _STEP, log_scale - _STEP]))
        above, below = np.split(sides, 2, axis=1)
        gradient[:, -1] += (above - below) / (2 * _STEP)
        gradient[:, -1] += (pull * z)[:, self._per_sigma()].sum(axis=1)
        return gradient

    def _split(self, theta: Floats) -> tuple[Floats, Floats]:
        if isinstance(self.scale.prior, Spread):
            return theta[:, :-1], theta[:, -1]
        return theta, np.full(theta[:, 0].shape, np.log(self.scale.prior))

    def _parts(self) -> list[tuple[PriorFactor, Shape]]:
        return [(factor, part.shape) for factor in self.factors for part in parts_of(factor.shape)]

    def _per_sigma(self) -> list[int]:
        return [at for at, (factor, _) in enumerate(self._parts()) if factor.scales]

    def _standardise(self, beta: Floats, log_scale: Floats) -> tuple[Floats, Floats]:
        per_width = 1 / self.places[..., -1:]
        if scaled := self._per_sigma():
            per_width = np.repeat(per_width, log_scale.shape[1], axis=2)
            per_width[:, scaled] *= np.exp(-log_scale)[:, None]
        return (self.places[..., :-2] @ beta - self.places[..., -2:-1]) * per_width, per_width

    def _of_factors(self, z: Floats) -> Floats:
        total, start = np.zeros(z.shape[::2]), 0
        for factor in self.factors:
            if parts := factor.shape.parts:
                terms = np.array([
                    part.shape.log_density(z[:, at]) + np.log(part.weight / self.places[:, at, -1:])
                    for at, part in enumerate(parts, start)
                ])  # fmt: skip
                top = terms.max(axis=0)
                total += top + np.log(np.exp(terms - top).sum(axis=0))
            else:
                total += factor.shape.log_density(z[:, start])
            start += len(parts) or 1
        return total

    def _of_scale(self, log_scale: Floats) -> Floats:
        """The terms that depend on a learned scale alone."""
        assert isinstance(self.scale.prior, Spread)
        power = self.scale.tilt - sum(bool(factor.scales) for factor in self.factors)
        prior = self.scale.prior.log_density(log_scale) + power * log_scale
        return prior + self.likelihoods.normaliser(log_scale)
