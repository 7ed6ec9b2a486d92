"""A collapsed update of the global and local scales (Johndrow, Orenstein and Bhattacharya 2020).

Where many columns together fit the rows closely, none can move alone and sigma is tied to them. For
normal errors this targets p(sigma, τ, λ | y), by Woodbury's identity. The whitened response is
N(F β_F, M), with M = I + X V X' for the local columns X and the columns F that have no local prior.
β is then drawn as by Bhattacharya, Chakraborty and Mallick (2016), at a cost of rows² × columns.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from priorwise.inference.mcmc.shrinkage.block_moves import list_member
from priorwise.inference.mcmc.shrinkage.candidates import choose
from priorwise.inference.mcmc.shrinkage.iteration import Run, advance
from priorwise.inference.mcmc.shrinkage.target import ShrinkageChain, ShrinkageTarget, precisions
from priorwise.inference.target.density import evaluate
from priorwise.numerics.arrays import Floats, Integers
from priorwise.numerics.compiler import kernel
from priorwise.numerics.dispatch import specialised
from priorwise.numerics.foreign import PROJECT, multiply
from priorwise.numerics.vectors import add, dot

_TRIES, _ACCEPTED = 4, 0.35  # proposals for the scales, and the share that should pass
_LONGEST = 8.0  # step in a log scale
_FEW_DIGITS = 1e-10  # of its diagonal entry, that a pivot must keep
_LEAST_CAVITY = 1e-9  # a variance that is further than this from the cavity's stays as it is
_VISIT_WORK = 1e7  # rows² × the local scales that move in one update
_HEAVY = 10.0  # times its mode: a λ that only a heavy tail reaches
_PROPORTIONAL = 1e-12  # the range of the variances' log ratios that is rounding alone


class CollapsedLaw(NamedTuple):
    """The coefficients' law at one value of the scales."""

    theta: Floats  # of which only the scales matter
    log_mass: float  # of the scales' priors, the rows and the sites, with β integrated out
    variance: Floats  # V
    response: Floats  # less the offset
    root_weight: Floats  # of the rows and sites
    lower: Floats  # M's Cholesky factor
    whitened: Floats  # lower⁻¹ [F, response]
    triangle: Floats  # its R, on and above the diagonal


class CollapsedUpdate:
    """The updates of all chains, which take the same steps."""

    def __init__(self, target: ShrinkageTarget, generators: list[np.random.Generator]) -> None:
        self.target, self.local = target, np.flatnonzero(target.priors["root"])
        self.visits = self.most_visits = max(32, int(_VISIT_WORK / target.columns.shape[1] ** 2))
        self.steps = np.full(len(target.scale_moves), 0.3)
        self.chains = [_ChainUpdate(self, generator) for generator in generators]
        self.kernel = specialised(advance)
        self.follow_rows()

    @property
    def cost(self) -> float:
        (width, length), owners = self.target.columns.shape, self.target.priors["owner"][self.local]
        grams = 1 + bool(self.visits) + _TRIES * bool(len(self.target.capped) or np.ptp(owners))
        products = 0.03 * grams * width + 0.4 * min(width, self.visits)
        factors = (_TRIES + 4) * (0.01 * length + 3)
        return 3e5 + length**2 * (products + factors) + width * (400 + 0.3 * length)

    def adapt(self, local_scales: Floats) -> None:
        """Fit the steps to their tally. A light tail's λ mix well by walks, and need no visits."""
        heavy = np.any(local_scales > _HEAVY * self.target.priors["typical"])
        self.visits = self.most_visits * bool(heavy)
        accepted, tried = np.sum([chain.tally for chain in self.chains], axis=0).T
        self.steps *= np.exp(3 * ((accepted + _ACCEPTED) / (tried + 1) - _ACCEPTED))
        for chain in self.chains:
            chain.tally[:], chain.visits = 0, self.visits

    def follow_rows(self) -> None:
        columns = self.target.columns[self.local]
        for chain in self.chains:
            chain.columns, chain.variance = columns, np.full(len(columns), np.nan)

    def advance(self, number: int, run: Run, period: float) -> None:
        """One chain's iterations, with an update in each `period` of them."""
        (target, moves, chain, thin, out), own = run, self.chains[number]
        turns = math.ceil(thin / period)  # in each draw, each with at most one update
        for draw, _ in np.ndindex(len(out), turns):
            self.kernel(target, moves, chain, round(thin / turns), out[draw, None])
            if own.generator.random() < thin / (turns * period):
                own.update(chain)
                out[draw] = chain.theta


