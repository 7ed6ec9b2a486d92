"""Each model's evidence: Laplace's approximation, corrected by importance sampling.

    p(y | model) = ∫∫ L(θ) N(slopes; 0, g I⁻¹) p(g) dθ dg.

The approximation only says where to draw. A draw takes g from it, and then a pair of opposite θ
from a Student law on the approximation at that g, so that skewness cancels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.inference.subsets.coefficients import by_size
from priorwise.inference.subsets.glm import newton
from priorwise.inference.subsets.glm.newton import FACTORISED, SIZE, Regression, Workspace
from priorwise.inference.subsets.glm.problem import Problem
from priorwise.inference.subsets.space import triangular
from priorwise.numerics.arrays import Booleans, Floats, Integers
from priorwise.numerics.compiler import kernel, routine
from priorwise.numerics.resampling import stratified
from priorwise.numerics.streams import Stream, fill_normal, stream_of
from priorwise.numerics.vectors import copy

_MODELS_AT_ONCE = 256  # between returns to Python, where Ctrl-C is heard
_DF, _DF_EACH = 10.0, 3.0  # and for each coefficient: such tails cost about 3% of the draws
_DEFENSIVE, _FLATTER = 0.05, 0.25  # the share of g's proposal that is its law to this power


@dataclass(frozen=True, eq=False)
class Laplace:
    """Approximations to some models, from their modes at the usual g."""

    problem: Problem
    members: Booleans
    size: Integers  # of the g-prior's columns
    log_root: Floats  # log |I| / 2
    modes: Floats  # as from `find_modes`

    def take(self, models: Integers | slice) -> Laplace:
        own = self.members[models], self.size[models], self.log_root[models]
        return Laplace(self.problem, *own, self.modes[:, models])

    @property
    def r_squared(self) -> Floats:
        """The share of the deviance that each explains at its mode."""
        gain = self.modes[0] + self.modes[3] / (2 * self.problem.usual_g)
        gain = np.where(self.size > 0, gain - self.problem.regression.null, 0)
        return np.clip(2 * gain / max(self.problem.deviance, 1e-9), 0, 1)

    def log_terms(self) -> Floats:
        """Each g's share of each evidence, as if the slopes' curvature were λ I."""
        grid, usual, size = self.problem.grid, self.problem.usual_g, self.size[:, None]
        value, log_lower, log_level, squares = self.modes[:, :, None]
        occam = log_lower - self.log_root[:, None] + size / 2 * np.log(usual)
        growth = np.maximum(2 * (occam - log_level) / np.maximum(size, 1), 0)  # log(1 + λ usual)
        spread = 1 + np.expm1(growth) / usual * grid.g
        fit = squares * np.exp(growth) / (2 * usual**2) * (grid.g - usual) / spread
        return grid.log_mass + (value - occam + size / 2 * growth) + fit - size / 2 * np.log(spread)

    def log_evidence(self) -> Floats:
        parts = (self.take(slice(at, at + 1024)) for at in range(0, len(self.size), 1024))
        return np.concatenate([special.logsumexp(part.log_terms(), axis=1) for part in parts])


@dataclass(frozen=True, eq=False)
class Corrected:
    """Importance samples of some models."""

    log_evidence: Floats
    error: Floats  # its Monte Carlo standard error
    model: Integers  # of each draw
    share: Floats  # of each draw in its model
    theta: Floats


@routine
def _draw_pair(
    regression: Regression, work: Workspace, stream: Stream, out: Floats, theta: Floats
) -> None:
    """Two opposite draws. `out` has a chi-squared draw on entry, and gets their log weights."""
    size, df = work.counts[SIZE], _DF + _DF_EACH * work.counts[SIZE]
    newton.factorise(regression, work)
    fill_normal(stream, work.momentum, size)
    stretch, squares = math.sqrt(df / out[0]), 0.0
    for place in range(size):
        squares += (stretch * work.momentum[place]) ** 2
    log_proposal = newton.log_determinant(work) - (df + size) / 2 * math.log1p(squares / df)
    log_proposal += math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df / 2)
    for side in range(2):
        newton.solve_forward(work, work.linear)
        for place in range(size):
            work.step[place] += (1 - 2 * side) * stretch * work.momentum[place]
            work.theta[work.order[place]] = 0.0
        newton.solve_back(work)
        newton.take_step(work, 1.0)
        copy(work.theta, theta[side])
        prior = -newton.prior_squares(regression, work) / (2 * work.g[0])
        out[side] = newton.log_likelihood(regression, work) + prior - log_proposal


@kernel
def fit_models(
    regression: Regression, work: Workspace, members: Booleans, modes: Floats,
    bounds: Integers, g: Floats, stream: Stream, weights: Floats, theta: Floats,
) -> None:  # fmt: skip
    """Find each model's mode, and then draw the pairs from bounds[model] to bounds[model + 1]."""
    usual = work.g[0]
    for model in range(len(members)):
        newton.set_model(regression, work, members[model])
        modes[model, 0] = newton.find_mode(regression, work)
        modes[model, 1] = newton.log_determinant(work)
        modes[model, 2] = math.log(work.lower[0, 0]) if regression.intercept else 0.0
        modes[model, 3] = newton.prior_squares(regression, work)
        for pair in range(bounds[model], bounds[model + 1]):
            if g[pair] != work.g[0]:
                work.g[0], work.counts[FACTORISED] = g[pair], 0
            _draw_pair(regression, work, stream, weights[pair], theta[pair])
        work.g[0] = usual


