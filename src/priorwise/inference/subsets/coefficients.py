"""The model-averaged posterior of the coefficients (Hoeting et al. 1999; Liang et al. 2008).

Given a model, s = g / (1 + g) and sigma, the g-prior's coefficients are
N(s × least squares, s sigma² (X'X)⁻¹). So each one is a mixture of normals and a spike at zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from priorwise.inference.exact.marginals import FiniteMixture, StandardT
from priorwise.inference.subsets.factors import Grid
from priorwise.inference.subsets.findings import Findings, States
from priorwise.inference.subsets.space import Space, triangular
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.resampling import stratified

STATES = 16384
_VALUES_AT_ONCE = 2**20
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Averaged:
    """Implements `Marginals` for the intercept (zero, if there is none) and the space's columns."""

    states: States
    mean: Floats
    sd: Floats
    draws: sparse.csc_array  # (states, 1 + columns)
    location: Floats  # of the normal from which each stored draw came
    width: Floats

    def _mixtures(self) -> Iterator[tuple[FiniteMixture, float]]:
        """For each coefficient, its law when it is in the model, and the probability of that."""
        for start, stop in zip(self.draws.indptr[:-1], self.draws.indptr[1:], strict=True):
            weights = self.states.weights[self.draws.indices[start:stop]]
            parts = self.location[None, start:stop], self.width[None, start:stop]
            share = float(weights.sum())
            yield FiniteMixture(StandardT(np.inf), weights / (share or 1), *parts), share

    def cdf(self, value: Floats) -> Floats:
        pairs = zip(self._mixtures(), np.broadcast_to(value, self.mean.shape), strict=True)
        return np.array([p * law.cdf(at)[0] + (1 - p) * (at >= 0) for (law, p), at in pairs])

    def ppf(self, probability: float) -> Floats:
        values = np.zeros(len(self.mean))
        for column, (law, share) in enumerate(self._mixtures()):
            negative = share * law.cdf(np.zeros(1))[0]
            if not negative <= probability <= negative + 1 - share:
                inside = (
                    probability if probability < negative else probability - 1 + share
                ) / share
                values[column] = _quantile(law, inside)
        return values


@dataclass(frozen=True, eq=False)
class Drawn:
    """The same from equally weighted draws, where a model's posterior is no mixture of normals."""

    draws: Floats  # (draws, 1 + columns)

    @property
    def mean(self) -> Floats:
        return np.ascontiguousarray(self.draws).mean(axis=0)

    @property
    def sd(self) -> Floats:
        return np.ascontiguousarray(self.draws).std(axis=0)

    def cdf(self, value: Floats) -> Floats:
        return (self.draws <= value).mean(axis=0)

    def ppf(self, probability: float) -> Floats:
        return np.quantile(self.draws, probability, axis=0, method="inverted_cdf")


def _quantile(law: FiniteMixture, probability: float) -> float:
    if law.width.any():
        return float(law.ppf(probability)[0])
    draws = law.location[0]  # of a coefficient that has a belief
    return float(np.quantile(draws, probability, weights=law.weights, method="inverted_cdf"))


def by_size(space: Space, members: Booleans) -> Iterator[tuple[Integers, Integers, Floats]]:
    """Batches of equally large models: their numbers, their g-prior's columns, and X."""
    used = members[:, space.term_of] & ~space.believed
    sizes = used.sum(axis=1)
    for size in np.unique(sizes):
        models = np.flatnonzero(sizes == size)
        batches = 1 + len(models) * size * len(space.factor) // _VALUES_AT_ONCE
        for batch in np.array_split(models, min(batches, len(models))):
            columns = np.nonzero(used[batch])[1].reshape(len(batch), size)
            yield batch, columns, space.factor.T[columns].swapaxes(1, 2)