class _ChainUpdate:
    """One chain's updates. It remembers the last V and X V X'."""

    columns: Floats
    variance: Floats
    gram: Floats

    def __init__(self, shared: CollapsedUpdate, generator: np.random.Generator) -> None:
        self.target, self.local, self.generator = shared.target, shared.local, generator
        self.steps, self.visits = shared.steps, shared.visits
        self.flat = np.flatnonzero(self.target.priors["root"] == 0)
        self.tally = np.zeros((len(self.steps), 2))  # accepted, and tried
        # The scales' priors and the sites' log w are the dense target's, without rows.
        dense = self.target.dense._replace(work=self.target.dense.work.copy())  # for its thread
        self.scale_priors = dense._replace(sites=dense.sites[:0])
        no_components = np.zeros(1, dense.components.dtype)
        self.remainder = dense._replace(scales=dense.scales[:0], components=no_components)

    def update(self, chain: ShrinkageChain) -> None:
        """The moves come in either order, so that one test on w and the bounds can cover all."""
        trial, priors = chain._replace(local_scales=chain.local_scales.copy()), self.target.priors
        law, moves = self._law(trial, chain.theta), (self._move_scales, self._move_local_scales)
        for turn in self.generator.permutation(2):
            law = law and moves[turn](trial, law)
        if law:
            theta = self._draw(law)
            log_w = evaluate(self.remainder, np.array([chain.theta, theta]))[0]
            beta = theta[: len(priors)]
            within = np.all((beta >= priors["low"]) & (beta <= priors["high"]))
            if within and log_w[1] - log_w[0] > -self.generator.exponential():
                chain.theta[:], chain.local_scales[:] = theta, trial.local_scales

    def _move_scales(self, chain: ShrinkageChain, law: CollapsedLaw) -> CollapsedLaw:
        """The longer a move's steps are, the more often it is tried: the rows hold the others."""
        chances = np.cumsum(self.steps / self.steps.sum())
        for move in chances[:-1].searchsorted(self.generator.random(_TRIES * bool(len(chances)))):
            step = np.clip(self.steps[move] * self.generator.standard_cauchy(), -_LONGEST, _LONGEST)
            new = self._law(chain, law.theta + step * self.target.scale_moves[move])
            self.tally[move, 1] += 1
            if new and new.log_mass - law.log_mass > -self.generator.exponential():
                law = new
                self.tally[move, 0] += 1
        return law

    def _move_local_scales(self, chain: ShrinkageChain, law: CollapsedLaw) -> CollapsedLaw | None:
        chance = self.target.priors["large_rate"] * (self.target.priors["table"] >= 0)
        if not (count := min(int(np.count_nonzero(chance)), self.visits)):
            return law
        chain.scale[len(chance) :] = np.exp(law.theta[len(chance) :])
        order = self.generator.choice(len(chance), count, p=chance / chance.sum())
        whitening = np.tril(lapack.dtrtri(law.lower, lower=1)[0]) * law.root_weight
        basis = np.linalg.qr(law.whitened[:, :-1])[0]
        whitening -= basis @ (basis.T @ whitening)  # which takes out the columns F
        _visit(self.target, chain, order, whitening.T @ whitening, law.response)
        return self._law(chain, law.theta)

    def _gram(self, variance: Floats) -> Floats:
        """X V X', which is a multiple of the last one if all the variances are."""
        ratio = variance / self.variance
        if np.ptp(ratio) < _PROPORTIONAL * ratio[0]:
            return self.gram * ratio[0]
        scaled = self.columns * np.sqrt(variance)[:, None]
        self.variance, self.gram = variance, (scaled.T @ scaled).T
        return self.gram

    def _law(self, chain: ShrinkageChain, theta: Floats) -> CollapsedLaw | None:
        """None where rounding leaves no answer."""
        target, sites = self.target, self.target.dense.sites
        variance = 1 / precisions(target.priors, theta, chain.local_scales)[self.local]
        stretch = np.exp(-theta[sites["sigma"]] - theta[sites["owner"]])
        root_weight = np.append(
            np.sqrt(target.curvature) * np.exp(-theta[target.dense.sigma]),
            np.sqrt(target.dense.components["precision"][chain.component]) * stretch,
        )
        matrix = self._gram(variance) * root_weight
        matrix *= root_weight[:, None]
        matrix[np.diag_indices(len(matrix))] += 1
        least = _FEW_DIGITS * matrix.diagonal()
        lower, failed = lapack.dpotrf(matrix, lower=1, overwrite_a=1, clean=0)
        if failed or not np.all(lower.diagonal() ** 2 > least):
            return None
        known = np.vstack([target.columns[self.flat], -chain.offset])
        known[-1, : len(target.curvature)] += target.dense.likelihood.response[:, 0]
        known[-1, len(target.curvature) :] += (
            target.dense.components["centre"][chain.component] / stretch
        )
        whitened = blas.dtrsm(1.0, lower, (known * root_weight).T, lower=1)
        triangle = np.zeros((len(known), len(known)))
        triangle[: len(whitened)] = lapack.dgeqrf(whitened)[0][: len(known)]
        diagonal = np.abs(triangle.diagonal())
        log_volume = np.log(lower.diagonal()).sum() + np.log(diagonal[:-1]).sum()
        log_scale_priors = evaluate(self.scale_priors, theta[None])[0][0]
        log_mass = log_scale_priors - 0.5 * diagonal[-1] ** 2 - log_volume
        return CollapsedLaw(
            theta, log_mass, variance, known[-1], root_weight, lower, whitened, triangle
        )

    def _draw(self, law: CollapsedLaw) -> Floats:
        """A whole θ."""
        theta, count = law.theta.copy(), len(self.flat)
        if count:
            scaled = law.triangle[:count, -1] + self.generator.standard_normal(count)
            theta[self.flat] = blas.dtrsv(law.triangle[:count, :count], scaled)
        prior = self.generator.normal(0, np.sqrt(law.variance))
        noise = self.generator.standard_normal(len(law.lower))
        simulated = blas.dtrsv(law.lower, law.root_weight * (prior @ self.columns) + noise, lower=1)
        gap = law.whitened @ np.append(-theta[self.flat], 1) - simulated
        gradient = law.root_weight * blas.dtrsv(law.lower, gap, lower=1, trans=1)
        theta[self.local] = prior + law.variance * (self.columns @ gradient)
        return theta