def find_modes(regression: Regression, work: Workspace, members: Booleans) -> Floats:
    """For each model: its height, two log determinants and θ'Iθ. `work` is left at the last."""
    return _run(regression, work, members, np.zeros(len(members), np.int64), np.zeros(0))[0]


def _run(
    regression: Regression, work: Workspace, members: Booleans, pairs: Integers, g: Floats,
    generator: np.random.Generator | None = None,
) -> tuple[Floats, Floats, Floats]:  # fmt: skip
    modes, bounds = np.empty((len(members), 4)), np.append(0, np.cumsum(pairs))
    weights, theta = np.empty((len(g), 2)), np.empty((len(g), 2, len(work.theta)))
    if generator:
        sizes = regression.intercept + members @ np.diff(regression.starts)
        weights[:, 0] = generator.chisquare(np.repeat(_DF + _DF_EACH * sizes, pairs))
    draws = g, stream_of(generator) if generator else (0, 0), weights, theta
    for at in range(0, len(members), _MODELS_AT_ONCE):
        some = np.ascontiguousarray(members[at : at + _MODELS_AT_ONCE])
        fit_models(regression, work, some, modes[at:], bounds[at:], *draws)
    return modes.T, weights, theta


def approximate(problem: Problem, members: Booleans) -> Laplace:
    """Each model starts from the one before it, so neighbours should be alike."""
    log_root = np.empty(len(members))
    for batch, _, matrix in by_size(problem.space, members):
        diagonals = np.diagonal(triangular(matrix), axis1=1, axis2=2)
        log_root[batch] = np.log(np.abs(diagonals)).sum(axis=1)
    work = newton.workspace(problem.regression, problem.usual_g)
    modes = find_modes(problem.regression, work, members)
    size = np.diff(problem.space.starts) @ members.T
    return Laplace(problem, members, size, log_root, modes)


def correct(laplace: Laplace, pairs: Integers, generator: np.random.Generator) -> Corrected:
    """From so many pairs of draws for each model, two at least."""
    problem, grid, terms = laplace.problem, laplace.problem.grid, laplace.log_terms()
    proposal = (1 - _DEFENSIVE) * special.softmax(terms, axis=1)
    proposal += _DEFENSIVE * special.softmax(_FLATTER * terms, axis=1)
    model, first = np.repeat(np.arange(len(pairs)), pairs), np.cumsum(pairs) - pairs
    point = stratified(proposal, pairs, generator.random(len(model)))
    work, g = newton.workspace(problem.regression, problem.usual_g), grid.g[point]
    _, logs, theta = _run(problem.regression, work, laplace.members, pairs, g, generator)
    prior = grid.log_mass[point] + laplace.log_root[model] - laplace.size[model] / 2 * np.log(g)
    logs = np.fmax(logs + (prior - np.log(proposal[model, point]))[:, None], -1e300)
    top = np.maximum.reduceat(logs.max(axis=1), first)
    weights = np.exp(logs - top[model, None])
    totals = np.bincount(model, weights.sum(axis=1))
    share = weights / totals[model, None]
    # The strata are in order, so the variance within them shows in successive differences.
    gaps = np.diff(share.sum(axis=1), prepend=0)
    gaps[first] = 0
    error = np.sqrt(np.bincount(model, gaps**2) / 2 * pairs / (pairs - 1))
    draws = np.repeat(model, 2), share.ravel(), theta.reshape(2 * len(model), -1)
    return Corrected(top + np.log(totals / (2 * pairs)), error, *draws)