def _draw_states(space: Space, grid: Grid, found: Findings, shift: Floats) -> States:
    """Evenly spread values of g and sigma for each model, more of them for the likelier."""
    sizes, ratios = np.empty(len(found.weights), np.int64), np.empty(len(found.weights))
    for batch, columns, matrix in by_size(space, found.members):
        response = np.broadcast_to(space.factor[:, -1:], (*matrix.shape[:2], 1))
        r = triangular(np.concatenate([matrix, response], axis=2))
        sizes[batch], ratios[batch] = columns.shape[1], (r[:, columns.shape[1] :, -1] ** 2).sum(1)
    mass = special.softmax(grid.log_terms(sizes, ratios), axis=1)
    s, rest = grid.g / (1 + grid.g), 1 / (1 + grid.g)
    with np.errstate(divide="ignore"):  # SS = rest + s ρ, and E[sigma²] = SS / (m - 2)
        squares = mass * (rest + np.outer(ratios, s))
        variances = np.stack([squares.sum(axis=1), squares @ s]) / max(space.df - 2, 0.0)
    moments = np.vstack([mass @ s, mass @ s**2, variances])

    repeats = np.ceil(STATES * found.weights).astype(np.int64)
    model = np.repeat(np.arange(len(repeats)), repeats)
    point = stratified(mass, repeats, (shift[0] + model * np.sqrt(2)) % 1)
    chi_squared = special.chdtri(space.df, (shift[1] + np.arange(len(model)) * _GOLDEN) % 1)
    sigma = np.sqrt((rest[point] + s[point] * ratios[model]) / chi_squared)
    weights = (found.weights / repeats)[model]
    return States(model, weights, np.empty((len(model), 0)), s[point], sigma, moments[:, model])


def _entries(
    space: Space, found: Findings, states: States, generator: np.random.Generator
) -> Floats:
    """A column for each coefficient of each state, in the units of the space.

    Its rows: the state, the coefficient, a, b, w and z. The coefficient is then
    a + s b + sigma √s z, where z has variance w. The intercept also has the error of a mean.
    """
    believed = np.flatnonzero(space.believed)
    lever = -space.centres[:-1] / space.lengths[:-1]  # the intercept's change for each coefficient
    state, which = np.nonzero(found.members[:, space.term_of[believed]][states.model])
    parts = [(state, 1 + believed[which], states.believed[state, which], 0, 0, 0)]
    for batch, columns, matrix in by_size(space, found.members):
        q, r = np.linalg.qr(matrix)
        inverse = np.linalg.inv(r)
        inverse = np.concatenate([lever[columns][:, None] @ inverse, inverse], axis=1)
        fits = inverse @ (q.swapaxes(1, 2) @ space.factor[:, [-1, *believed]])
        state = np.flatnonzero(np.isin(states.model, batch))
        own, values = np.searchsorted(batch, states.model[state]), states.believed[state]
        b = fits[own, :, 0] - np.einsum("ijk,ik->ij", fits[own, :, 1:], values)
        z = np.zeros_like(b)
        for direction in range(columns.shape[1]):
            z += inverse[own, :, direction] * generator.standard_normal((len(own), 1))
        a = np.zeros_like(b)
        a[:, 0] = space.centres[-1] / space.lengths[-1] + values @ lever[believed]
        places = np.insert(columns + 1, 0, 0, axis=1)[own]
        parts.append((state[:, None], places, a, b, (inverse**2).sum(axis=2)[own], z))
    return np.hstack([np.reshape(np.broadcast_arrays(*part), (6, -1)) for part in parts])


def average_coefficients(
    space: Space, grid: Grid, found: Findings, seed: np.random.SeedSequence
) -> Averaged:
    """Moments, mixtures and draws, on the reported scale."""
    generator = np.random.default_rng(seed)
    states = found.states or _draw_states(space, grid, found, generator.random(2))
    entries = _entries(space, found, states, generator)
    entries = entries[:, np.argsort(entries[1], kind="stable")]
    state, column = entries[:2].astype(np.int64)
    a, b, w, z = entries[2:]
    v = (column == 0) / space.weight  # the variance of a mean, over sigma²
    units = space.lengths[-1] / np.append(1.0, space.lengths[:-1])

    def total(values: Floats | float) -> Floats:
        return np.bincount(column, states.weights[state] * values, len(units)).astype(float)

    first, second, noise, shrunk_noise = states.moments[:, state]
    mean = total(a + first * b)
    within = (
        (second - first**2) * b**2 + np.where(v, noise, 0) * v + np.where(w, shrunk_noise, 0) * w
    )
    absent = np.where(total(1.0) < 1 - 1e-12, 1 - total(1.0), 0)
    variance = total(within + (a + first * b - mean[column]) ** 2) + absent * mean**2

    s, sigma, unit = states.shrinkage[state], states.sigma[state], units[column]
    location = unit * (a + s * b)
    errors = np.sqrt(v) * generator.standard_normal(len(v)) + np.sqrt(s) * z
    layout = (
        location + unit * sigma * errors,
        state,
        np.searchsorted(column, range(len(units) + 1)),
    )
    draws = sparse.csc_array(layout, (len(states.weights), len(units)))
    width = unit * sigma * np.sqrt(v + s * w)
    return Averaged(states, units * mean, units * np.sqrt(variance), draws, location, width)