@kernel
def _visit(
    target: ShrinkageTarget, chain: ShrinkageChain, order: Integers, precision: Floats, y: Floats
) -> None:
    """Collapsed Gibbs sampling (Liu 1994) of the listed columns' λ. It revises y's precision P.

    A column x of prior variance v, with S = x'Px, has the cavity precision S/(1 - v S) and centre
    x'Py/S. A new variance changes P by a matrix of rank one.
    """
    length, gemv, pulled = len(y), target.dense.gemv, chain.line[: len(y)]
    for j in order:
        column = target.columns[j]
        multiply(gemv, PROJECT, precision[0], length, length, length, column, 0.0, pulled)
        square, product = dot(pulled, column), dot(pulled, y)
        candidates = chain.candidates[: list_member(target, chain, j, 0.0)]
        variance = 1 / candidates[0]["precision"]
        rest = 1 - variance * square
        if not (square > 0 and rest > _LEAST_CAVITY):
            continue
        chosen = choose(candidates, square / rest, product / square, chain.stream)
        growth = rest + square / candidates[chosen]["precision"]
        if chosen == 0 or rest < _LEAST_CAVITY * growth:
            continue
        chain.local_scales[j] = candidates[chosen]["local_scale"]
        change = (1 / candidates[chosen]["precision"] - variance) / growth
        for i in range(length):
            add(-change * pulled[i], pulled, precision[i])
